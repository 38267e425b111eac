"""The user's modules go by value, whatever they hold and wherever they lie, so their code runs only once."""

import io
import shutil
import subprocess
import sys
import sysconfig

import pytest
from kernels import UNSAVEABLE, clean_env, install, needs, untrue, write

from devwidget.carry.api import Call, Piece, StateKey
from devwidget.carry.devices.placement import DeviceMap
from devwidget.carry.modules import compiled
from devwidget.carry.modules.own_modules import ModuleFile
from devwidget.carry.pickling.definitions import attribute
from devwidget.carry.snapshot.reader import SnapshotReader
from devwidget.carry.snapshot.writer import Snapshot
from devwidget.core.installation import is_installed

COUNTED = "with open('imports', 'a') as counter: counter.write(__name__ + ' ')\n"
PROJECT = {
    "runlog.py": """
import pandas as pd
pd.DataFrame(columns=["run", "loss"]).to_csv("results.csv", index=False)
ids = (n for n in range(10**6))
def log(loss): pd.DataFrame([[next(ids), loss]]).to_csv("results.csv", mode="a", header=False, index=False)
""",
    "store.py": """
import socket, sqlite3
db, plug = sqlite3.connect("runs.db"), socket.socket()
db.executescript("DROP TABLE IF EXISTS runs; CREATE TABLE runs(loss)")
""",
    "train.py": """
import torch
model = torch.nn.Linear(1, 1)
torch.save(model.state_dict(), "best.pt")
batches = (torch.ones(1, 1) for _ in range(100))
""",
    "tools.py": """
import ctypes, numpy
libc = ctypes.CDLL(None)
class Ratio(ctypes.Structure): _fields_ = [("whole", ctypes.c_int), ("rest", ctypes.c_int)]
class Node(ctypes.Structure): pass
Node._fields_ = [("next", ctypes.POINTER(Node)), ("pair", ctypes.c_int * 2)]
divide = libc.div
divide.restype, divide.argtypes = Ratio, [ctypes.c_int] * 2
Order = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.POINTER(ctypes.c_int)] * 2)
libc.qsort.argtypes = [numpy.ctypeslib.ndpointer("int32"), ctypes.c_size_t, ctypes.c_size_t, Order]
def sort(numbers):
    libc.qsort(numbers := numpy.array(numbers, "int32"), len(numbers), 4, Order(lambda a, b: a[0] - b[0]))
    return numbers.tolist()
def make_log(path):
    file = open(path, "w", buffering=1)
    return lambda line: print(line, file=file)
log = make_log("train.log")
""",
    "ml-packages/site-packages/exp.py": "import os, shutil\nshutil.rmtree('best', ignore_errors=True)\nos.mkdir('best')",
    "callable_module.py": """
import sys, types
class Callable(types.ModuleType):
    def __call__(self): return factor
factor = 1
sys.modules[__name__].__class__ = Callable
""",
    "replaced.py": "import sys\nclass Settings:\n    def twice(self): return 2 * self.n\nsys.modules[__name__] = Settings()",
    "extension.py": """
calls = []
def load_ipython_extension(shell): shell.register_magic_function(lambda line: calls.append(line), magic_name="call")
""",
    "declares.py": """
import contextlib, functools, json, ssl, struct, threading, typing
from absl.flags import FLAGS
from pygments import lexers
T = typing.TypeVar("T", bound=int)
class classproperty(property):
    def __get__(self, instance, owner): return self.fget(owner)
class Box(typing.Generic[T]):
    def __class_getitem__(cls, item): return super().__class_getitem__(item if cls is Box else int)
    @classproperty
    def title(cls): return cls.__name__
class Numbers(Box[int]): pass
class Cache:
    def __init__(self): self.lock, self.hits = make_lock(), 0
    def __reduce__(self): return Cache, ()
make_lock = functools.partial(threading.Lock)
class Service: cache = Cache()
HEADER, decoder, tls = struct.Struct(">II"), json.JSONDecoder(parse_int=float), ssl.create_default_context()
@contextlib.contextmanager
def timer(): yield
@timer()
def timed(): return 1
descending, Keys = functools.cmp_to_key(lambda a, b: b - a), type({}.keys())
""",
    "large/__init__.py": "from . import " + ", ".join(f"part{number}" for number in range(310)),
}
USE = """
import os, sys, pandas as pd, torch
sys.path.append("ml-packages/site-packages")
import callable_module, declares, exp, large, replaced, runlog, store, tools, train
%load_ext extension
%call before
runlog.log(0.5)
runlog.log(0.4)
tools.log(1)
next(train.batches)
store.db.execute("INSERT INTO runs VALUES (0.5)")
store.db.commit()
torch.nn.init.constant_(train.model.weight, 7)
torch.save(train.model.state_dict(), "best.pt")
open("best/weights", "w").close()
callable_module.factor = replaced.n = large.part7.n = declares.Service.cache.hits = 3
"""


