"""Large variables go straight from one process to the next, and a long switch shows how far it is."""

import re

import psutil
import pytest
from kernels import until
from machines import Faults

DATA = "import numpy, os\ndata = numpy.arange(6_000_000.0)"
THREADS = "[thread.name for thread in __import__('threading').enumerate() if thread.name.startswith(('devwidget stream', 'devwidget fetch'))]"
IS_WHOLE = "bool((data == numpy.arange(6_000_000.0)).all())"


@pytest.fixture(scope="module")
def faults(tmp_path_factory):
    return Faults(tmp_path_factory.mktemp("faults"))


@pytest.fixture(scope="module")
def kernel(start_shared_kernel, faults):
    return start_shared_kernel("%load_ext devwidget", env=faults.env)


@pytest.fixture(autouse=True)
def in_a_worker_with_data(kernel):
    kernel.run(f"%device cpu --fresh\n{Faults.SETUP}\n{DATA}")


def test_they_stream_to_a_worker_to_the_host_and_from_it(kernel):
    for line in ("%device restart", "%device off", "%device cpu", "%%device off\npass", "%device park"):
        kernel.run(line)
        kernel.run(f"assert {IS_WHOLE}")
    kernel.run("%device off")
    until(lambda: kernel.value(THREADS) == [])


def test_no_task_runs_while_they_do(kernel):
    kernel.run(
        "import asyncio\nasync def count():\n    while True:\n"
        "        data[:] = steps[0] = steps[0] + 1\n        await asyncio.sleep(0)\n"
        "steps = [0]\nasyncio.ensure_future(count());"
    )
    kernel.run("%device restart")
    assert kernel.value("numpy.unique(data).tolist()") == kernel.value("steps")


@pytest.mark.parametrize(
    ("step", "how"), [("import", "kill"), ("load", "kill"), ("load", "interrupt"), ("save", "interrupt")]
)
def test_a_switch_that_fails_leaves_them_where_they_were(kernel, faults, step, how):
    worker = kernel.value("os.getpid()")
    faults.arm(step, how)
    request = kernel.submit("%device restart", stop_on_error=False)
    until(faults.reached)
    if how == "interrupt":
        kernel.manager.interrupt_kernel()
    assert "Still on cpu" in kernel.collect(request).error
    assert kernel.value(f"[os.getpid(), {IS_WHOLE}]") == [worker, True]
    until(lambda: kernel.value(THREADS) == [])


def test_the_death_of_their_only_holder_is_told(kernel):
    kernel.run(
        "import psutil\nclass Fatal:\n    def __reduce__(self): return psutil.Process.kill, (Old(),)\n"
        "class Old:\n    def __reduce__(self): return psutil.Process, (os.getpid(),)\n"
        "fatal = Fatal()\nlater = numpy.ones(6_000_000)"
    )
    worker = kernel.value("os.getpid()")
    assert "variables are gone" in kernel.attempt("%device restart").error
    assert not psutil.pid_exists(worker)
    assert "not defined" in kernel.attempt("data").error


def test_a_long_switch_shows_its_bytes_and_the_time_left(kernel):
    kernel.run(
        "import time\nclass Slow:\n    def __getstate__(self): return 0.25\n    __setstate__ = staticmethod(time.sleep)\n"
        "del data\nparts = [(Slow(), numpy.ones(500_000)) for _ in range(12)]"
    )
    result = kernel.run("%device restart")
    lines = [display["data"]["text/plain"] for display in result.of("update_display_data")]
    bar = r"loading variables, (\u2588*)\u2591* ([\d.]+) MiB of 45\.8 MiB, about \d+ s left"
    shown = [(len(found[1]), float(found[2])) for line in lines if (found := re.search(bar, line))]
    assert len(set(shown)) > 2 and shown == sorted(shown), lines
    assert [display["data"]["text/plain"][:10] for display in result.displays] == ["Now on cpu"]
