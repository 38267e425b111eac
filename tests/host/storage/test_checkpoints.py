"""Autosave, and recovery."""

import os
import re
import signal
from pathlib import Path
from types import SimpleNamespace

import pytest
from kernels import UNSAVEABLE, LabComm, checkpointed, needs, until, untrue

from devwidget.host.storage.checkpoints import LONG_CELL_SECONDS, WITHOUT_LIMIT, Checkpoints

START = "%load_ext devwidget\n%device cpu\n%device autosave on"
IN_WORKER_AND_HOST = pytest.mark.parametrize(
    "start", [START, START.replace("%device cpu", "")], ids=["worker", "host"]
)
CRASH = "__import__('os').kill(__import__('os').getpid(), 9)"
SLOW = """
import os, time
class Slow:
    def __reduce__(self):
        while os.path.exists("slow"):
            open("saving", "w").close()
            time.sleep(0.01)
        return Slow, ()
slow, n = Slow(), 1
open("slow", "w").close()
"""


def test_without_autosave_a_crash_mentions_it_and_a_lost_name_says_why(worker):
    worker.run("model, deleted = 1, 2")
    worker.run("del deleted")
    assert worker.attempt(f"late = 1\n{CRASH}").error.endswith("run: %device autosave on")
    for name in ("model", "late"):
        assert "it was lost when the worker was killed by SIGKILL" in worker.attempt(name).error
    assert worker.attempt("deleted").error == "name 'deleted' is not defined"
    assert "has no checkpoint" in worker.attempt("%device recover").error
    status = worker.status()
    assert (status["checkpoint"], status["why_no_checkpoint"], status["parked"]) == (
        None,
        "autosave is off",
        False,
    )


@pytest.fixture
def autosaved(start_frameworkless):
    """A kernel with a checkpoint from after its second cell."""
    kernel = start_frameworkless(START, f"n, cfg = [1], {{'rate': 2, 'it': {UNSAVEABLE}}}")
    checkpointed(kernel)
    return kernel


def test_the_status_tells_what_the_last_checkpoint_has(autosaved):
    last = autosaved.status()["checkpoint"]
    assert (last["cell"], last["without"]) == (2, ["cfg['it']"])
    assert last["size"] > 0
    assert "after cell 2" in autosaved.run("%device status").text


def test_a_crash_offers_the_checkpoint_in_its_error_in_the_toolbar_and_for_a_lost_name(autosaved):
    comm = LabComm(autosaved)
    error = autosaved.attempt(f"n.append(2)\n{CRASH}").error
    assert "from after cell 2" in error
    assert error.endswith("Cell 3 ran after it. To bring them back, run: %device recover")
    assert comm.state(lambda state: state["recovery"])["recovery"] in error
    assert "%device recover brings it back" in autosaved.attempt("n").error


def test_recovery_brings_back_what_a_crash_took_and_keeps_what_came_since(autosaved):
    autosaved.attempt(f"n.append(2)\n{CRASH}")
    autosaved.run("new = 5")
    checkpointed(autosaved)  # of the new worker, which must not take the place of the one that matters
    text = autosaved.run("%device recover").text
    assert autosaved.value("[n, new, cfg['rate']]") == [[1], 5, 2]
    assert "Left behind: cfg['it']" in text
    assert "The checkpoint from before this stays in" in text
    assert LabComm(autosaved).state()["recovery"] is None


def test_the_next_kernel_offers_the_checkpoint_of_a_killed_one(autosaved, start_frameworkless):
    autosaved.submit(f"import os\nos.kill({autosaved.pid}, 9)")
    until(lambda: not autosaved.manager.is_alive())
    kernel = start_frameworkless()
    assert "Cell 3 ran after it" in kernel.run("%load_ext devwidget").text
    assert kernel.value("'n' in globals()") is False
    assert kernel.run("%device saves").text.count("earlier checkpoint  ") == 1


