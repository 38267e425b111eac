"""Graphs of objects that are random, or very deep."""

import random
from pathlib import Path

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

BUILDER = Path(__file__).with_name("graph_builder.py").read_text()
classes = st.tuples(
    st.sampled_from(["object", "dict", "list", "set", "tuple", "Exception", "OrderedDict", "deque"]),
    st.sets(st.sampled_from(["init", "getattr", "setitem", "slots", "hash"])).map(sorted),
)
others = st.sampled_from(["list", "dict", "queue", "array", "bytes", "lock", "file", "database"])
nodes = st.tuples(classes | others, st.lists(st.integers(0, 30), max_size=4))
many_plans = st.lists(st.lists(nodes, min_size=1, max_size=12), min_size=15, max_size=15)


@settings(max_examples=3, phases=[Phase.generate])  # shrinking would take minutes
@given(many_plans)
def test_random_graphs_arrive_as_they_were(notebook, plans):
    notebook.clear()
    notebook.run(f"{BUILDER}\nbuild({plans})")
    before = notebook.value("describe()")
    assert "Left behind" not in notebook.switch()
    assert notebook.value("describe()") == before


@settings(max_examples=2, phases=[Phase.generate])
@given(many_plans)
def test_random_graphs_arrive_as_they_were_in_another_process(emptied_worker, plans):
    emptied_worker.run(f"{BUILDER}\nbuild({plans})")
    before = emptied_worker.value("describe()")
    assert "Left behind" not in emptied_worker.run("%device restart").text
    assert emptied_worker.value("describe()") == before


class Node:
    def __init__(self, following=None):
        self.following, self.near = following, []


def test_a_chain_may_be_longer_than_the_stack_is_deep(real_switch):
    chain = None
    for _ in range(20_000):
        chain = Node(chain)
    real_switch()
    length = 0
    while chain:
        chain, length = chain.following, length + 1
    assert length == 20_000


def test_a_web_of_thousands_of_nodes_keeps_its_links(switch):
    web = [Node() for _ in range(2000)]
    for place in range(2000):
        web[place].near += random.sample(web, 3)
    entrance = web[7]

    def links():
        places = {id(node): place for place, node in enumerate(web)}
        return [[places[id(other)] for other in node.near] for node in web]

    links_before = links()
    switch()
    assert links() == links_before
    assert entrance is web[7]


@pytest.mark.parametrize("depth", [700, 50_000, pytest.param(1_000_000, marks=pytest.mark.exhaustive)])
def test_lists_may_be_nested_to_any_depth(notebook, depth):
    notebook.run(f"nested = None\nfor _ in range({depth}): nested = [nested]")
    notebook.switch()
    nested, found = notebook["nested"], 0
    while nested:
        nested, found = nested[0], found + 1
    assert found == depth


def test_a_reduction_without_end_is_refused(emptied_worker):
    emptied_worker.run("class Endless:\n    def __reduce__(self): return id, (self,)\nendless = Endless()")
    assert "has no end" in emptied_worker.attempt("%device restart").error
