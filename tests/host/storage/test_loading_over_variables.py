"""What a load does to the variables, widgets and temporary files that are there already."""

import os

import pytest
from kernels import needs, until, untrue

START = "%load_ext devwidget\n%device cpu"


@pytest.fixture
def kernel(shared_worker):
    shared_worker.run("%device restart --fresh")
    return shared_worker


def refused_names(error):
    return set(error.rpartition("--drop ")[2].split(","))


@needs("torch")
def test_an_optimizer_made_after_the_save_stops_the_load(start_kernel):
    kernel = start_kernel(
        "%load_ext devwidget",
        "import torch\nmodel, device = torch.nn.Linear(1, 1), torch.device('cpu')\n%device save start",
        "opt, weights = torch.optim.SGD(model.parameters(), 0.1), model.state_dict()",
        "other, settings = torch.nn.Linear(1, 1), {'device': device, 'dtype': model.weight.dtype}",
    )
    error = kernel.attempt("%device load start").error
    assert "opt: it holds a part of model" in error
    assert refused_names(error) == {"opt", "weights"}
    kernel.run("old = model.bias.item()\nmodel(torch.ones(1)).sum().backward()\nopt.step()")
    assert kernel.value("model.bias.item() != old")
    assert "Kept as they were: other, settings, old." in kernel.run(error.rpartition("run: ")[2]).text


SAVED = """
import dataclasses, enum, functools, pathlib, re, sys
import numpy as np, pandas as pd, matplotlib.figure
@dataclasses.dataclass(frozen=True)
class Config:
    rate: float
class Mode(enum.Enum):
    FAST = 1
class Log:
    def add(self): pass
config, mode, log, folder, pattern = Config(1), Mode.FAST, Log(), pathlib.Path("a"), re.compile("a")
table, nested, frame, out = np.zeros((2, 2)), {"rows": [1]}, pd.DataFrame({"a": [1, 2]}), sys.stdout
figure = matplotlib.figure.Figure()
figure.subplots()
%device save shared
"""
MADE_SINCE = """
alias, row, inner, method, bound = nested, table[0], [nested["rows"]], log.add, functools.partial(len, table)
closure = (lambda held: lambda: held)(log)
class Registry:
    entries = nested
values, copied, head, another = [config, mode, folder, pattern, out], table.copy(), frame.head(1), Log()
unrelated = matplotlib.figure.Figure().subplots()
def by_name(): return table
"""


@needs("pandas", "matplotlib")
def test_exactly_the_variables_that_share_changeable_state_stop_the_load(kernel):
    kernel.run(SAVED)
    kernel.run(MADE_SINCE)
    error = kernel.attempt("%device load shared").error
    assert refused_names(error) == {"alias", "row", "inner", "method", "bound", "closure", "Registry"}
    kernel.run(error.rpartition("run: ")[2])
    assert untrue(kernel, "by_name() is table\nisinstance(another, Log)\nvalues[1] is Mode.FAST") == {}


def test_a_parked_notebook_is_checked_too_and_can_keep_the_old_copy(kernel):
    kernel.run("rows = [1]\n%device save parked\nrows.append(2)\nbest = rows\n%device park")
    error = kernel.attempt("%device load parked").error
    assert "first run: del rows" in error
    kernel.run("del rows\n%device load parked")
    assert kernel.value("[rows, best]") == [[1], [1, 2]]


WIDGETS = """
import ipywidgets
rows, rate = [], ipywidgets.IntSlider(description="rate")
%device save widgets
ipywidgets.Button(description="add").on_click(rows.append)
ipywidgets.Button(description="by name").on_click(lambda button: rows.append(1))
"""


def test_widgets_that_would_drive_old_copies_are_disabled_and_named(kernel):
    kernel.run(WIDGETS)
    on_screen = kernel.value("rate.model_id")
    result = kernel.run("%device load widgets")
    assert "from before: the IntSlider 'rate', the Button 'add'. Display" in result.text
    disabled = [
        sent["comm_id"] for sent in result.of("comm_msg") if sent["data"].get("state") == {"disabled": True}
    ]
    assert len(disabled) == 2
    assert on_screen in disabled
    assert not kernel.value("rate.disabled")


@needs("numpy")
def test_a_mapped_file_that_was_written_after_the_save_is_named(kernel):
    kernel.run(
        "import numpy as np\nwritten, same = (np.memmap(name, 'u1', 'w+', shape=4) for name in ('w.bin', 's.bin'))"
    )
    kernel.run("%device save maps\nwritten[0] = 7")
    text = kernel.run("%device load maps").text
    assert "has the new values" in text
    assert "w.bin" in text
    assert "s.bin" not in text


def test_environment_variables_in_a_path_are_filled_in(kernel, tmp_path):
    kernel.run(
        f"%env JUPYTER_DISK={tmp_path}\nn = 1\n%device save $JUPYTER_DISK/run\nn = 2\n%device load $JUPYTER_DISK/run"
    )
    assert (tmp_path / "run").is_file()
    assert kernel.value("n") == 1


TEMPORARY = """
import atexit, os, tempfile, weakref
class Scratch:
    def __del__(self): os.rmdir("by-del")
for name in ("by-del", "by-finalizer", "by-handler"):
    os.mkdir(name)
folder, file, scratch = tempfile.TemporaryDirectory(dir="."), tempfile.NamedTemporaryFile(dir="."), Scratch()
weakref.finalize(scratch, os.rmdir, "by-finalizer")
atexit.register(os.rmdir, "by-handler")
%device save temporary
"""


def test_only_one_kernel_cleans_up_after_a_saves_objects(start_kernel, tmp_path):
    saver = start_kernel(START, TEMPORARY)
    made = set(os.listdir(tmp_path))

    def load_and_end():
        guest = start_kernel("%load_ext devwidget")
        assert "stay with another kernel" in guest.run("%device load temporary").text
        guest.run("%device restart")
        guest.close()
        assert set(os.listdir(tmp_path)) == made

    load_and_end()
    saver.attempt("os.kill(os.getpid(), 9)")
    saver.close()
    heir = start_kernel("%load_ext devwidget\n%device load temporary")
    load_and_end()
    heir.run("del scratch")
    heir.close()
    assert os.listdir(tmp_path) == ["temporary"]


def test_a_load_keeps_the_temporary_folders_of_modules_and_classes(host, tmp_path):
    (tmp_path / "work.py").write_text("import tempfile\nscratch = tempfile.TemporaryDirectory()")
    host.run("import gc, os, tempfile, work\nclass Run: scratch = tempfile.TemporaryDirectory()\nrows = [1]")
    host.run("%device save start\n%device load start\ngc.collect()")
    folders = host.value("[work.scratch.name, Run.scratch.name]")
    assert all(map(os.path.isdir, folders))
    host.close()
    until(lambda: not any(map(os.path.exists, folders)))


def test_a_modules_global_that_holds_a_part_of_a_replaced_variable_stops_the_load(host, tmp_path):
    (tmp_path / "engine.py").write_text("def watch(rows):\n    global watched\n    watched = [rows]")
    host.run("import engine\nrows = [1]\n%device save start\nengine.watch(rows)")
    error = host.attempt("%device load start").error
    assert "engine.watched: it holds a part of rows" in error
    assert "engine.watched (--drop)" in host.run(error.rpartition("run: ")[2]).text
