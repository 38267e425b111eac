"""Where a library's own pickling loses or hides state, the attributes go instead, or the loss is told."""

import sys

import pytest
from kernels import UNSAVEABLE, install, needs

LOSSY = """
import base64, ctypes, mmap, pickle, weakref, numpy as np

class Net:
    def __init__(self, module): self.module, self.module_ = module, module
    def __getstate__(self): return {"blob": pickle.dumps(vars(self))}
    def __setstate__(self, state): vars(self).update(pickle.loads(state["blob"]))

class Trace:
    def __init__(self, y): self._y, self._figure = y, None
    def encoded(self): return base64.b64encode(self._y).decode() if type(self._y) is np.ndarray else self._y
    def __reduce__(self): return Trace, (self.encoded(),)
class Figure:
    def __init__(self, *ys):
        self._traces = [Trace(y) for y in ys]
        for trace in self._traces: trace._figure = self
    def __reduce__(self): return Figure, tuple(trace.encoded() for trace in self._traces)

class Physics(bytearray):
    def __init__(self, state=b"start"): super().__init__(state)
    def __reduce_ex__(self, protocol): return Physics, (bytes(self),)
class Simulation:
    def __init__(self, make_physics): self._make, self.physics = make_physics, make_physics()
    def __reduce__(self): return type(self), (self._make,)

class Callback:
    def __init__(self, owner): self._owner = weakref.ref(owner)
    def __getstate__(self): return {"_owner": None}
class Recorder:
    def __init__(self): self.losses, self.callback = [], Callback(self)
    def __getstate__(self): return {"callback": self.callback}
    def __setstate__(self, state):
        self.losses, self.callback = [], state["callback"]
        self.callback._owner = weakref.ref(self)

class Registry:
    def __init__(self): self.Quantity = type("Quantity", (Quantity,), {"registry": self})
class Quantity:
    registry = None
    def __init__(self, amount): self.amount = amount
    def __reduce__(self): return Quantity, (self.amount,)

class Sampler:
    def __init__(self): self._drawn = 0
    def __reduce__(self): return Sampler, ()

class Rebuilt:
    def __init__(self, source, derive):
        self.source, self.derive, self.is_fresh = source, derive, True
        derive(self)
    def __reduce__(self): return Rebuilt, (self.source, self.derive)
TABLES = {"default": [1.5]}
def with_private_index(self): self._index = np.arange(3)
def with_cache(self): self.cached = np.arange(3)
def with_address(self): self.index, self._address = np.arange(3), id(self)
def with_pointer(self): self.index, self._pointer = np.arange(3), ctypes.pointer(ctypes.c_int())
def with_global(self): self.tables = TABLES
def with_map(self):
    with open(self.source, "rb") as file:
        self.rows = np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), "u1")

class Client:
    def __init__(self): self.rows = np.ones(2)
    def __reduce__(self): raise pickle.PicklingError("a client is local")
"""
LAZY = """
import sys, types
class Lazy(types.ModuleType):
    def __getattr__(self, name):
        if name != "Scheduler":
            raise AttributeError(name)
        self.Scheduler = dict
        return dict
    def __reduce__(self): return Lazy, (self.__name__,)
sys.modules[__name__] = Lazy(__name__)
sys.modules[__name__].__file__ = __file__
"""


@pytest.fixture(scope="module")
def packages(tmp_path_factory):
    install(folder := tmp_path_factory.mktemp("packages"), {"lossy.py": LOSSY, "lazily.py": LAZY})
    yield folder
    for name in ("lossy", "lazily"):
        sys.modules.pop(name, None)


@pytest.fixture
def notebook(notebook, packages, monkeypatch):
    monkeypatch.syspath_prepend(packages)
    notebook.run("import lossy, numpy as np")
    return notebook


@needs("torch")
def test_a_module_that_its_holder_turns_into_bytes_stays_the_one_that_is_trained(notebook):
    notebook.run("import torch\nline = torch.nn.Linear(1, 1)\nnet = lossy.Net(line)")
    notebook.switch()
    assert notebook["net"].module_ is notebook["line"]


@needs("torch")
def test_a_model_follows_although_its_inner_pickle_cannot_find_the_notebooks_code(notebook):
    notebook.run("import torch\nnet = lossy.Net(torch.nn.Linear(1, 1))\nnet.module.double = lambda x: 2 * x")
    notebook.switch()
    assert notebook["net"].module.double(2) == 4


