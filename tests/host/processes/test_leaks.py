"""Many switches leave nothing behind. `make soak` does two hundred."""

import os

import psutil
import pytest
from kernels import is_running, until


@pytest.mark.parametrize("times", [4, pytest.param(15, marks=pytest.mark.exhaustive)])
@pytest.mark.parametrize(("spare", "processes"), [("off", 2), ("on", 4)])
def test_switches_leave_the_host_flat(start_frameworkless, times, spare, processes):
    """The processes are the worker and the reaper, and the template and the keeper of its fork."""
    worker = start_frameworkless("%load_ext devwidget\n%device cpu", env={"DEVWIDGET_SPARE": spare})
    host = psutil.Process(worker.pid)

    def switch(times):
        for _ in range(times):
            worker.run("%device restart")
        until(lambda: sum(is_running(process.pid) for process in worker.descendants()) == processes)

    def held():
        return host.num_fds(), host.num_threads(), len(worker.descendants())

    worker.run("data = bytes(1_000_000)")
    switch(2)
    before, memory = held(), host.memory_info().rss
    switch(200 if os.environ.get("DEVWIDGET_SOAK") else times)
    until(lambda: all(now <= earlier for now, earlier in zip(held(), before, strict=True)))
    assert host.memory_info().rss < memory + 12_000_000
