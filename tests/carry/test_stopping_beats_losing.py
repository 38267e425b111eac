"""What cannot be carried exactly stops the move, and the notebook stays whole."""

import gzip
import os
import sys

import pytest
from cards import npu_machine
from kernels import UNSAVEABLE, install, is_running, needs, until, untrue

pytestmark = pytest.mark.slow
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it needs Linux's limits or list of maps")

LIBRARY = """
import atexit, mmap, os, pathlib, shutil, socket, tempfile, threading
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
class Mapped:
    def __init__(self, path): self.__setstate__(os.path.abspath(path))
    def __getstate__(self): return self.path
    def __setstate__(self, path):
        with open(path) as file: self.path, self._map = path, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
def scratch_file():
    atexit.register(shutil.rmtree, folder := tempfile.mkdtemp())
    (path := pathlib.Path(folder, "rows")).write_text("kept")
    return path
"""


@pytest.fixture(scope="module")
def shared(start_shared_kernel, tmp_path_factory):
    install(packages := tmp_path_factory.mktemp("packages"), {"library.py": LIBRARY})
    return start_shared_kernel("%load_ext devwidget\n%device cpu", env={"PYTHONPATH": packages})


@pytest.fixture
def kernel(shared):
    shared.run("%reset -f\nimport gzip, os, threading, library, numpy as np")
    return shared


def test_the_name_of_a_class_does_not_make_it_a_connection(kernel):
    kernel.run("layer, page, link = library.SkipConnection(np.ones(2)), library.PageCursor(), library.Link()")
    summary = kernel.run("query = library.Query(link)\n%device restart").text
    assert "Left behind: link (connection), query (part of a connection)." in summary
    assert kernel.value("[layer.weights.tolist(), page.rows]") == [[1, 1], [1, 2]]


@needs("transformers")
def test_a_layer_of_transformers_that_is_named_like_a_connection_keeps_its_weights(host):
    host.run("""
import torch, transformers
from transformers.models.deepseek_v4.modeling_deepseek_v4 import DeepseekV4HyperConnection as Layer
block = torch.nn.ModuleDict({"hc": Layer(transformers.DeepseekV4Config(hidden_size=8))})
count = len(list(block.parameters()))
%device cpu""")
    assert host.value("isinstance(block['hc'], Layer) and len(list(block.parameters())) == count > 0")


def test_what_is_alive_stops_the_switch_if_only_it_holds_an_array(kernel):
    kernel.run("box = {'stream': library.Stream(np.ones(2))}\nrows = (row for row in [np.ones(2)])")
    error = kernel.attempt("%device restart").error
    assert "holds an array that nothing else does" in error and error.endswith(
        "--drop \"box['stream'],rows\""
    )


def test_what_is_alive_becomes_a_placeholder_if_its_arrays_follow_anyway(kernel):
    kernel.run("table = np.ones((3, 2))\nrows = (row for row in list(table))")
    assert "Left behind: rows (generator)" in kernel.run("%device restart").text


@pytest.mark.parametrize(
    "spoil",
    [UNSAVEABLE, "type('Bomb', (), {'__reduce__': lambda _: (int, ('no',))})()"],
    ids=["cannot be saved", "cannot be loaded"],
)
def test_a_way_back_that_would_lose_something_stays_on_the_device_of_the_visit(kernel, spoil):
    kernel.run("results = {'overnight': [0.91]}")
    error = kernel.attempt(f"%%device interpreter\nresults['new'] = {spoil}").error
    assert error.startswith("Cannot switch back to cpu") and "Still on interpreter" in error
    assert kernel.value("list(results)") == ["overnight", "new"]
    kernel.run(error.rpartition("run: ")[2])
    assert (kernel.status()["device"], kernel.value("results['overnight']")) == ("cpu", [0.91])


@needs("jax")
def test_a_wide_array_in_a_visit_does_not_cost_its_variable(kernel):
    kernel.run("import jax\nresults = {'overnight': [0.91]}")
    visit = (
        "%%device cpu --count 2\nwith jax.enable_x64(True): results['wide'] = jax.numpy.ones(3, 'float64')"
    )
    error = kernel.attempt(visit).error
    assert kernel.value("[results['overnight'], str(results['wide'].dtype)]") == [[0.91], "float64"]
    kernel.run(error.rpartition("run: ")[2])


