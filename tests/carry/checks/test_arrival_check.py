"""What would not arrive as it is stops the switch, and a library can supply the cure."""

import sys

import pytest
from kernels import install, needs, write

BADLY = """
import copy, socket, threading
class Owner:
    def __del__(self): pass  # so its attributes are not copied in the place of its pickling
class Forgets(Owner):
    def __init__(self): self.weights, self._cache = [1, 2], {1: 2}
    def __getstate__(self): return {"_cache": {}}
class Resets(Owner):
    def __init__(self): self.stats = {"step": 0}
    def __reduce__(self): return type(self), ()
class Copies(Owner):
    def __init__(self, part): self._part = part
    def __reduce__(self): return Copies, (copy.deepcopy(self._part),)
class Flattens(Owner):
    def __init__(self, values): self.values = values
    def __reduce__(self): return Flattens, (self.values.ravel(),)
class Decays:
    def __reduce__(self): return dict, ()
class Shrinks:
    def __init__(self, items): self._items = items
    def __len__(self): return len(self._items)
    def __reduce__(self): return Shrinks, ([],)
class Careful:
    def __init__(self): self.weights, self._cache = [1], {1: 2}
    def __getstate__(self): return self.weights
    def __setstate__(self, weights): self.weights, self._cache, self.extra = weights, {}, 1
class SkipConnection:
    def __init__(self, weights): self.weights, self.lock = weights, threading.Lock()
class PageCursor:
    def __init__(self): self.rows = [1, 2]
class Link:
    def __init__(self): self.number = socket.socket().detach()
    def fileno(self): return self.number
class Query:
    def __init__(self, link): self.link = link
    def __reduce__(self): raise TypeError("cannot pickle a query")
class Stream:
    def __init__(self, weights): self.weights, self.steps = weights, (n for n in range(9))
    def __iter__(self): return self
    def __next__(self): return next(self.steps)
"""


@pytest.fixture(scope="module")
def packages(tmp_path_factory):
    install(folder := tmp_path_factory.mktemp("packages"), {"badly.py": BADLY})
    yield folder
    sys.modules.pop("badly", None)


@pytest.fixture
def notebook(notebook, packages, monkeypatch):
    monkeypatch.syspath_prepend(packages)
    notebook.run("import badly, numpy as np")
    return notebook


@pytest.mark.parametrize(
    ("cell", "path", "difference"),
    [
        ("model = badly.Forgets()", "model.weights", "it would be missing"),
        (
            "encoder = [1]\ncopier = badly.Copies(encoder)",
            "copier._part",
            "it would be a copy of encoder, and no longer the same object",
        ),
        (
            "flat = badly.Flattens(np.ones((2, 3)))",
            "flat.values",
            "its shape would be (6,) instead of (2, 3)",
        ),
        ("decays = badly.Decays()", "decays", "its type would be dict instead of Decays"),
        (
            "deep = {'runs': [None] * 500 + [badly.Resets()]}\ndeep['runs'][500].stats['step'] = 7",
            "deep['runs'][500].stats['step']",
            "its value would be 0 instead of 7",
        ),
        ("deep = [None] * 500 + [badly.Shrinks([1])]", "deep[500]", "its length would be 0 instead of 1"),
    ],
    ids=["attribute", "identity", "shape", "type", "value", "length"],
)
def test_a_librarys_object_that_pickles_badly_is_named_with_the_difference(notebook, cell, path, difference):
    notebook.run(cell)
    whole, dot, _ = path.partition(".")
    opening = f"as for {path}, " if dot else ""
    assert notebook.reasons_against_switching() == {
        whole: f"{opening}it would not arrive as it is: {difference}"
    }


def test_a_librarys_object_may_empty_its_cache_and_gain_attributes(notebook):
    notebook.run("careful = badly.Careful()")
    notebook.switch()
    assert notebook["careful"].weights == [1]


