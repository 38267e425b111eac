"""Placeholders, paths in errors and options, the check on arrival, and the carriers that libraries supply."""

import pytest
from kernels import install, needs, untrue

LEARNER = """
import collections, ctypes, functools, socket
class Learner: pass
class Unloadable:
    def __setstate__(self, state): raise ValueError("boom")
Pair = collections.namedtuple("Pair", "good bad")
learner = Learner(); learner.weights = [1, 2]
"""


def retry(kernel, error):
    return kernel.run(error.rpartition("run: ")[2]).text


def test_what_is_alive_becomes_a_placeholder_that_explains_itself(worker):
    worker.run(f"{LEARNER}\nlearner.links = {{'a': (1, socket.socket())}}; numbers = same = (n for n in [1])")
    summary = worker.run("%device interpreter").text
    assert "learner.links['a'][1] (socket)" in summary and "same (generator)" in summary
    assert "Left behind" not in worker.run("%device cpu").text
    assert worker.value("[learner.weights, numbers is same]") == [[1, 2], True]
    for use in ("next(numbers)", "learner.links['a'][1].send(b'')", "numbers + 1", "with numbers: pass"):
        assert "left behind by the switch to interpreter" in worker.attempt(use).error
    assert "(generator)" in worker.run("numbers").text


@pytest.mark.parametrize("culprit", ["ctypes.pointer(ctypes.c_int())", "Unloadable()"], ids=["save", "load"])
def test_an_error_names_the_paths_and_its_line_drops_only_those(worker, culprit):
    worker.run(f"""{LEARNER}
def bad(): made = {culprit}; made.note = 1; return made
learner.log = bad(); cfg = {{"log, old": bad(), "pair": Pair(1, bad()), "learner": learner}}
bound, whole = functools.partial(print, bad()), bad()""")
    error = worker.attempt("%device restart").error
    assert error.endswith('''--drop "learner.log,cfg['log, old'],cfg['pair'][1],bound,whole"''')
    assert "learner.log (--drop)" in retry(worker, error)
    assert "Left behind" not in retry(worker, error)
    assert worker.value("[learner.weights, cfg['pair'].good, cfg['learner'] is learner]") == [[1, 2], 1, True]
    assert "--drop" in worker.attempt("learner.log.write").error


def test_paths_as_people_type_them(worker):
    worker.run(f"{LEARNER}\ncfg = {{'log': [1], 'other': [2], 3: [3]}}; kept = cfg['log']")
    for typo, advice in (
        ("learner.weight", "Did you mean learner.weights?"),
        ("lerner.weights", "Did you mean learner?"),
        ("cfg[", "cannot read the path"),
    ):
        assert advice in worker.attempt(f"%device restart --drop {typo}").error
    assert "cfg[log] (--drop)" in worker.run("%device restart --dry-run --drop cfg['log']").text
    assert worker.value("cfg['log']") == [1]
    worker.run(
        """%device restart --drop cfg['log'], cfg[3] --drop 'cfg["other"]' --drop learner.weights[-1]"""
    )
    assert worker.value("[kept, [type(one).__name__ for one in (*cfg.values(), *learner.weights)]]") == [
        [1],
        ["Placeholder"] * 3 + ["int", "Placeholder"],
    ]


@pytest.mark.slow
@needs("torch_xla")
def test_keep_and_drop_take_a_submodules_path(host):
    host.run("""
import ctypes, torch
class Net(torch.nn.Module):
    def __init__(self): super().__init__(); self.table, self.head = torch.nn.Linear(2, 2), torch.nn.Linear(2, 2)
net = Net(); net.head.handle = ctypes.pointer(ctypes.c_int())""")
    error = host.attempt("%device xla --keep net.table").error
    assert error.endswith("--keep net.table --drop net.head.handle")
    retry(host, error)
    assert host.value("[net.table.weight.device.type, net.head.weight.device.type]") == ["cpu", "xla"]