def test_the_toolbar_recovers_an_earlier_kernel_with_its_device_and_autosave(autosaved, start_frameworkless):
    autosaved.close()
    kernel = start_frameworkless("%load_ext devwidget")
    LabComm(kernel).send(action="recover")
    told = kernel.run("n")
    assert "Recovered 2 variables" in told.text
    assert told.of("display_data")[-1]["data"]["text/html"].count("Recovered") == 1
    assert kernel.value("n") == [1]
    assert kernel.status()["device"] == "cpu"
    assert "run: %device recover" in kernel.attempt(CRASH).error


@IN_WORKER_AND_HOST
def test_a_checkpoint_gives_way_to_a_cell(start_kernel, tmp_path, start):
    settings = "[gc.isenabled(), sys.getrecursionlimit(), sys.getswitchinterval()]"
    kernel = start_kernel(start, f"import gc, sys\nbefore = {settings}\n{SLOW}")
    until((tmp_path / "saving").exists)
    assert kernel.run(f"n = 2\nprint(before == {settings})").stdout == "True\n"  # it would wait for ever
    assert kernel.status()["checkpoint"] is None
    (tmp_path / "slow").unlink()
    assert checkpointed(kernel)["cell"] == 3
    assert not list(Path(os.environ["JUPYTER_DATA_DIR"]).glob(f"devwidget/{tmp_path.name}*/**/*.partial"))
    kernel.run("n = 3\n%device recover")
    assert kernel.value("n") == 2


def run_all(kernel, *cells):
    requests = [kernel.submit(cell) for cell in cells]
    return [kernel.collect(request) for request in requests]


NO_TIME_LIMIT = "import devwidget.host.storage.checkpoints as _policy\n_policy._SHORTEST_TURN_SECONDS = 600"


@IN_WORKER_AND_HOST
def test_a_checkpoint_is_written_between_queued_cells(start_kernel, tmp_path, start):
    kernel = start_kernel(NO_TIME_LIMIT, start)
    kernel.submit("import os, time\nwhile not os.path.exists('go'): time.sleep(0.01)")
    kernel.submit("work = 1")
    recovering = kernel.submit("work = 2\n%device recover\nprint(work)")
    (tmp_path / "go").touch()
    assert kernel.collect(recovering).stdout == "1\n"


@IN_WORKER_AND_HOST
def test_a_slow_checkpoint_between_cells_is_given_up(start_kernel, start):
    results = run_all(start_kernel(start), f"{SLOW}\ntime.sleep(0.5)", "print('next')")
    assert results[1].stdout == "next\n"  # it would wait for ever


@IN_WORKER_AND_HOST
def test_an_interrupt_stops_a_long_cells_checkpoint_and_the_queued_cells(start_kernel, tmp_path, start):
    kernel = start_kernel(f"{NO_TIME_LIMIT}\n_policy.LONG_CELL_SECONDS = 0", start)
    first, second = kernel.submit(SLOW), kernel.submit("n = 2")
    until((tmp_path / "saving").exists)
    kernel.manager.interrupt_kernel()
    assert "checkpoint after it was interrupted" in kernel.collect(first).error
    assert kernel.collect(second).reply["status"] == "aborted"
    (tmp_path / "slow").unlink()
    kernel.ask("kernel_info_request", {})
    assert kernel.value("n") == 1


@pytest.mark.parametrize(
    ("cells", "is_queued", "turn"),
    [([1], False, None), ([1], True, 2), ([9, 18], False, 3), ([LONG_CELL_SECONDS], False, WITHOUT_LIMIT)],
    ids=["alone", "queued", "sent one by one", "long"],
)
def test_a_checkpoint_may_hold_up_the_next_cell_by_the_work_at_stake(monkeypatch, cells, is_queued, turn):
    clock = [1000]
    monkeypatch.setattr(
        "devwidget.host.storage.checkpoints.time", SimpleNamespace(monotonic=lambda: clock[0])
    )
    checkpoints = Checkpoints(lambda: None)
    checkpoints.turn(on=True)
    for seconds in cells:
        checkpoints.note_cell_start(is_work=True)
        clock[0] += seconds
        given = checkpoints.turn_after_cell(lambda: is_queued)
        checkpoints.note_idle()
    assert given == turn


