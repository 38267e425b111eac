"""`id()` and the `hash()` of text differ in a new process, and the summary says where that matters."""

import re
import sys

import pytest
from kernels import install, needs

from devwidget.carry.checks import object_ids, text_hashes
from devwidget.carry.modules import sources
from devwidget.worker.requests.parking import _losses

THINGS = """
import types
class Thing: pass
things = [Thing() for _ in range(5)]
"""
KEEPS_IDS = """
class Node:
    def __init__(self, *children):
        self._children = {id(child): child for child in children}
"""
FEATURES = "def features(text):\n    return [hash(word) % 2**16 for word in text.split()]"


def holders(summary):
    found = re.search(r"Holding an id\(\)[^:]*: ([^.]*)\.", summary)
    return sorted(found[1].split(", ")) if found else []


@pytest.mark.parametrize(
    "value",
    [
        "id(things[0])",
        "set(map(id, things))",
        "[1, 2, id(things)]",
        "{id(thing): thing for thing in things}",
        "{'groups': [('head', frozenset([id(things[0])]))]}",
        "types.SimpleNamespace(things=things, _first=id(things[0]))",
        "(lambda first: lambda: first)(id(things[0]))",
        "[bytes(100_000), *map(str, range(30_000)), id(things[0])]",
    ],
)
def test_a_variable_with_the_id_of_a_carried_object_is_named(notebook, value):
    notebook.run(f"{THINGS}\nchosen = {value}")
    assert holders(notebook.switch()) == ["chosen"]


def test_each_variable_that_shares_the_ids_is_named(notebook):
    notebook.run(f"{THINGS}\ntrainer = Thing()\nhead = alias = trainer.head = {{id(things[0])}}")
    assert holders(notebook.switch()) == ["alias", "head", "trainer"]


def test_a_variable_that_is_too_large_to_search_is_named_too(notebook, monkeypatch):
    monkeypatch.setattr(object_ids, "_MAX_SEARCHED", 0)
    notebook.run(f"{THINGS}\nrows = [[number] for number in range(2000)] + [[id(things[0])]]")
    assert holders(notebook.switch()) == ["rows"]


@needs("torch")
def test_parameter_groups_that_were_chosen_by_id_are_named(notebook):
    notebook.run("""
import torch
model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Linear(4, 2))
head = set(map(id, model[1].parameters()))
""")
    assert holders(notebook.switch()) == ["head"]


@pytest.mark.parametrize(
    "value",
    [
        "[0, 4096, 2**32, 2**40, 1_700_000_000_000, -id(things), float(id(things))]",
        "id(things[0]) + 8",
        "list(range(id(things[0]) - 8_000_000, id(things[0]) + 8_000_000, 800))",
    ],
    ids=["ordinary", "beside an address", "a range that meets addresses"],
)
def test_other_numbers_are_not_taken_for_ids(notebook, value):
    notebook.run(f"{THINGS}\nnumbers = {value}")
    assert holders(notebook.switch()) == []


def test_the_ids_that_a_library_keeps_to_itself_are_not_named(notebook, tmp_path, monkeypatch, request):
    install(tmp_path / "packages", {"keeps_ids.py": KEEPS_IDS})
    monkeypatch.syspath_prepend(tmp_path / "packages")
    request.addfinalizer(lambda: sys.modules.pop("keeps_ids"))
    notebook.run(f"""{THINGS}
from keeps_ids import Node
tree, marked, around = Node(*things), Node(), Node(Thing())
marked.first = id(things[0])
next(iter(around._children.values())).first = id(things[0])
""")
    assert holders(notebook.switch()) == ["around", "marked"]


def test_ids_keep_a_notebook_from_parking_by_itself(notebook):
    notebook.run(f"{THINGS}\nhead = {{id(things[0])}}")
    assert [loss.split()[0] for loss in _losses(notebook._save((), ()))] == ["head"]


@pytest.mark.parametrize(
    ("cell", "place"),
    [
        (FEATURES, "features"),
        ("buckets = list(map(hash, words))", "a cell"),
        ("class Split:\n    def of(self, rows): return sorted(rows, key=hash)", "of"),
        (f"get_ipython().run_cell_magic('time', '', {FEATURES!r})", "features"),
        ("class Key:\n    def __hash__(self): return hash(self.name)", None),
        ("digest = commit.hash('a'), hash(3), 'hash(word)'  # hash(word)", None),
        ("def show(hash): print(hash)", None),
        ("hash('unfinished", None),
    ],
)
def test_the_code_that_hashes_is_named_if_the_seed_has_changed(notebook, monkeypatch, cell, place):
    def note_in_another_process(notes, *arguments, note=text_hashes.note):
        note(notes, *arguments)
        notes.hash_of_text += 1

    monkeypatch.setattr(sources, "notebooks_texts", lambda shell: [cell])
    notebook.run("words = ['good', 'fine']")
    assert "hash()" not in notebook.switch()
    monkeypatch.setattr(text_hashes, "note", note_in_another_process)
    assert re.findall(r"hash\(\) of text .* called in: ([^.]*)\.", notebook.switch()) == [place] * bool(place)


def test_a_new_hash_seed_is_told_once(start_frameworkless, tmp_path):
    (tmp_path / "tools.py").write_text("def bucket(word): return hash(word) % 8")
    cells = ("%load_ext devwidget", f"import tools\n{FEATURES}\nbefore = features('good great')")
    kernel = start_frameworkless(*cells, env={"PYTHONHASHSEED": "random"})
    assert "and is called in: features, bucket." in kernel.run("%device cpu").text
    assert kernel.value("features('good great') != before")
    assert "hash()" not in kernel.run("%device off\n%device cpu").text