def test_in_the_users_own_class_a_private_attribute_counts_too(notebook):
    notebook.run("""
class Lossy:
    def __init__(self): self._count, self.weights = 0, np.zeros(2)
    def __reduce__(self): return Lossy, ()
lossy = Lossy()
lossy._count += 1
lossy.weights += 1""")
    assert list(notebook.reasons_against_switching()) == ["lossy._count", "lossy.weights"]


def test_the_name_of_a_class_does_not_make_it_a_connection(notebook):
    notebook.run("layer, page, link = badly.SkipConnection(np.ones(2)), badly.PageCursor(), badly.Link()")
    notebook.run("query = badly.Query(link)")
    assert "Left behind: link (connection), query (part of a connection)." in notebook.switch()
    assert notebook.value("[layer.weights.tolist(), page.rows]") == [[1, 1], [1, 2]]


def test_what_is_alive_stops_the_switch_if_only_it_holds_an_array(notebook):
    notebook.run("box = {'stream': badly.Stream(np.ones(2))}\nrows = (row for row in [np.ones(2)])")
    reasons = notebook.reasons_against_switching()
    assert list(reasons) == ["box['stream']", "rows"]
    assert "holds an array that nothing else does" in reasons["rows"]


@pytest.fixture
def kernel(host, packages):
    host.run(f"import sys\nsys.path.append({str(packages)!r})\nimport badly, numpy as np")
    return host


def test_the_advice_of_the_check_leads_to_a_switch(kernel):
    kernel.run("model, flat = badly.Forgets(), badly.Flattens(np.ones((2, 3)))")
    error = kernel.attempt("%device cpu").error
    assert (kernel.status()["worker_pid"], kernel.value("model.weights")) == (None, [1, 2])
    assert set(error.rpartition("--drop ")[2].split(",")) == {"model", "flat"}
    assert "Now on cpu" in kernel.take_advice(error)


def test_the_way_back_from_a_visit_is_checked_too(kernel):
    way_back = kernel.attempt("%%device interpreter\nlate = badly.Forgets()").error
    assert way_back.endswith("%device off --drop late")


@needs("jax")
def test_the_check_counts_pytree_leaves(host):
    host.run("""
import jax, os
class Here:
    pid = os.getpid()
jax.tree_util.register_pytree_node(Here, lambda _: ([1] * (os.getpid() == Here.pid), None), lambda *_: Here())
models = [Here()]""")
    difference = "its number of pytree leaves would be 0 instead of 1"
    assert f"models[0]: it would not arrive as it is: {difference}" in host.attempt("%device cpu").error


SUPPLIED = {
    "meters.py": """
import ctypes
_unit = "m"
class Meter:
    def __init__(self, reading): self._handle = ctypes.pointer(ctypes.c_int(reading))
    def read(self): return self._handle.contents.value
def pick(unit):
    global _unit
    _unit = unit
""",
    "meters_carrier.py": """
import meters
def reduce(value):
    if isinstance(value, meters.Meter): return meters.Meter, (value.read(),)
def get_state(): return meters._unit
def set_state(unit): meters.pick(unit)
""",
    "meters-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: meters\nVersion: 1",
    "meters-1.dist-info/entry_points.txt": "[devwidget.carriers]\nmeters = meters_carrier",
    "meters-1.dist-info/RECORD": "meters.py,,\nmeters_carrier.py,,",
}


def test_a_library_supplies_its_own_carrier(start_frameworkless, tmp_path):
    write(tmp_path / "installed", SUPPLIED)
    kernel = start_frameworkless(
        "%load_ext devwidget\n%device cpu", env={"PYTHONPATH": tmp_path / "installed"}
    )
    assert not kernel.value("'meters' in __import__('sys').modules")
    kernel.run("import meters\nmeters.pick('km')\nrig = [meters.Meter(3)] * 2\n%device restart")
    assert kernel.value("[rig[0].read(), rig[0] is rig[1], meters._unit]") == [3, True, "km"]
