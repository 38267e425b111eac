"""Kernels that share no file with the host: chunks, queues and calls. These need no second host."""

import json
import re
import signal
import sys
from pathlib import Path

import psutil
import pytest
from kernels import checkpointed, is_running, needs, until
from kernelspecs import PACKAGE_ROOT, WRAPPED, install, kernels_below, steps

import devwidget

DATA = "import os, zlib\ndata = os.urandom(40 << 20)"
SCHEDULER = """
import asyncio, os, pathlib
from jupyter_client.provisioning import LocalProvisioner

JOB, TURN = (pathlib.Path(__file__).with_name(name) for name in ("job", "turn"))

class Scheduler(LocalProvisioner):
    @property
    def has_process(self):
        return JOB.exists() or super().has_process

    async def launch_kernel(self, cmd, **options):
        JOB.touch()
        while not TURN.exists():
            await asyncio.sleep(0.05)
            if not JOB.exists():
                raise RuntimeError("the job was cancelled")
        return await super().launch_kernel(cmd, **options)

    async def kill(self, restart=False):
        JOB.unlink(missing_ok=True)
        await super().kill(restart)

class Deaf(Scheduler):
    async def kill(self, restart=False):
        pass
"""


@pytest.fixture
def kernel(start_kernel, no_template, tmp_path):
    install(tmp_path, "distant", WRAPPED)
    entry = tmp_path / "scheduler-1.dist-info"
    entry.mkdir()
    (entry / "METADATA").write_text("Name: scheduler\n")
    (entry / "entry_points.txt").write_text(
        "[jupyter_client.kernel_provisioners]\nqueue = scheduler:Scheduler\ndeaf = scheduler:Deaf\n"
    )
    (tmp_path / "scheduler.py").write_text(SCHEDULER)
    install(tmp_path, "queued", WRAPPED, metadata={"kernel_provisioner": {"provisioner_name": "queue"}})
    install(tmp_path, "deaf", WRAPPED, metadata={"kernel_provisioner": {"provisioner_name": "deaf"}})
    return start_kernel(
        "%load_ext devwidget", env={"JUPYTER_PATH": tmp_path, "PYTHONPATH": f"{tmp_path}:{PACKAGE_ROOT}"}
    )


def install_altered(folder, name, change):
    """A kernel whose `WriteChunk`, the taking of one chunk, is preceded by `change`."""
    (folder / f"{name}.py").write_text(
        "import runpy, time\n"
        "from devwidget.worker.requests.transfer import WriteChunk\n"
        "perform = WriteChunk.perform\n"
        f"WriteChunk.perform = lambda self, workspace: ({change}, perform(self, workspace))[1]\n"
        "runpy.run_module('ipykernel_launcher', run_name='__main__')"
    )
    install(folder, name, [sys.executable, folder / f"{name}.py", "-f", "{connection_file}"])


def test_parking_releases_it_and_the_next_cell_goes_there_again(kernel):
    kernel.run("n = 1\n%device cpu --kernel distant\n%device park")
    assert not kernels_below(kernel.pid)
    assert kernel.status()["parked"]
    assert "on cpu --kernel distant" in kernel.run("n += 1").text
    assert kernel.value("n") == 2


def test_its_checkpoints_are_kept_here_and_hold_only_what_has_changed(kernel):
    kernel.run(f"{DATA}\nsum_before = zlib.crc32(data)\n%device cpu --kernel distant\n%device autosave on")
    whole = checkpointed(kernel)["size"]
    kernel.run("n = 1\n%device park")
    kernel.run("n += 1\n%device autosave off")
    folder = Path(re.search(r"/\S+/checkpoints/\S+", kernel.run("%device saves").text)[0])
    first, second = (path.stat().st_size for path in sorted(folder.glob("*.devwidget")))
    assert first > whole > 20 * second
    assert "%device recover" in kernel.attempt("os._exit(1)").error
    kernel.run("%device recover")
    assert kernel.value("[n, zlib.crc32(data) == sum_before]") == [1, True]
    assert kernel.status()["kernel"] == "distant"


def test_a_queued_launch_shows_its_wait_and_can_be_given_up(kernel, tmp_path):
    request = kernel.submit("x = 1\n%device cpu --kernel queued")
    kernel.wait_for_text("waiting for the kernel queued")
    until((tmp_path / "job").exists)
    kernel.manager.interrupt_kernel()
    assert "it was interrupted" in kernel.collect(request).error
    until(lambda: not (tmp_path / "job").exists())

    late = kernel.attempt("%env DEVWIDGET_LAUNCH_TIMEOUT=1\n%device cpu --kernel queued")
    assert "did not start in 1 s" in late.error
    assert "DEVWIDGET_LAUNCH_TIMEOUT" in late.error
    until(lambda: not (tmp_path / "job").exists())

    request = kernel.submit("%env DEVWIDGET_LAUNCH_TIMEOUT=\n%device list --kernel queued --json")
    kernel.wait_for_text("Waiting for the kernel queued")
    (tmp_path / "turn").touch()
    assert json.loads(kernel.collect(request).stdout.splitlines()[-1])
    until(lambda: not kernels_below(kernel.pid))
    assert "never retrieved" not in str(kernel.published)


def test_a_kernel_that_arrives_after_an_interrupt_ends_though_no_signal_reaches_it(kernel, tmp_path):
    request = kernel.submit("%device cpu --kernel deaf")
    until((tmp_path / "job").exists)
    kernel.manager.interrupt_kernel()
    assert "it was interrupted" in kernel.collect(request).error
    (tmp_path / "turn").touch()
    until(lambda: kernels_below(kernel.pid))
    until(lambda: not kernels_below(kernel.pid))


