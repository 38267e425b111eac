"""%device park and %device idle."""

import os
import shutil

import pytest
from kernels import LabComm, is_running, needs, until, untrue
from machines import card, nvidia_machine

from devwidget.carry.snapshot.spool import Spool
from devwidget.core.platform import files

START = "%load_ext devwidget\n%device cpu"


def test_only_a_cell_wakes_it_and_everything_comes_back(worker):
    worker.run(
        "import ipywidgets; data, log, seen = [1], open('log', 'w'), []; log.write('a')\nslider = ipywidgets.IntSlider()"
    )
    worker.run("slider.observe(lambda change: seen.append(change.new), 'value'); data")
    pid, slider, comm = worker.status()["worker_pid"], worker.value("slider.model_id"), LabComm(worker)
    assert "Parked: the worker on cpu has stopped" in worker.run("%device park").text
    assert not is_running(pid) and comm.state(lambda state: state["status"]["parked"])["spec"] == "cpu"
    for line in (
        "%device",
        "# a look\n%device status",
        "%device saves",
        "%device park",
        "%device xla --dry-run",
    ):
        worker.attempt(line)
    assert worker.ask("complete_request", {"code": "dat", "cursor_pos": 3})["matches"][:1] == ["data"]
    assert "without its variables" in worker.run("helper = 1", store_history=False).text
    worker.run("1", silent=True)
    worker.send("comm_msg", {"comm_id": slider, "data": {"method": "request_state"}})
    status = worker.status()
    assert (status["parked"], status["device"], status["worker_pid"]) == (True, "cpu", None)
    with open(worker.value("__import__('os').getcwd()") + "/log", "a") as log:
        log.write("b")
    result = worker.run("log.write('c'); log.close(); print(_ is data is Out[3], len(In))")
    assert result.stdout == "True 11\n" and result.reply["execution_count"] == 10
    (line,) = (one["data"]["text/plain"] for one in result.displays)
    assert line.startswith("Woke after ") and "\n" not in line
    assert untrue(worker, "open('log').read() == 'abc' and 'helper' not in globals()") == {}

    worker.run("%device park")
    worker.wait_for_idle(
        worker.send("comm_msg", {"comm_id": slider, "data": {"method": "update", "state": {"value": 4}}})
    )
    assert worker.value("seen") == [4] and not worker.status()["parked"]
    assert worker.run("%device park\nprint(data)").stdout == "[1]\n"
    worker.run("%device park")
    assert "Woke" not in worker.run("%device off").text and worker.value("data") == [1]
    assert "cells run in the host kernel" in worker.attempt("%device park").error


def test_it_outlasts_a_cleaner_and_removes_its_temporary_files_at_the_end(start_kernel, tmp_path):
    spool, work = tmp_path / "spool", tmp_path / "work"
    spool.mkdir()
    work.mkdir()
    kernel = start_kernel(
        START,
        "import tempfile\nfolder, file = tempfile.TemporaryDirectory(dir='.'), tempfile.NamedTemporaryFile(dir='.')",
        "kept = tempfile.NamedTemporaryFile(dir='.', delete=False)\n%device park",
        cwd=work,
        env={"DEVWIDGET_SPOOL": spool},
    )
    (snapshots_folder,) = spool.iterdir()
    shutil.rmtree(snapshots_folder)
    kept = kernel.run("print(kept.name)\n%device park").stdout.strip()
    assert len(os.listdir(work)) == 3
    kernel.close()
    assert os.listdir(work) == [os.path.basename(kept)]


def test_a_deleted_snapshot_is_written_again_where_no_path_leads_to_an_open_file(tmp_path, monkeypatch):
    spool = Spool({"DEVWIDGET_SPOOL": str(tmp_path)})
    spool.append(memoryview(b"variables"))
    os.unlink(spool.path)
    monkeypatch.setattr(files, "PROC", tmp_path / "missing")
    with open(spool.path_for_loading(), "rb") as file:
        assert file.read() == b"variables"
    spool.close()
    assert os.listdir(tmp_path) == []


OBSTACLES = {
    "the thread pump": (
        "stop = threading.Event(); threading.Thread(target=stop.wait, name='pump').start()",
        "stop.set()",
    ),
    "the child process sleep": (
        "child = int(subprocess.check_output('sleep 99 >/dev/null & echo $!', shell=True))",
        "os.kill(child, 9)",
    ),
    "cfg['link'] would be left behind (socket)": ("cfg = {'link': socket.socket()}", "del cfg"),
    "lock holds a lock on a file": (
        "lock = open('lock', 'w'); fcntl.flock(lock, fcntl.LOCK_EX)",
        "lock.close()",
    ),
    "the thread asyncio_0": (
        "asyncio.get_running_loop().run_in_executor(None, os.read, (pipe := os.pipe())[0], 1);",
        "os.close(pipe[1])",
    ),
    "the timer for <lambda>": (
        "timer = asyncio.get_running_loop().call_later(99, lambda: 0)",
        "timer.cancel(); del timer",
    ),
    "the exit handler print": ("atexit.register(print);", "atexit.unregister(print)"),
}


def test_it_parks_unasked_only_if_nothing_is_lost(start_kernel):
    kernel = start_kernel(
        START,
        "import asyncio, atexit, fcntl, os, socket, subprocess, threading",
        env={"DEVWIDGET_IDLE": "1h"},
    )
    assert kernel.status()["idle_seconds"] == 3600
    comm, pid, undo = LabComm(kernel), kernel.status()["worker_pid"], "%device idle 0.2s"
    for why, (make, remove) in OBSTACLES.items():
        kernel.run(f"{undo}\n{make}")
        comm.state(lambda state, why=why: why in str(state["status"]["why_not_parked"]))
        assert f"Not parked: {why}" in kernel.run("%device status").text
        undo = remove
    assert is_running(pid)
    kernel.run(undo)
    until(lambda: kernel.status()["parked"])  # so looking does not put it off
    assert "Woke" in kernel.run("%device idle off\nlock").text


@needs("jax")
@pytest.mark.slow
def test_a_card_that_has_been_taken_meanwhile(start_kernel, tmp_path):
    env = nvidia_machine(tmp_path, card(1, mode=3))
    kernel = start_kernel("%load_ext devwidget\n%device cuda", "import jax; x = jax.numpy.arange(3)", env=env)
    kernel.run("%device park")
    for machine, words in (
        ({"cards": [card(1, mode=3, processes=[[4242, 1]])]}, "process 4242 has it now"),
        ({"cards": [card(1, mode=3)], "broken": True}, "CUDA_ERROR_NO_DEVICE"),
    ):
        nvidia_machine(tmp_path, *machine.pop("cards"), **machine)
        result = kernel.attempt("print('ran')")
        assert result.error.startswith("Cannot wake on cuda") and words in result.error and not result.stdout
        assert "your variables are safe" in result.error and kernel.status()["parked"]
    assert kernel.run("%device cpu\nprint(x, x.device.platform)").stdout == "[0 1 2] cpu\n"
