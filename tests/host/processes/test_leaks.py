"""Many switches leave nothing behind. `make soak` does two hundred."""

import os

import psutil
import pytest
from kernels import until


@pytest.mark.parametrize("times", [4, pytest.param(15, marks=pytest.mark.exhaustive)])
def test_switches_leave_the_host_flat(worker, times):
    host = psutil.Process(worker.pid)

    def switch(times):
        for _ in range(times):
            worker.run("%device restart")
        until(lambda: len(worker.descendants()) == 2)  # the worker and the reaper

    def held():
        return host.num_fds(), host.num_threads(), len(worker.descendants())

    worker.run("data = bytes(1_000_000)")
    switch(2)
    before, memory = held(), host.memory_info().rss
    switch(200 if os.environ.get("DEVWIDGET_SOAK") else times)
    until(lambda: all(now <= earlier for now, earlier in zip(held(), before, strict=True)))
    assert host.memory_info().rss < memory + 12_000_000