BADLY = """
import copy, numpy as np
class Forgets:
    def __init__(self): self.weights, self._cache = [1, 2], {1: 2}
    def __getstate__(self): return {"_cache": {}}
class Resets:
    def __init__(self): self.stats = {"step": 0}
    def __reduce__(self): return type(self), ()
class Copies:
    def __init__(self, part): self._part = part
    def __reduce__(self): return Copies, (copy.deepcopy(self._part),)
class Flattens:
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
"""


def test_the_check_on_arrival_stops_what_pickles_badly(start_kernel, tmp_path):
    install(tmp_path / "site-packages", {"badly.py": BADLY})
    kernel = start_kernel("%load_ext devwidget", env={"PYTHONPATH": tmp_path / "site-packages"})
    kernel.run("""
import badly, numpy as np
encoder, careful = [1], badly.Careful()
model, copier, flat, decays = badly.Forgets(), badly.Copies(encoder), badly.Flattens(np.ones((2, 3))), badly.Decays()
deep = {"runs": [None] * 500 + [badly.Resets(), badly.Shrinks([1])]}; deep["runs"][500].stats["step"] = 7""")
    error = kernel.attempt("%device cpu").error
    named = dict(
        line.strip().split(": it would not arrive as it is: ")
        for line in error.splitlines()
        if "arrive" in line
    )
    assert named == {
        "model.weights": "it would be missing",
        "copier._part": "it would be a copy of encoder, and no longer the same object",
        "flat.values": "its shape would be (6,) instead of (2, 3)",
        "decays": "its type would be dict instead of Decays",
        "deep['runs'][500].stats['step']": "its value would be 0 instead of 7",
        "deep['runs'][501]": "its length would be 0 instead of 1",
    }
    assert kernel.status()["worker_pid"] is None and kernel.value("model.weights") == [1, 2]
    error = kernel.attempt(error.rpartition("run: ")[2]).error  # one cannot pickle itself without its part
    assert error.endswith(',flat"')
    retry(kernel, error)
    assert kernel.value("careful.weights") == [1]
    kernel.run("""
class Lossy:
    def __init__(self): self._count, self.weights = 0, np.zeros(2)
    def __reduce__(self): return Lossy, ()
lossy = Lossy(); lossy._count += 1; lossy.weights += 1""")
    assert kernel.attempt("%device restart").error.endswith("--drop lossy._count,lossy.weights")
    kernel.run("del lossy")
    way_back = kernel.attempt("%%device interpreter\nlate = badly.Forgets()").error
    assert way_back.endswith("%device cpu --drop late.weights")


@needs("jax")
def test_the_check_counts_pytree_leaves(host):
    host.run("""
import jax, os
class Here:
    pid = os.getpid()
jax.tree_util.register_pytree_node(Here, lambda one: ([1] * (os.getpid() == Here.pid), None), lambda *_: Here())
models = [Here()]""")
    assert (
        "models[0]: it would not arrive as it is: its number of pytree leaves would be 0 instead of 1"
        in host.attempt("%device cpu").error
    )


SUPPLIED = {
    "meters.py": """
import ctypes
_unit = "m"
class Meter:
    def __init__(self, reading): self._handle = ctypes.pointer(ctypes.c_int(reading))
    def read(self): return self._handle.contents.value
def pick(unit):
    global _unit; _unit = unit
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


def test_a_library_supplies_its_own_carrier(start_kernel, tmp_path):
    (tmp_path / "installed/meters-1.dist-info").mkdir(parents=True)
    for name, text in SUPPLIED.items():
        (tmp_path / "installed" / name).write_text(text)
    kernel = start_kernel("%load_ext devwidget\n%device cpu", env={"PYTHONPATH": tmp_path / "installed"})
    assert not kernel.value("'meters' in __import__('sys').modules")
    kernel.run("import meters; meters.pick('km'); rig = [meters.Meter(3)] * 2\n%device restart")
    assert untrue(kernel, "rig[0].read() == 3 and rig[0] is rig[1]\nmeters._unit == 'km'") == {}
