"""%device park and %device idle."""

import os
import shutil

import pytest
from kernels import LabComm, is_running, needs, until
from machines import card, machine_for_jax_alone, nvidia_machine

from devwidget.carry.snapshot.spool import Spool
from devwidget.core.platform import files

START = "%load_ext devwidget\n%device cpu"


SLIDER = """
import ipywidgets
seen, slider = [], ipywidgets.IntSlider()
slider.observe(lambda change: seen.append(change.new), 'value')
"""


def test_parking_stops_the_worker_and_says_so(emptied_worker):
    pid, comm = emptied_worker.status()["worker_pid"], LabComm(emptied_worker)
    assert "Parked: the worker on cpu has stopped" in emptied_worker.run("data = [1]\n%device park").text
    assert not is_running(pid)
    assert comm.state(lambda state: state["status"]["parked"])["spec"] == "cpu"


def test_looking_does_not_wake_it(worker):
    worker.run(f"{SLIDER}\ndata = [1]")
    slider = worker.value("slider.model_id")
    worker.run("%device park")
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
    result = worker.run("print('helper' in globals(), len(In))")
    assert (result.stdout, result.reply["execution_count"]) == ("False 10\n", 9)


def test_a_cell_wakes_it_with_one_line_and_finds_its_outputs(emptied_worker):
    number = emptied_worker.run("data = [1]\ndata").reply["execution_count"]
    emptied_worker.run("%device park")
    result = emptied_worker.run(f"print(_ is data is Out[{number}])")
    (line,) = (display["data"]["text/plain"] for display in result.displays)
    assert result.stdout == "True\n"
    assert line.startswith("Woke after ")
    assert "\n" not in line


def test_a_file_that_has_grown_meanwhile_is_written_at_its_end(emptied_worker, tmp_path):
    emptied_worker.run("log = open('log', 'w')\nlog.write('a')\n%device park")
    with open(tmp_path / "log", "a") as log:
        log.write("b")
    emptied_worker.run("log.write('c')\nlog.close()")
    assert (tmp_path / "log").read_text() == "abc"


def test_a_change_of_a_widget_wakes_it(worker):
    worker.run(SLIDER)
    update = {"comm_id": worker.value("slider.model_id"), "data": {"method": "update", "state": {"value": 4}}}
    worker.run("%device park")
    worker.wait_for_idle(worker.send("comm_msg", update))
    assert not worker.status()["parked"]
    assert worker.value("seen") == [4]


def test_the_rest_of_the_parking_cell_wakes_it(emptied_worker):
    assert emptied_worker.run("data = [1]\n%device park\nprint(data)").stdout == "[1]\n"


def test_it_goes_to_the_host_without_waking_and_cannot_park_there(worker):
    worker.run("data = [1]\n%device park")
    assert "Woke" not in worker.run("%device off").text
    assert worker.value("data") == [1]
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
        "stop = threading.Event()\nthreading.Thread(target=stop.wait, name='pump').start()",
        "stop.set()",
    ),
    "the child process sleep": (
        "child = int(subprocess.check_output('sleep 99 >/dev/null & echo $!', shell=True))",
        "os.kill(child, 9)",
    ),
    "cfg['link'] would be left behind (socket)": ("cfg = {'link': socket.socket()}", "del cfg"),
    "lock holds a lock on a file": (
        "lock = open('lock', 'w')\nfcntl.flock(lock, fcntl.LOCK_EX)",
        "lock.close()",
    ),
    "the thread asyncio_0": (
        "asyncio.get_running_loop().run_in_executor(None, os.read, (pipe := os.pipe())[0], 1);",
        "os.close(pipe[1])",
    ),
    "the timer for <lambda>": (
        "timer = asyncio.get_running_loop().call_later(99, lambda: 0)",
        "timer.cancel()\ndel timer",
    ),
    "the exit handler print": ("atexit.register(print);", "atexit.unregister(print)"),
}


@pytest.fixture(scope="module")
def impatient(start_shared_kernel):
    return start_shared_kernel(START, "import asyncio, atexit, fcntl, os, socket, subprocess, threading")


@pytest.mark.parametrize("why", OBSTACLES)
def test_it_does_not_park_unasked_while_that_would_lose_something(impatient, why):
    (make, remove), comm, pid = OBSTACLES[why], LabComm(impatient), impatient.status()["worker_pid"]
    impatient.run(f"%device idle 0.2s\n{make}")
    comm.state(lambda state: why in str(state["status"]["why_not_parked"]))
    assert f"Not parked: {why}" in impatient.run("%device status").text
    assert is_running(pid)
    impatient.run(f"%device idle off\n{remove}")


def test_it_parks_unasked_once_the_obstacle_is_gone_however_often_one_looks(start_kernel):
    kernel = start_kernel(START, "link = __import__('socket').socket()", env={"DEVWIDGET_IDLE": "1h"})
    assert kernel.status()["idle_seconds"] == 3600
    kernel.run("%device idle 0.2s")
    until(lambda: kernel.status()["why_not_parked"])
    kernel.run("link.close()\ndel link")
    until(lambda: kernel.status()["parked"])
    assert "Woke" in kernel.run("%device idle off\n1").text


@needs("jax")
def test_a_card_that_has_been_taken_meanwhile(start_kernel, tmp_path):
    env = machine_for_jax_alone(tmp_path, card(1, mode=3))
    kernel = start_kernel("%load_ext devwidget\n%device cuda", "import jax\nx = jax.numpy.arange(3)", env=env)
    kernel.run("%device park")
    for machine, words in (
        ({"cards": [card(1, mode=3, processes=[[4242, 1]])]}, "process 4242 has it now"),
        ({"cards": [card(1, mode=3)], "broken": True}, "CUDA_ERROR_NO_DEVICE"),
    ):
        nvidia_machine(tmp_path, *machine.pop("cards"), **machine)
        result = kernel.attempt("print('ran')")
        assert result.error.startswith("Cannot wake on cuda")
        assert words in result.error
        assert not result.stdout
        assert "your variables are safe" in result.error
        assert kernel.status()["parked"]
    assert kernel.run("%device cpu\nprint(x, x.device.platform)").stdout == "[0 1 2] cpu\n"
