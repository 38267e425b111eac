"""A set is iterated in the order that it had, or the summary says so."""

import pytest

SETS = """
import random
random.seed(0)
def scrambled(count):
    made = {f"class{random.random()}" for _ in range(count)}
    made.difference_update(random.sample(sorted(made), count // 3))
    return made
labels, several = {f"class{i}" for i in range(20)}, [scrambled(count) for count in range(2, 200, 3)]
numbers = {8, 0, 16, 1, 1000}
def orders(): return [list(elements) for elements in (labels, numbers, *several)]
"""
OTHER_SEED = "\nimport os\nos.environ['PYTHONHASHSEED'] = '42'"


def test_sets_keep_their_order_where_hashes_are_the_same(notebook):
    notebook.run(SETS)
    before = notebook.value("orders()")
    assert "another order" not in notebook.switch()
    assert notebook.value("orders()") == before


@pytest.mark.parametrize(
    "cell",
    [
        "class Thing: pass\nthings = {Thing() for _ in range(200)}",
        "things = set(map(str, range(200_000)))",
    ],
    ids=["hashed by address", "too large"],
)
def test_a_set_whose_order_cannot_be_kept_is_named(notebook, cell):
    notebook.run(f"{cell}\nimport types\nholder = types.SimpleNamespace(things=things)\ndel things")
    assert "Sets in another order: holder.things." in notebook.switch()


def test_sets_of_strings_that_leave_the_host_are_named_since_its_seed_is_unknown(host):
    assert "Sets in another order: labels, sets in several." in host.run(f"{SETS}\n%device cpu").text
    assert not host.value("'PYTHONHASHSEED' in __import__('os').environ")


def test_workers_share_a_hash_seed_whatever_a_cell_writes_to_the_environment(start_frameworkless):
    worker = start_frameworkless("%load_ext devwidget\n%device cpu")
    worker.run(SETS + OTHER_SEED)
    before = worker.value("[orders(), hash('user42')]")
    assert "another order" not in worker.run("%device restart\n%device restart").text
    assert worker.value("[orders(), hash('user42')]") == before
    assert worker.value("os.environ['PYTHONHASHSEED']") == "42"


def test_a_hash_seed_that_a_switch_asks_for_lasts(start_frameworkless):
    worker = start_frameworkless("%load_ext devwidget\n%device cpu")
    worker.run("%device restart --env PYTHONHASHSEED=0\n%device restart")
    assert worker.value("__import__('sys').flags.hash_randomization") == 0
