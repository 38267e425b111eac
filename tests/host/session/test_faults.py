"""Crashes, hangs, interrupts and full disks."""

import os
import signal
import sys

import psutil
import pytest
from kernels import is_running, needs, until
from machines import Faults, card, machine_for_jax_alone, nvidia_machine

CRASHES = {
    "import ctypes\nctypes.string_at(0)": "SIGSEGV",
    "import ctypes\nlibc = ctypes.PyDLL(None)\nlibc.write(2, b'last ' + b'words\\n', 11)\nlibc.abort()": "last words",
    "import os\nos.kill(os.getpid(), 9)": "SIGKILL (often the out-of-memory killer)",
    "import os\nos._exit(5)": "exited with status 5",
}


@pytest.fixture(scope="module")
def crashing(start_shared_kernel):
    return start_shared_kernel("%load_ext devwidget\n%device interpreter --env KEPT=yes")


@pytest.mark.parametrize(("crash", "words"), CRASHES.items(), ids=["segfault", "abort", "kill", "exit"])
def test_a_death_in_a_cell_is_reported_and_the_next_cell_runs_on_the_same_device(crashing, crash, words):
    opened = crashing.run("import ipywidgets\ngone = ipywidgets.Label()").of("comm_open")[-1]["comm_id"]
    dying, queued = crashing.submit(f"import time\ntime.sleep(0.3)\n{crash}"), crashing.submit("pass")
    result = crashing.collect(dying)
    assert words in result.error
    assert "variables are gone" in result.error
    assert crashing.collect(queued).reply["status"] == "aborted"
    crashing.wait_for(lambda sent: sent["msg_type"] == "comm_close" and sent["content"]["comm_id"] == opened)
    following = until(lambda: (attempt := crashing.attempt("import os")).ok and attempt)
    assert following.reply["execution_count"] == result.reply["execution_count"] + 1
    assert crashing.value("['gone' in globals(), os.environ['KEPT']]") == [False, "yes"]
    assert crashing.status()["device"] == "interpreter"


def test_a_death_while_idle_is_reported_at_once_and_in_the_next_cell(worker):
    os.kill(worker.status()["worker_pid"], signal.SIGKILL)
    worker.wait_for_text("variables are gone")
    assert worker.ask("complete_request", {"code": "zi", "cursor_pos": 2})["matches"] == ["zip"]
    assert "variables are gone" in worker.run("1").text


def test_a_secret_in_a_dying_workers_output_is_not_repeated(start_frameworkless):
    kernel = start_frameworkless("%load_ext devwidget\n%device cpu", env={"API_TOKEN": "hunter2222"})
    error = kernel.attempt("import os\nos.write(2, os.environ['API_TOKEN'].encode())\nos._exit(1)").error
    assert "<API_TOKEN>" in error
    assert "hunter2222" not in error


@pytest.fixture(scope="module")
def faulty(start_shared_kernel, tmp_path_factory):
    faults = Faults(tmp_path_factory.mktemp("faults"))
    env = {**faults.env, "DEVWIDGET_SPARE": "off"}  # a fork has neither a start nor imports to fail in
    return start_shared_kernel("%load_ext devwidget\n%device cpu", env=env), faults


@pytest.mark.parametrize(
    ("step", "how"),
    [
        *[(step, "kill") for step in ("start", "probe", "import", "load")],
        *[(step, "interrupt") for step in ("start", "probe", "import", "save", "load")],
        *[(step, "hang") for step in ("start", "probe", "import")],
    ],
)
def test_a_failed_step_leaves_the_notebook_whole(faulty, step, how):
    kernel, faults = faulty
    kernel.run(f"{faults.SETUP}\ndata = [1, 2]\nalias = data")
    pid, before = kernel.status()["worker_pid"], len(kernel.descendants())
    faults.arm(step, how)
    options = f"--env UNCHECKED={os.urandom(4).hex()}" * (step == "probe") + " --env DEVWIDGET_TIMEOUT=8" * (
        how == "hang"
    )
    request = kernel.submit(f"%device restart {options}", stop_on_error=False)
    until(faults.reached)
    if how == "interrupt":
        kernel.manager.interrupt_kernel()
    error = kernel.collect(request).error
    assert {"kill": "SIGKILL", "interrupt": "interrupted", "hang": "DEVWIDGET_TIMEOUT"}[how] in error
    assert "Still on cpu" in error
    assert kernel.status()["worker_pid"] == pid
    assert kernel.value("alias is data and data") == [1, 2]
    until(lambda: len(kernel.descendants()) <= before)