@on_linux
def test_a_map_of_a_replaced_file_keeps_its_old_data(kernel):
    kernel.run("""
np.save("a.npy", np.full(4, 7))
read, written = np.load("a.npy", mmap_mode="r"), np.load("a.npy", mmap_mode="r+")
part = written[:2]
np.save("b.npy", np.zeros(4, int)); os.replace("b.npy", "a.npy")
%device restart
part += 1""")
    assert kernel.value("[read.tolist()[2:], written.tolist(), np.load('a.npy').tolist()]") == [
        [7, 7],
        [8, 8, 7, 7],
        [0] * 4,
    ]


@on_linux
def test_an_object_that_would_map_a_replaced_file_by_its_name_stops_the_switch(kernel):
    kernel.run("print('old', file=open('rows', 'w'))\ntable = library.Mapped('rows')\nos.remove('rows')")
    kernel.run("print('new', file=open('rows', 'w'))")
    assert "which has been replaced since" in kernel.attempt("%device restart").error


FULL_DISK = """
import resource, signal
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
def room(nbytes): resource.setrlimit(resource.RLIMIT_FSIZE, (nbytes, resource.RLIM_INFINITY))
text = os.urandom(4000).hex()
"""


@on_linux
@pytest.mark.parametrize(
    ("opening", "command"),
    [
        ("log = open('log', 'w')", "restart"),
        ("log = open('log', 'w+')", "save kept"),
        ("log = gzip.open('log', 'wt')", "restart"),
        ("library.hidden = [open('log', 'w')]", "restart"),
    ],
)
def test_a_flush_that_fails_stops_the_move_and_keeps_the_text(kernel, opening, command):
    log = "log" if opening.startswith("log") else "library.hidden[0]"
    # The limit is on a file's size, so the log starts beyond all that a move writes.
    kernel.run(f"{FULL_DISK}\n{opening}\n{log}.flush()\nos.lseek({log}.fileno(), 1 << 30, 0)")
    kernel.run(f"{log}.write(text)\nroom((1 << 30) + 100)")
    error = kernel.attempt(f"%device {command}").error
    kernel.run(f"room(resource.RLIM_INFINITY)\n{log}.close()\nlibrary.hidden = None")
    assert "log cannot be written (File too large)" in error
    with open(kernel.value("os.path.abspath('log')"), "rb") as file:
        head, _ = file.read(4096).rstrip(b"\0"), file.seek(1 << 30)
        rest = file.read()
    written = gzip.decompress(head + rest) if "gzip" in opening else rest
    assert written.decode() == kernel.value("text")


def test_a_file_that_a_librarys_exit_handler_removes_lasts_until_the_kernel_ends(start_kernel, tmp_path):
    install(tmp_path / "packages", {"library.py": LIBRARY})
    kernel = start_kernel("%load_ext devwidget\n%device cpu", env={"PYTHONPATH": tmp_path / "packages"})
    kernel.run(
        "import library\nneeded = library.scratch_file()\nunneeded = str(library.scratch_file())[::-1]"
    )
    assert "Error" not in kernel.run("%device restart").text
    needed, unneeded = kernel.value("[str(needed), unneeded[::-1]]")
    assert (os.path.exists(needed), os.path.exists(unneeded)) == (True, False)
    kernel.run("needed = library.scratch_file()\n%device save\n%device load")
    assert kernel.value("needed.read_text()") == "kept"
    kernel.close()
    until(lambda: not os.path.exists(needed))


SCRATCH = """
import os, pathlib, shutil
class Scratch:
    def __del__(self):
        for path in self.files: os.remove(path)
        for path in self.folders: shutil.rmtree(path)
scratch = Scratch()
scratch.files = files = [os.path.abspath(name) for name in ("untouched.csv", "written.csv")]
scratch.folders = folders = [os.path.abspath(name) for name in ("untouched", "written")]
for path in folders: os.makedirs(f"{path}/deep")
for path in files: pathlib.Path(path).write_text("scratch")
"""


def close_and_wait_for_clean_up(kernel):
    helpers = [process.pid for process in kernel.descendants()]
    kernel.close()
    until(lambda: not any(map(is_running, helpers)))


