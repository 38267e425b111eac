"""Each trick's self-test is made to fail on another layout, and a switch then shows the fallback."""

import contextlib
import ctypes
import gc
import sys

import pytest
from kernels import needs

from devwidget import carriers
from devwidget.carry.modules import baseline
from devwidget.carry.notebook_snapshot import SnapshotMaker
from devwidget.compat import (
    exit_table,
    fields,
    iterators,
    lazy_imports,
    lazy_values,
    members,
    module_loading,
    pickler_memo,
    references,
    referents,
    set_tables,
    sqlite,
    support_checks,
    text_files,
)
from devwidget.core.errors import UnmovableVariables
from devwidget.core.patches import Patches

get_referents, words = gc.get_referents, fields.words
SHIFTED_FIELDS = (fields, "words", lambda value: [1, *words(value)])
REVERSED_REFERENTS = (gc, "get_referents", lambda *holders: get_referents(*holders)[::-1])
NO_REFERENTS = (gc, "get_referents", lambda *holders: [])


def since(*version):
    return pytest.mark.skipif(sys.version_info < version, reason="this Python has nothing of the kind")


def with_a_new_first_field(structure):
    head, *rest = structure._fields_
    return type("Shifted", (ctypes.Structure,), {"_fields_": (head, ("new", ctypes.c_void_p), *rest)})


@pytest.fixture
def fail(monkeypatch):
    """Run a self-test while something is as another version might have it. Its verdict lasts for the test."""

    def fail(trick, change):
        monkeypatch.setattr(trick, "has_passed", None)
        with monkeypatch.context() as other_version:
            other_version.setattr(*change)
            assert not trick.works()

    return fail


def test_every_self_test_passes_on_this_python():
    assert support_checks.failed_tricks() == {}


def test_a_self_test_that_ran_out_of_stack_is_tried_again(monkeypatch):
    def too_deep():
        raise RecursionError

    monkeypatch.setattr(references.COUNTS, "has_passed", None)
    with monkeypatch.context() as deep, pytest.raises(RecursionError):
        deep.setattr(references.COUNTS, "check", too_deep)
        references.COUNTS.works()
    assert references.COUNTS.works()


def test_without_reference_counts_aliases_still_follow(fail, notebook):
    fail(references.COUNTS, (sys, "getrefcount", lambda value: 2))
    notebook.run("""
import argparse
args = argparse.Namespace(lr=1)
held = [vars(args), globals()]
many = [[number] for number in range(20_000)]
others = [[number] for number in range(20_000)] + many[-1:]
""")
    notebook.switch()
    assert (
        notebook.value("[held[0] is vars(args), held[1] is globals(), others[-1] is many[-1]]") == [True] * 3
    )


@pytest.mark.parametrize("is_visible", [True, False], ids=["through the collector", "through its table"])
def test_without_the_picklers_memo_variables_still_share_objects(fail, notebook, monkeypatch, is_visible):
    monkeypatch.setattr(pickler_memo, "_IS_VISIBLE", is_visible)
    fail(pickler_memo.MEMO, NO_REFERENTS if is_visible else SHIFTED_FIELDS)
    notebook.run("first = [[1]]\nsecond = {'part': first[0]}")
    notebook.switch()
    assert notebook.value("second['part'] is first[0]")


def test_without_seeing_imports_each_look_at_libraries_is_a_first_one(fail, monkeypatch):
    fail(module_loading.LOADING, (module_loading._BOOTSTRAP, "_load_unlocked", lambda spec, name: None))
    monkeypatch.setattr(baseline, "_state", {})
    baseline.watch(Patches())
    assert not baseline.is_watching()


def test_without_its_table_a_set_in_another_order_is_named(fail, notebook):
    fail(set_tables.TABLES, SHIFTED_FIELDS)
    notebook.run("numbers = set(range(100))\nnumbers -= set(range(100)) - {1, 64}")
    assert "Sets in another order: numbers" in notebook.switch()
    assert notebook["numbers"] == {1, 64}


def test_without_its_fields_a_text_file_becomes_a_placeholder(fail, notebook):
    shifted = with_a_new_first_field(text_files.TextFields)
    fail(text_files.TEXT_FIELDS, (text_files, "TextFields", shifted))
    notebook.run("log = open('log.txt', 'w')\nlog.write('kept')")
    with notebook["log"]:
        assert "log (file)" in notebook.switch()
        with open("log.txt") as written:
            assert written.read() == "kept"


def test_without_its_line_number_a_csv_reader_becomes_a_placeholder(fail, notebook):
    fail(members.LINE_NUMBERS, (members, "_READ_ONLY", 0))
    notebook.run("import csv\nrows = csv.reader(['a'])")
    assert "rows (csv reader)" in notebook.switch()


def test_without_its_file_a_csv_writer_becomes_a_placeholder(fail, notebook):
    fail(referents.CSV_STREAMS, NO_REFERENTS)
    notebook.run("import csv, io\ntable = csv.writer(io.StringIO())")
    assert "table (csv writer)" in notebook.switch()


def test_without_its_entries_a_cache_arrives_empty_and_is_named(fail, notebook):
    fail(referents.CACHES, REVERSED_REFERENTS)
    notebook.run("import functools\ndouble = functools.lru_cache(lambda number: 2 * number)\ndouble(1)")
    assert (
        "Without its cached results, which this version of Python does not show: double" in notebook.switch()
    )
    assert notebook.value("double.cache_info().currsize, double(1)") == (0, 2)