def test_the_old_worker_dying_before_the_snapshot_is_said_plainly(faulty):
    kernel, faults = faulty
    kernel.run(faults.SETUP)
    faults.arm("save", "kill")
    assert "variables are gone" in kernel.attempt("%device restart").error
    assert kernel.status()["device"] == "cpu"


def test_the_old_worker_dying_after_the_snapshot_loses_nothing(faulty):
    kernel, faults = faulty
    kernel.run(f"{faults.SETUP}\ndata = [3]")
    old = kernel.status()["worker_pid"]
    faults.arm("load", "hang")
    request = kernel.submit("%device restart", stop_on_error=False)
    until(faults.reached)
    os.kill(old, signal.SIGKILL)
    until(lambda: not psutil.pid_exists(old))
    kernel.manager.interrupt_kernel()
    assert "Back on cpu, in a new worker" in kernel.collect(request).error
    assert kernel.value("data") == [3]


def test_a_worker_that_cannot_start_is_tried_once(faulty):
    kernel, faults = faulty
    kernel.attempt("import os\nos._exit(1)")
    faults.arm("start", "kill")
    assert "Cells now run in the host kernel" in kernel.attempt("pass").error
    assert kernel.status()["device"] is None
    kernel.run("%device cpu")


def test_a_full_spool_refuses_the_switch(worker, tmp_path):
    worker.run(f"import resource\ndata = bytes(2_000_000)\n%env DEVWIDGET_SPOOL={tmp_path}")
    worker.run("resource.setrlimit(resource.RLIMIT_FSIZE, (1_500_000, resource.RLIM_INFINITY))")
    assert "cannot be written" in worker.attempt("%device restart").error
    assert list(tmp_path.iterdir()) == []
    assert worker.value("len(data)") == 2_000_000


def test_short_memory_refuses_the_switch(emptied_worker):
    emptied_worker.run(f"import numpy\nhuge = numpy.empty({psutil.virtual_memory().total - 2**20}, 'u1')")
    assert "a second copy of the variables needs" in emptied_worker.attempt("%device restart").error
    assert emptied_worker.value("len(huge) > 0")


@needs("jax")
def test_a_setting_that_aborts_the_runtime_is_named(emptied_worker):
    error = emptied_worker.attempt("%device cpu --env XLA_FLAGS=--xla_no_such_flag").error
    assert "Unknown flag" in error
    assert "--xla_no_such_flag" in error
    assert emptied_worker.value("__import__('os').environ.get('XLA_FLAGS')") is None


@pytest.fixture
def on_an_exclusive_card(start_kernel, tmp_path):
    machine = machine_for_jax_alone(tmp_path, card(1, mode=3))
    return start_kernel(
        "%load_ext devwidget\n%device cuda", "import jax\nx = jax.numpy.arange(3)", env=machine
    )


@needs("jax")
def test_an_exclusive_card_is_released_first_and_taken_again_after_a_failure(on_an_exclusive_card):
    kernel = on_an_exclusive_card
    steps = [
        update["data"]["text/plain"] for update in kernel.run("%device restart").of("update_display_data")
    ]
    assert any("stopping the old worker" in step for step in steps)
    assert "Back on cuda, in a new worker" in kernel.attempt("%device cuda --env STAND_IN_BROKEN=1").error
    assert "Back on cuda" in kernel.attempt("%device cuda --fresh --env STAND_IN_BROKEN=1").error
    assert kernel.value("x.tolist()") == [0, 1, 2]
    assert kernel.status()["frameworks"]["jax"]["devices"] == ["cuda:0"]