def test_a_newer_checkpoint_does_not_hide_one_that_was_never_recovered(start_kernel):
    kernel = start_kernel(START, "weights = list(range(1000))")
    checkpointed(kernel)
    kernel.attempt(CRASH)
    kernel.run("scratch = 1")
    checkpointed(kernel)
    both = r"(?s)1 variable \(.*: scratch\).*%device recover\nAn older one, never recovered, .*: weights\).* run: (.*)"
    assert re.search(both, kernel.attempt(CRASH).error)
    kernel.close()

    kernel = start_kernel()
    command = re.search(both, kernel.run("%load_ext devwidget").text)[1]
    assert command in kernel.run("%device recover").text
    assert kernel.run(f"{command}\nprint(len(weights))").stdout == "1000\n"
    assert "never recovered" not in kernel.attempt(CRASH).error


def test_imports_alone_and_a_reset_do_not_take_a_checkpoints_place(start_kernel):
    kernel = start_kernel(START, "work = 1")
    checkpointed(kernel)
    comm = LabComm(kernel)
    kernel.run("%reset -f\nimport os")
    comm.state(lambda state: state["status"]["why_no_checkpoint"] == "the notebook has no data")
    kernel.run("other = 2")
    checkpointed(kernel)
    path = re.search(r"earlier checkpoint  .* (/\S+)", kernel.run("%device saves").text)[1]
    assert kernel.run(f"%device load {path}\nprint(work, other)").stdout == "1 2\n"


def test_a_threads_output_still_reaches_its_cell_and_a_failure_is_told(start_kernel, tmp_path):
    kernel = start_kernel(START)
    cell = kernel.submit(
        "import _thread, os, time\nn = 1\ndef speak():\n    while not os.path.exists('go'): time.sleep(0.02)\n"
        "    print('from the ' + 'thread', flush=True)\n_thread.start_new_thread(speak, ())"
    )
    LabComm(kernel).state(lambda state: state["status"]["checkpoint"])
    (tmp_path / "go").touch()
    assert kernel.wait_for_text("from the thread")["parent_header"]["msg_id"] == cell
    kernel.run("%env DEVWIDGET_SAVES=go/below")
    LabComm(kernel).state(lambda state: "cannot be written" in str(state["status"]["why_no_checkpoint"]))
    assert "Autosave could not write a checkpoint" in kernel.run("1").text
    assert "Autosave" not in kernel.run("2").text
    assert "No newer checkpoint" in kernel.run("%device status").text


def test_two_kernels_of_one_notebook_keep_their_own(start_kernel):
    kernels = {
        name: start_kernel(START, f"name = {name!r}", env={"JPY_SESSION_NAME": "a.ipynb"}) for name in "ab"
    }
    for kernel in kernels.values():
        checkpointed(kernel)
    assert "checkpoint of a running kernel" in kernels["a"].run("%device saves").text
    for name, kernel in kernels.items():
        os.kill(kernel.status()["worker_pid"], signal.SIGKILL)
        kernel.wait_for_text("variables are gone")
        assert kernel.run("%device recover")
        assert kernel.value("name") == name
    other = start_kernel("%load_ext devwidget", env={"JPY_SESSION_NAME": "b.ipynb"})
    assert "Nothing is stored" in other.run("%device saves").text


@needs("torch")
def test_a_failed_runtime_offers_the_checkpoint(start_kernel):
    kernel = start_kernel(START, "import torch\nx = torch.ones(2)")
    checkpointed(kernel)
    result = kernel.attempt("x += 1\nraise RuntimeError('CUDA error: device-side assert triggered')")
    assert "Cell 3 ran after it. To bring them back, run: %device recover" in result.text
    kernel.run("%device recover")
    assert untrue(kernel, "x.tolist() == [1, 1]") == {}