def test_without_its_items_only_a_queue_that_has_some_stops_the_switch(fail, notebook):
    fail(referents.QUEUES, NO_REFERENTS)
    notebook.run("import queue\nempty, filled = queue.SimpleQueue(), queue.SimpleQueue()\nfilled.put(1)")
    with pytest.raises(UnmovableVariables, match="cannot reach the items of a SimpleQueue") as refusal:
        notebook.switch()
    assert list(refusal.value.reasons) == ["filled"]


def test_without_its_arguments_only_a_local_that_takes_some_stops_the_switch(fail, notebook):
    fail(referents.LOCALS, NO_REFERENTS)
    notebook.run("""
import threading
class Sized(threading.local):
    def __init__(self, size):
        self.size = size
plain, sized = threading.local(), Sized(3)
""")
    with pytest.raises(UnmovableVariables, match="cannot reach the arguments of a threading") as refusal:
        notebook.switch()
    assert list(refusal.value.reasons) == ["sized"]


def test_without_their_table_exit_handlers_are_named(fail, notebook, monkeypatch):
    fail(exit_table.EXIT_HANDLERS, (exit_table, "unregister", lambda matches: None))
    monkeypatch.setattr(
        SnapshotMaker, "_state", lambda maker, variables: carriers.capture(None, {}, only=["atexit"])
    )
    assert "Left behind: atexit's state (devwidget cannot reach the exit handlers" in notebook.switch()


@pytest.fixture
def database(notebook):
    notebook.run("import sqlite3\ndatabase = sqlite3.connect(':memory:')")
    with contextlib.closing(notebook["database"]):
        yield


def test_without_its_handle_a_database_stops_the_switch(fail, notebook, database):
    fail(sqlite.CONNECTIONS, (sqlite, "_Connection", with_a_new_first_field(sqlite._Connection)))
    with pytest.raises(UnmovableVariables, match=r"database: .* the state of a sqlite3 connection"):
        notebook.switch()


def test_without_its_savepoints_an_open_transaction_stops_the_switch(fail, notebook, database, monkeypatch):
    monkeypatch.setattr(sqlite, "_savepoints_offset", sqlite._savepoints_offset.__wrapped__)
    fail(sqlite.SAVEPOINTS, (sqlite, "_is_set", lambda connection, offset: False))
    notebook.run("database.execute('begin')")
    with pytest.raises(UnmovableVariables, match="does not show whether it has savepoints"):
        notebook.switch()


def test_without_its_statement_a_cursor_becomes_a_placeholder(fail, notebook, database):
    fail(sqlite.CURSORS, NO_REFERENTS)
    notebook.run("rows = database.execute('select 1 union select 2')")
    assert "rows (cursor)" in notebook.switch()
    notebook.run("database.close()")


@pytest.mark.skipif(sys.version_info >= (3, 14), reason="this Python cannot pickle them")
def test_without_its_fields_a_counter_is_left_to_pickle(fail, notebook):
    fail(iterators.ITERATORS, SHIFTED_FIELDS)
    notebook.run("import itertools\nids = itertools.count(5)")
    notebook.switch()
    assert next(notebook["ids"]) == 5


@since(3, 14)
def test_without_its_fields_a_counter_becomes_a_placeholder(fail, notebook):
    fail(iterators.ITERATORS, SHIFTED_FIELDS)
    notebook.run("import itertools\nids = itertools.count(5)")
    assert "ids (iterator)" in notebook.switch()


@pytest.fixture
def without_lazy_values(fail, monkeypatch):
    monkeypatch.setattr(lazy_values, "_places", lazy_values._places.__wrapped__)
    fail(lazy_values.LAZY_VALUES, NO_REFERENTS)


@since(3, 12)
def test_without_lazy_values_an_alias_is_evaluated(without_lazy_values, notebook):
    notebook.run("type Shape = tuple[int, ...]\ndef scale(factor: float): ...")
    notebook.switch()
    assert notebook.value("Shape.__value__, scale.__annotations__") == (tuple[int, ...], {"factor": float})


@since(3, 12)
def test_without_lazy_values_an_undefined_alias_stops_the_switch(without_lazy_values, notebook):
    notebook.run("type Later = Undefined")
    with pytest.raises(UnmovableVariables, match="Later: NameError"):
        notebook.switch()


@since(3, 12)
def test_without_its_parameters_a_generic_alias_is_evaluated(fail, notebook):
    instructions = lazy_values.dis.get_instructions
    fail(
        lazy_values.GENERIC_ALIASES,
        (lazy_values.dis, "get_instructions", lambda code: [*instructions(code)][2:]),
    )
    notebook.run("type Rows[Row] = list[Row]")
    notebook.switch()
    assert notebook.value("Rows.__value__ == list[Rows.__type_params__[0]]")


@since(3, 15)
def test_without_its_origin_a_lazy_import_stops_the_switch(fail, notebook):
    fail(lazy_imports.LAZY_IMPORTS, NO_REFERENTS)
    notebook.run("lazy from not_installed import part")
    with pytest.raises(UnmovableVariables, match=r"part: .* an unused lazy import"):
        notebook.switch()


@needs("jax")
def test_without_the_registry_only_a_pytree_class_stops_the_switch(fail, notebook):
    import jax

    from devwidget.carriers.jax import pytrees

    if not hasattr(jax.tree_util, "is_tree_node"):
        pytest.skip("this JAX has no other way to tell a pytree class")
    fail(pytrees.REGISTRY, REVERSED_REFERENTS)
    notebook.run("""
import jax
class Plain: ...
class Node: ...
jax.tree_util.register_pytree_node(Node, lambda node: ((), None), lambda *_: Node())
""")
    with pytest.raises(UnmovableVariables, match="cannot reach JAX's registry of pytrees") as refusal:
        notebook.switch()
    assert list(refusal.value.reasons) == ["Node"]