@needs("torch_xla")
def test_weights_that_are_hidden_in_bytes_move_to_the_device(host, packages):
    host.run(f"import sys\nsys.path.append({str(packages)!r})\nimport lossy, torch")
    host.run("net = lossy.Net(torch.nn.Linear(1, 1))\n%device xla")
    assert host.value("net.module_.weight.device.type") == "xla"


def test_arrays_that_would_be_encoded_stay_numbers(notebook):
    notebook.run("figure = lossy.Figure(np.arange(3.0), [1, 2])")
    for _ in range(2):
        assert notebook.switch() == ""
    first, second = notebook["figure"]._traces
    assert first._y.tolist() == [0, 1, 2]
    assert first._figure is second._figure is notebook["figure"]


@pytest.mark.parametrize("held", ["figure._traces[0]", "[figure._traces[0]]"])
def test_a_part_that_a_variable_holds_stays_a_part(notebook, held):
    notebook.run(f"figure = lossy.Figure([1, 2])\nheld = {held}")
    notebook.switch()
    assert notebook.value(f"held == {held}")


def test_a_part_is_not_copied_with_a_link_to_an_owner_that_has_replaced_it(notebook):
    notebook.run("figure = lossy.Figure([1, 2])\nheld = [[figure._traces[0]]]")
    assert "it would be a copy of figure" in notebook.reasons_against_switching()["held[0][0]"]


def test_an_object_that_would_be_made_anew_keeps_its_native_state(notebook):
    notebook.run("simulation = lossy.Simulation(lossy.Physics)\nsimulation.physics[:] = b'later'")
    notebook.switch()
    assert notebook["simulation"].physics == b"later"


def test_native_state_that_would_be_reset_stops_the_switch(notebook):
    notebook.run("simulation = lossy.Simulation(lossy.Physics)\nsimulation.physics[:] = b'later'")
    notebook.run(f"simulation._viewer = {UNSAVEABLE}")
    reason = notebook.reasons_against_switching()["simulation"]
    assert reason.startswith("as for simulation.physics, it would not arrive as it is: its checksum")


def test_a_native_part_that_cannot_be_compared_is_named(notebook):
    notebook.run("import xxhash\nsimulation = lossy.Simulation(xxhash.xxh32)")
    assert notebook.switch().endswith("without what its native part held: simulation.")


def test_a_record_that_would_be_emptied_is_kept_with_the_links_of_its_parts(notebook):
    notebook.run("recorder = lossy.Recorder()\nrecorder.losses += [0.9, 0.4]")
    notebook.switch()
    assert notebook["recorder"].losses == [0.9, 0.4]
    assert notebook["recorder"].callback._owner() is notebook["recorder"]


def test_an_instance_keeps_the_class_that_a_variable_has_made(notebook):
    notebook.run("units = lossy.Registry()\nlength = units.Quantity(3)")
    notebook.switch()
    assert notebook["length"].registry is notebook["units"]


def test_a_private_count_that_is_reset_is_named(notebook):
    notebook.run("sampler = lossy.Sampler()\nsampler._drawn = 7")
    assert notebook.switch() == "Not kept by its own class's pickling: sampler._drawn."


@pytest.mark.parametrize("part", ["private_index", "cache", "address", "pointer", "global", "map"])
def test_a_class_keeps_its_own_way_where_a_copy_is_needless_or_unsafe(notebook, tmp_path, part):
    (tmp_path / "rows.bin").write_bytes(b"rows")
    notebook.run(f"made = lossy.Rebuilt('rows.bin', lossy.with_{part})\nmade._was_here = True")
    assert notebook.switch() == ""
    assert not hasattr(notebook["made"], "_was_here")


def test_a_librarys_refusal_to_be_pickled_is_respected(notebook):
    notebook.run("client = lossy.Client()")
    assert notebook.reasons_against_switching() == {"client": "PicklingError: a client is local"}


def test_a_lazy_module_is_no_difference(notebook):
    notebook.run("import lazily\nsteps = lazily.Scheduler()")
    assert notebook.switch() == ""
    assert notebook["lazily"] is sys.modules["lazily"]


@needs("pandas")
def test_a_frame_follows_without_a_note_that_declines_to_be_pickled(notebook):
    notebook.run("""
import pandas as pd
class Design:
    def __getstate__(self): raise NotImplementedError
frame = pd.DataFrame({"x": [1]})
frame.design, frame.name = Design(), "mine"
""")
    assert notebook.switch() == "Without the attribute design of a frame, which cannot be saved: frame."
    assert notebook["frame"].name == "mine"