def test_a_dropped_objects_removal_spares_what_is_written_after_the_switch(worker, tmp_path):
    worker.run(f"{SCRATCH}\n%device restart --drop scratch")
    worker.run(
        "for path in ('written.csv', 'written/deep/best.pt'): pathlib.Path(path).write_text('results')"
    )
    close_and_wait_for_clean_up(worker)
    assert sorted(os.listdir(tmp_path)) == ["written", "written.csv"]
    assert (tmp_path / "written/deep/best.pt").read_text() == "results"


def test_an_exit_handler_that_removes_empty_folders_takes_no_full_one(start_kernel, tmp_path):
    library = "import atexit, os\ndef run_folder(name):\n    os.mkdir(path := os.path.abspath(name))\n"
    install(
        tmp_path / "packages",
        {"library.py": f"{library}    atexit.register(os.rmdir, path)\n    return path"},
    )
    kernel = start_kernel("%load_ext devwidget\n%device cpu", env={"PYTHONPATH": tmp_path / "packages"})
    kernel.run("import library\nruns = [library.run_folder(name) for name in ('empty', 'full')]")
    kernel.run("%device restart\nopen('full/best.pt', 'w').close()")
    close_and_wait_for_clean_up(kernel)
    assert not (tmp_path / "empty").exists()
    assert (tmp_path / "full/best.pt").exists()


@needs("datasets")
def test_a_dataset_mapped_with_caching_off_survives_a_visit_and_parking(worker):
    worker.run("""
import datasets
datasets.disable_caching(); datasets.disable_progress_bars()
datasets.Dataset.from_dict({"a": [1, 2, 3]}).save_to_disk("raw")
ds = datasets.load_from_disk("raw").map(lambda row: {"b": 2 * row["a"]})""")
    assert "Error" not in worker.run("%%device cpu --count 2\nrows = len(ds)").text
    assert "temporary, although it needs them: " in worker.run("%device save").text
    worker.run("%device park")
    assert worker.run("list(ds['b'])").text.endswith("[2, 4, 6]")


def test_a_folder_of_a_context_manager_that_stays_behind_lasts_until_the_kernel_ends(host):
    host.run("""
import contextlib, tempfile
@contextlib.contextmanager
def scratch():
    with tempfile.TemporaryDirectory() as folder: yield folder
stack = contextlib.ExitStack()
folder = stack.enter_context(scratch())
%device cpu""")
    folder = host.value("folder")
    assert os.path.isdir(folder)
    host.close()
    until(lambda: not os.path.exists(folder))


def test_outputs_follow_with_their_identity(kernel):
    kernel.run("table = [1]")
    number = kernel.run("table").reply["execution_count"]
    kernel.run("6 * 7")
    kernel.run("%device restart")
    assert kernel.value(f"[_, __ is table, Out[{number}] is _{number} is table]") == [42, True, True]


def test_an_output_does_not_bring_along_what_was_dropped(kernel):
    kernel.run("table = [1]\n{'of': table}")
    assert "since they hold what was dropped: Out[" in kernel.run("%device restart --drop table").text
    assert "an output that held what was dropped" in kernel.value("repr(_)")


@pytest.fixture(scope="module")
def with_cards(start_shared_kernel, tmp_path_factory):
    pytest.importorskip("torch")
    machine = npu_machine(tmp_path_factory.mktemp("cards")) | {"STAND_IN_NPU_MEMORY": 32 << 20}
    return start_shared_kernel("%load_ext devwidget\nimport torch", env=machine)


def test_an_output_takes_no_memory_on_a_card(with_cards):
    for cell in ("weights = torch.ones(2)", "weights + 1", "%device npu:0", "weights", "weights * 2"):
        with_cards.run(cell)
    assert "since they hold device memory: Out[" in with_cards.run("%device restart").text
    assert untrue(with_cards, "'held device memory' in repr(_)\n__ is weights\n___.is_cpu") == {}


def test_what_does_not_fit_on_a_card_is_offered_a_place_on_the_cpu_first(with_cards):
    with_cards.run("%device cpu\nhuge = torch.zeros(64 << 20, dtype=torch.uint8)")
    keeping, dropping = with_cards.attempt("%device npu:0").error.splitlines()[-2:]
    assert keeping.endswith("%device npu:0 --keep huge") and dropping.endswith("--drop huge")
    with_cards.run(keeping.rpartition("run: ")[2])
    assert with_cards.value("huge.is_cpu")
