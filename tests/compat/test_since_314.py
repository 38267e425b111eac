"""Lazy annotations, and what else Python 3.14 has added. See tables.py."""

import annotationlib
import dataclasses
import functools
import inspect
import itertools
import multiprocessing
import operator
import typing
from compression import zstd
from concurrent.futures import InterpreterPoolExecutor

import pytest

from devwidget.core.errors import UnmovableVariables


def test_an_annotation_may_be_undefined(switch):
    def train(model: OnlyForTypeCheckers) -> int:  # noqa: F821
        return 1

    switch()
    texts = annotationlib.get_annotations(train, format=annotationlib.Format.STRING)
    assert (train(None), texts) == (1, {"model": "OnlyForTypeCheckers", "return": "int"})


def test_a_switch_evaluates_no_annotation(switch):
    evaluated = []

    class Watched:
        size: evaluated.append("class")

        def grow(self, by: evaluated.append("method")): ...

    switch()
    assert evaluated == []
    assert (Watched.__annotations__, evaluated) == ({"size": None}, ["class"])


def test_an_evaluated_annotation_is_not_evaluated_again(switch):
    counter = itertools.count()

    def numbered(argument: next(counter)): ...

    numbered.__annotations__  # noqa: B018
    switch()
    assert numbered.__annotations__ == {"argument": 0}
    assert annotationlib.get_annotations(numbered, format=annotationlib.Format.STRING) == {
        "argument": "next(counter)"
    }


def test_an_annotation_sees_what_its_class_gets_later(switch):
    class Late:
        part: Part  # noqa: F821

    switch()
    Late.Part = int
    assert Late.__annotations__ == {"part": int}


def test_an_annotation_whose_statement_has_not_run_stays_out(switch):
    class Partly:
        always: int
        if typing.TYPE_CHECKING:
            never: str

    switch()
    assert Partly.__annotations__ == {"always": int}


def test_a_dataclass_may_name_itself(switch):
    @dataclasses.dataclass
    class Chain:
        rest: Chain | None = None

    chain = Chain(Chain())
    switch()
    assert chain == Chain(Chain())
    assert dataclasses.fields(Chain)[0].type.evaluate() == Chain | None
    assert inspect.signature(Chain).parameters["rest"].annotation == Chain | None


def test_a_function_with_globals_of_its_own_may_have_an_undefined_annotation(switch):
    scope = {"Known": int}
    exec("def apart(first: Known, second: Unknown): return 1", scope)
    apart = scope.pop("apart")
    switch()
    found = annotationlib.get_annotations(apart, format=annotationlib.Format.FORWARDREF)
    assert (found["first"], found["second"].__forward_arg__) == (int, "Unknown")


def test_an_annotated_variable_is_no_loss(switch):
    epochs: int = 3
    switch()
    assert epochs == 3


def test_an_annotated_variable_adds_no_others_to_the_count(host):
    host.run("epochs: int = 3")
    assert "Carried 1 variable " in host.run("%device cpu").text


def test_a_called_function_takes_along_what_the_annotations_of_its_class_name(host):
    host.run("""
import decimal, devwidget
class Order:
    price: decimal.Decimal
def price_type(order: OnlyForTypeCheckers):
    return type(order).__annotations__["price"].__name__
""")
    assert host.value("devwidget.run(price_type, Order(), on='cpu')") == "Decimal"


def test_a_template_string_keeps_its_values(switch):
    rows = [1]
    template = t"rows: {rows!r:>9}"
    switch()
    (part,) = template.interpolations
    assert part.value is rows
    assert (template.strings, part.conversion, part.format_spec) == (("rows: ", ""), "r", ">9")


def test_dropping_a_read_only_part_of_a_template_string_leaves_the_rest_of_its_holder(notebook):
    notebook.run("import ctypes\nheld = [t'{ctypes.pointer(ctypes.c_int())}', 'rest']")
    with pytest.raises(UnmovableVariables) as refusal:
        notebook.switch()
    notebook.switch(drop=list(refusal.value.reasons))
    assert notebook["held"][1] == "rest"


def test_a_partial_keeps_its_placeholder(switch):
    halve = functools.partial(divmod, functools.Placeholder, 2)
    switch()
    assert halve(7) == (3, 1)


def test_a_strict_map_stays_strict(switch):
    powers = map(pow, [1, 2], [1], strict=True)
    switch()
    with pytest.raises(ValueError, match="shorter"):
        list(powers)


def test_a_zstd_file_goes_on_being_read(switch):
    with zstd.open("read.zst", "wt") as written:
        written.write("first\nsecond\n")
    lines = zstd.open("read.zst", "rt")
    next(lines)
    switch()
    assert list(lines) == ["second\n"]
    lines.close()


def test_a_zstd_file_goes_on_being_written(switch):
    log = zstd.open("written.zst", "wt")
    log.write("before ")
    switch()
    log.write("after")
    log.close()
    with zstd.open("written.zst", "rt") as whole:
        assert whole.read() == "before after"


def test_a_pool_and_a_queue_work_with_the_default_start_method(real_switch):
    processes, results = multiprocessing.Pool(1), multiprocessing.Queue()
    processes.map(abs, [-1])
    results.put("first")
    real_switch()
    child = multiprocessing.Process(target=operator.methodcaller("put", "second"), args=[results])
    child.start()
    assert (results.get(), results.get(), processes.map(abs, [-2])) == ("first", "second", [2])
    child.join()
    processes.terminate()


def test_a_pool_of_interpreters_is_named(switch):
    interpreters = InterpreterPoolExecutor(1)  # noqa: F841
    summary = switch()
    assert "interpreters (pool of interpreters)" in summary


def test_an_iterator_whose_state_cannot_be_told_is_named(switch):
    groups = itertools.groupby("aab")  # noqa: F841
    summary = switch()
    assert "groups (iterator)" in summary