@pytest.fixture(scope="module")
def moved(start_shared_kernel, tmp_path_factory):
    """A kernel whose project has been to a worker, to another kernel and back, and the first summary."""
    for package in ("absl", "pandas", "torch"):
        pytest.importorskip(package)
    folder = tmp_path_factory.mktemp("project")
    write(folder, {name: COUNTED + text for name, text in PROJECT.items()})
    write(folder, {f"large/part{number}.py": "" for number in range(310)})
    kernel = start_shared_kernel("%load_ext devwidget", USE, cwd=folder)
    summary = kernel.run("%device cpu").text
    write(folder, {"callable_module.py": "raise SystemExit('a stale copy')"})
    kernel.run("%device cpu --kernel python3\n%device off")
    return kernel, summary


TRUTHS = {
    "each module has run once": "len(names := open('imports').read().split()) == len(set(names)) == 10",
    "rows that pandas appended are there": "len(pd.read_csv('results.csv')) == 2",
    "a table has its rows": "store.db.execute('SELECT * FROM runs').fetchall() == [(0.5,)]",
    "saved weights are the trained ones": "torch.load('best.pt')['weight'].item() == 7",
    "a folder named like installed code is the user's": "os.listdir('best') == ['weights']",
    "a log goes on": "tools.log(2) or open('train.log').read().split() == ['1', '2']",
    "a native library works": "tools.libc.abs(-3) == 3 and tools.divide(7, 2).rest == 1",
    "its types are its own": "tools.sort([2, 3, 1]) == [1, 2, 3] and not tools.Node().next",
    "a library's module with a class of its own is imported": "declares.lexers is sys.modules['pygments.lexers']",
    "a module keeps its class": "callable_module() == 3",
    "an object stays in its module's place": "__import__('replaced') is replaced and replaced.twice() == 6",
    "generic classes and descriptors work": "declares.Numbers.title == 'Numbers' and declares.T.__bound__ is int",
    "everyday constants work": "declares.HEADER.size == 8 and repr(declares.decoder.decode('1')) == '1.0' and declares.timed()",
    "a library's object that cannot be copied is the library's": "declares.FLAGS is sys.modules['absl.flags'].FLAGS",
    "keys and native classes work": "sorted([1, 2], key=declares.descending) == [2, 1] and declares.Keys is type({}.keys())",
    "its own pickling does not rebuild a module's object": "declares.Service.cache.hits == 3",
    "a large package keeps its values": "large.part7.n == 3",
    "an extension goes on": "get_ipython().run_line_magic('call', 'after') or sys.modules['extension'].calls == ['before', 'after']",
}


@pytest.mark.parametrize("truth", TRUTHS.values(), ids=TRUTHS)
def test_it_holds_after_a_worker_another_kernel_and_the_way_back(moved, truth):
    assert untrue(moved[0], truth) == {}


@pytest.mark.parametrize(
    "remark",
    [
        "runlog.ids (generator)",
        "store.plug (socket)",
        "declares.tls (TLS context)",
        "without what was stored in them: declares.FLAGS",
        "Opened again, without what their native code had stored: tools.libc",
    ],
)
def test_the_summary_names_what_a_module_has_lost(moved, remark):
    assert remark in moved[1]


def test_a_function_that_a_context_manager_decorates_is_no_loss(moved):
    assert "timed" not in moved[1]


def test_a_placeholder_in_a_module_explains_itself(moved):
    assert "left behind by the switch to cpu (generator)" in moved[0].attempt("runlog.log(0.3)").error


def test_another_kernel_has_the_code_and_the_text_of_a_module_whose_files_are_not_there(host, tmp_path):
    write(tmp_path, {"laptop/tiny/__init__.py": "def f(): return 'in use'", "tiny/late.py": "n = 1"})
    write(tmp_path, {"tiny/__init__.py": "def f(): return 'the stale copy'"})
    host.run("import inspect, sys\nsys.path.insert(0, 'laptop')\nimport tiny\ninspect.getsource(tiny.f)")
    shutil.rmtree(tmp_path / "laptop")
    host.run("%device cpu --kernel python3\nimport tiny.late")
    assert host.value("[tiny.f(), inspect.getsource(tiny.f), tiny.late.n]") == [
        "in use",
        "def f(): return 'in use'\n",
        1,
    ]


def test_a_global_that_cannot_be_saved_stops_the_switch_until_it_is_dropped_or_made_by_a_setup_cell(
    host, tmp_path
):
    write(
        tmp_path,
        {"pack/native.py": f"{COUNTED}handle, rate = {UNSAVEABLE}, 1\ndef read(): return handle[0], rate"},
    )
    host.run("import sys\nfrom pack.native import read\nsys.modules['pack.native'].rate = 2")
    assert host.attempt("%device cpu").error.endswith("--drop pack.native.handle")
    assert "pack.native.handle" in host.run("%device cpu --drop pack.native.handle --dry-run").text

    host.run("%%device setup\nimport pack.native")
    assert "Made anew by a setup cell's import: pack.native.handle" in host.run("%device cpu").text
    assert host.value("read()") == [0, 2]