def test_a_transfer_can_be_interrupted_and_has_no_time_limit(kernel, tmp_path):
    install_altered(tmp_path, "slow", "time.sleep(1)")
    kernel.run(DATA)
    before = kernel.value("zlib.crc32(data)")
    request = kernel.submit("%device cpu --kernel slow")
    kernel.wait_for_text("4.0 MiB of 40.0 MiB")
    kernel.manager.interrupt_kernel()
    assert "it was interrupted. Still in the host kernel" in kernel.collect(request).error
    until(lambda: not kernels_below(kernel.pid))

    moved = kernel.run("%device cpu --kernel slow --env DEVWIDGET_TIMEOUT=8")  # the chunks take 11 s

    assert any("\u2588\u2591" in step and "B/s" in step for step in steps(moved))
    assert kernel.value("zlib.crc32(data)") == before


def test_a_damaged_chunk_rolls_the_switch_back_in_either_direction(kernel):
    damage = (
        "import devwidget.host.processes.link as link\n"
        "send = link.Link.send\n"
        "link.Link.send = lambda self, channel, message, buffers=(): "
        "send(self, channel, message, [b'?' + bytes(buffer[1:]) for buffer in buffers])\n"
    )
    error = kernel.attempt(f"{DATA}\n{damage}%device cpu --kernel distant").error
    assert "did not arrive as it was sent" in error
    assert "Still in the host kernel" in error

    kernel.run("link.Link.send = send\ndel link, send\n%device cpu --kernel distant")
    kernel.run(
        "def damage(session):\n"
        "    send = session.send\n"
        "    session.send = lambda *a, **k: send(*a[:5], *([b'?' for _ in b] for b in a[5:]), **k)\n"
        "damage(get_ipython().kernel.session)"
    )
    error = kernel.attempt("%device off").error
    assert "did not arrive as it was sent" in error
    assert "Still on cpu --kernel distant" in error
    assert kernel.value("len(data)") == 40 << 20


def test_a_busy_kernel_is_not_lost_and_a_dead_one_is_explained(kernel):
    kernel.run("%device cpu --kernel distant --env DEVWIDGET_LEASE=8")
    kernel.run("import ctypes\nctypes.PyDLL(None).sleep(11)")  # holds the GIL for longer than either limit

    psutil.Process(kernel.status()["worker_pid"]).send_signal(signal.SIGSEGV)

    kernel.wait_for_text("killed by SIGSEGV", since=0)


def test_encryption_can_be_required(start_kernel, tmp_path):
    install(tmp_path, "distant", WRAPPED)
    required = ["--KernelManager.transport_encryption=required"]
    kernel = start_kernel("%load_ext devwidget", env={"JUPYTER_PATH": tmp_path}, arguments=required)
    assert "does not declare 'curve'" in kernel.attempt("%device cpu --kernel distant").error


def test_a_cell_is_compared_there_on_a_copy_of_the_variables(kernel):
    kernel.run("x = 2")
    compared = kernel.run("%%device compare cpu interpreter --kernel distant\nx + 1")
    assert "PASS" in compared.text
    assert "interpreter --kernel distant" in compared.text
    until(lambda: not kernels_below(kernel.pid))


def test_calls_take_a_kernel(tmp_path, monkeypatch, launches):
    install(tmp_path, "distant", WRAPPED, {"WHERE": "distant"})
    monkeypatch.setenv("JUPYTER_PATH", str(tmp_path))

    def where(number):
        import os

        return os.environ["WHERE"], number + 1, os.getpid()

    assert devwidget.run(where, 1, on="cpu", kernel="distant")[:2] == ("distant", 2)
    with devwidget.Worker("cpu", kernel="distant") as worker:
        pid = worker.run(where, 0)[2]
        assert worker.run(where, 2) == ("distant", 3, pid)
    assert not is_running(pid)
    compared = devwidget.compare(lambda: where(1)[1], on=["cpu", "interpreter"], kernel="distant")
    assert compared.ok
    assert compared.devices == ["cpu --kernel distant", "interpreter --kernel distant"]


def test_a_dry_run_and_the_same_device_again_queue_no_job(kernel, tmp_path):
    assert "was not launched" in kernel.run("%device cpu --kernel queued --dry-run").text
    assert not (tmp_path / "job").exists()
    (tmp_path / "turn").touch()
    kernel.run("%device cpu --kernel queued")
    for name in ("job", "turn"):
        (tmp_path / name).unlink()
    assert "Already on" in kernel.run("%device cpu --kernel queued").text
    assert "Dry run for interpreter --kernel queued" in kernel.run("%device interpreter --dry-run").text
    assert not (tmp_path / "job").exists()


def test_a_flood_of_output_to_a_host_that_lags_loses_nothing(kernel, tmp_path):
    kernel.run("%device cpu --kernel distant")
    flood = (
        f"import os, signal, threading\nos.kill({kernel.pid}, signal.SIGSTOP)\n"
        f"threading.Timer(6, os.kill, ({kernel.pid}, signal.SIGCONT)).start()\n"
        "for number in range(2000): display({'text/plain': str(number).ljust(20_000)}, raw=True)"
    )
    assert [int(display["data"]["text/plain"]) for display in kernel.run(flood).displays] == list(range(2000))


@pytest.mark.exhaustive
@needs("torch")
def test_layers_are_compared_through_the_host(kernel):
    kernel.run("import torch\nmodel = torch.nn.Sequential(torch.nn.Linear(2048, 1024), torch.nn.Tanh())")
    cell = "%%device compare interpreter cpu --layers --kernel distant\nmodel(torch.ones(2048))"
    assert "3 of 3 modules agree with cpu --kernel distant" in kernel.run(cell).text