@needs("jax")
def test_the_snapshot_is_kept_if_an_exclusive_card_cannot_be_taken_again(on_an_exclusive_card, tmp_path):
    kernel = on_an_exclusive_card
    nvidia_machine(tmp_path, card(1, mode=3), broken=True)
    assert "safe in a snapshot" in kernel.attempt("%device restart").error
    assert kernel.status()["device"] is None
    kernel.run("%device cpu")
    assert kernel.value("x.tolist()") == [0, 1, 2]


@needs("jax")
def test_a_card_without_room_for_two_copies_is_released_first(start_kernel, tmp_path):
    kernel = start_kernel(
        "%load_ext devwidget\n%device cuda",
        "import jax\nx = jax.numpy.arange(3)",
        env=machine_for_jax_alone(tmp_path, card(1, free=4)),
    )
    assert "stopping the old worker" in str(kernel.run("%device restart").messages)


@needs("torch_xla")
def test_a_runtime_that_failed_to_start_shows_as_failed(worker):
    worker.run("import torch, torch_xla\nsafe = torch.ones(2)\n%env PJRT_DEVICE=CUDA")
    worker.attempt("torch.ones(1, device='xla')")
    assert worker.status()["frameworks"]["torch_xla"]["state"] == "failed"
    worker.run("%device restart")
    assert worker.value("safe.to('xla').sum().item()") == 2


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_nothing_outlives_a_killed_host(start_kernel, tmp_path):
    kernel = start_kernel("%load_ext devwidget\n%device cpu", env={"DEVWIDGET_SPARE": "on"})
    until(lambda: kernel.status()["spare"]["state"] == "ready", pause=1.5)
    folder = kernel.value("__import__('os').path.dirname(__import__('ipykernel').get_connection_file())")
    # A call through PyDLL keeps the GIL, so only the child can say that it has begun.
    kernel.submit("import ctypes\nctypes.PyDLL(None).system(b': > holding; exec sleep 600')")
    until((tmp_path / "holding").exists)
    family = kernel.descendants()
    assert len(family) == 5  # the reaper, the template, the worker, its keeper and its child
    os.kill(kernel.pid, signal.SIGKILL)
    until(lambda: not any(is_running(process.pid) for process in family) and not os.path.exists(folder))


def test_a_worker_listens_on_no_port_and_its_files_are_private(shared_worker):
    pid = shared_worker.status()["worker_pid"]
    assert [connection for connection in psutil.net_connections("inet") if connection.pid == pid] == []
    connection = shared_worker.value("__import__('ipykernel').get_connection_file()")
    assert [os.stat(path).st_mode & 0o077 for path in (connection, os.path.dirname(connection))] == [0, 0]
    assert shared_worker.value("len(get_ipython().kernel.session.key)") >= 32


def test_a_huge_display_passes_through_and_is_let_go(worker):
    host = psutil.Process(worker.pid)
    before = host.memory_info().rss
    result = worker.run("display({'text/plain': 'x' * 200_000_000}, raw=True)\nprint('after')")
    assert [message["msg_type"] for message in result.messages[2:4]] == ["display_data", "stream"]
    assert len(result.displays[0]["data"]["text/plain"]) == 200_000_000
    until(lambda: host.memory_info().rss < before + 50_000_000)


@pytest.mark.parametrize("count", [3, pytest.param(10, marks=pytest.mark.exhaustive)])
def test_several_notebooks_switch_at_once(start_kernel, count):
    kernels = [start_kernel("%load_ext devwidget") for _ in range(count)]
    requests = [
        kernel.submit(f"mine = {number}\n%device cpu\nprint(mine)") for number, kernel in enumerate(kernels)
    ]
    assert [
        int(kernel.collect(request).stdout) for kernel, request in zip(kernels, requests, strict=True)
    ] == list(range(count))


def test_after_a_death_a_cell_can_leave_without_reviving_the_worker(worker):
    worker.attempt("import os\nos._exit(1)")
    result = worker.run("%device off\nimport os\nprint(os.getpid())")
    assert "Now on cpu" not in result.text
    assert int(result.stdout) == worker.pid