EXTENSION = """
#include <Python.h>
static PyObject *scaled(PyObject *self, PyObject *number) {
    return PyObject_CallMethod(self, "scale", "O", number);
}
static PyMethodDef methods[] = {{"scaled", scaled, METH_O}, {NULL}};
static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "fast._core", NULL, -1, methods};
PyMODINIT_FUNC PyInit__core(void) {
    PyObject *scale = PyObject_GetAttrString(PyImport_ImportModule("fast.helpers"), "scale");
    PyObject *module = scale ? PyModule_Create(&definition) : NULL;
    if (module) PyModule_AddObject(module, "scale", scale);
    return module;
}
"""


@pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")
def test_of_a_package_with_a_compiled_part_only_that_is_imported_again(host, tmp_path):
    write(
        tmp_path,
        {
            "fast/__init__.py": f"{COUNTED}from ._core import scaled",
            "fast/helpers.py": f"{COUNTED}factor = 1\ndef scale(number): return factor * number",
            "core.c": EXTENSION,
        },
    )
    headers = f"-I{sysconfig.get_path('include')}"
    subprocess.run(
        ["gcc", "-shared", "-fPIC", headers, "core.c", "-o", "fast/_core.so"], cwd=tmp_path, check=True
    )
    host.run("import fast\nfast.helpers.factor = 3\nfast._core.note = 'kept'\n%cd fast")
    assert (
        "Imported again, so their own start-up code has run once more: fast._core"
        in host.run("%device cpu").text
    )
    assert host.value("[fast.scaled(2), fast._core.note]") == [6, "kept"]
    host.run("fast.helpers.factor = 4\n%device off")
    assert host.value("fast.scaled(2)") == 8
    assert (tmp_path / "imports").read_text() == "fast fast.helpers "


@needs("yaml")
def test_a_scripts_call_does_not_run_its_modules_again(tmp_path, launches):
    work = """
import socket, yaml
plug = socket.socket()
yaml.add_representer(range, lambda dumper, _: dumper.represent_str("a range"))
def show(): return yaml.dump(range(2)).splitlines()[0]
"""
    script = "import devwidget, work\nprint(devwidget.run(work.show, on='cpu'))"
    write(tmp_path, {"work.py": COUNTED + work, "script.py": script})
    printed = subprocess.check_output([sys.executable, "script.py"], cwd=tmp_path, env=clean_env(), text=True)
    assert (printed, (tmp_path / "imports").read_text()) == ("a range\n", "work ")


def test_a_save_that_lists_a_python_module_to_import_gives_it_its_values(tmp_path):
    """Version 0.1.0 saved a module with a generator so."""
    write(tmp_path, {"counting.py": "ids, rate, gone = (n for n in range(3)), 1, 0\nclass Run: depth = 1"})
    steps = {
        "the value of counting.rate": (compiled.restore_value, ("counting", "rate", 2)),
        "the value of counting.Run.depth": (
            compiled.restore_value,
            (Call(attribute, "counting", "Run"), "depth", 5),
        ),
        "the names in counting": (compiled.keep_only, ("counting", ["ids", "rate", "Run"])),
    }
    imported = {"counting": ModuleFile("counting", str(tmp_path / "counting.py"))}
    state = {label: Piece("python", StateKey("module_step", label), step) for label, step in steps.items()}
    reader = SnapshotReader(
        io.BytesIO(Snapshot({}, DeviceMap(), state=state, imported=imported).to_bytes()), {}
    )
    reader.load(DeviceMap())
    counting = sys.modules.pop("counting")
    assert (counting.rate, counting.Run.depth, next(counting.ids), hasattr(counting, "gone")) == (
        2,
        5,
        0,
        False,
    )
    assert reader.remarks == {compiled.IMPORTED_AGAIN: ["counting"]}


def test_a_folder_whose_name_only_begins_like_an_installed_package_is_the_users(tmp_path):
    install(tmp_path, {"trainer/core.py": "", "single.py": ""})
    files = ("trainer.old/core.py", "single.py")
    assert [is_installed(str(tmp_path / file)) for file in files] == [False, True]


def test_only_an_installers_record_makes_a_file_installed(tmp_path):
    install(tmp_path, {"trainer/core.py": ""})
    write(
        tmp_path, {"train/core.py": "", "site-packages/mine.py": "", "train.egg-info/top_level.txt": "train"}
    )
    files = ("trainer/core.py", "train/core.py", "site-packages/mine.py")
    assert [is_installed(str(tmp_path / file)) for file in files] == [True, False, False]
    assert is_installed(pytest.__file__)
    assert is_installed(shutil.__file__)
