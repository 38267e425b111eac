"""The look at another thread's frame only prompts a notice, and leaves that thread as it is."""

import sys
import threading

import pytest
from kernels import until

from devwidget.bridge.notices import activity

torch = pytest.importorskip("torch")


def test_a_look_at_a_waiting_thread_leaves_it_as_it_is():
    gate, asked, results = threading.Lock(), [], []

    class Holder(torch.nn.Module):
        def __getattribute__(self, name):
            asked.append(name)
            return super().__getattribute__(name)

    def wait(holder, values):
        holder.wait()
        results.append(values.tolist())

    holder = Holder()
    holder.wait = gate.acquire
    thread = threading.Thread(target=wait, args=(holder, torch.ones(2)))
    with gate:
        thread.start()
        until(lambda: activity.work_in(sys._current_frames()[thread.ident]) == "cpu")
        asked.clear()
        assert activity.work_in(sys._current_frames()[thread.ident]) == "cpu"
    thread.join()
    assert asked == []
    assert results == [[1, 1]]
