"""Stopping a checkpoint, or other unasked work, as soon as the kernel gets a request or lacks memory.

The work runs on the main thread, since a cell that ran beside it would change what it reads.
"""

import contextlib
import itertools
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

from ..carry import switch_interval
from ..core.errors import DeviceError
from ..core.modules import frames_outwards, is_users, module_of
from ..core.platform import processes
from ..core.platform.memory import host_memory
from .ipykernel import internals

_POLL_SECONDS, _NUDGE_SECONDS = 0.003, 0.001
_USERS_GRACE_SECONDS = 0.04  # a `__getstate__` may change its object for a moment
_ENOUGH_MEMORY, _TURNS_PER_LOOK_AT_MEMORY = 512 << 20, 16


class GaveWay(BaseException):
    """The work has stopped for a request. No `except Exception` on its way out takes it for a failure."""


@contextlib.contextmanager
def giving_way(kernel: Any, after_seconds: float | None = None) -> Iterator[None]:
    """Raise `GaveWay` within this context when a request comes, but only where nothing is left half done.

    With `after_seconds`, a request is already queued, and the work may go on for that long before it stops.
    """
    deadline = time.monotonic() + (after_seconds or 0)
    done, is_short = threading.Event(), threading.Event()
    wanted_since, limit = list[float](), sys.getrecursionlimit()

    def watch(has_come: Callable[[float], bool]) -> None:
        floor = min(_ENOUGH_MEMORY, host_memory()[0] // 2)
        for turn in itertools.count(1):
            if turn % _TURNS_PER_LOOK_AT_MEMORY == 0 and host_memory()[0] < floor:
                is_short.set()
            if done.is_set() or is_short.is_set() or has_come(_POLL_SECONDS):
                break
        wanted_since.append(time.monotonic())
        while not done.is_set():
            processes.nudge_main_thread()
            done.wait(_NUDGE_SECONDS)

    def stop(number: int, frame: FrameType | None) -> None:
        is_due = frame and wanted_since and not (done.is_set() or isinstance(sys.exception(), GaveWay))
        if frame and is_due and _can_stop(frame, time.monotonic() - wanted_since[0]):
            raise GaveWay

    def is_late(seconds: float) -> bool:
        return done.wait(seconds) or time.monotonic() > deadline

    requests = (
        internals.watching_requests(kernel) if after_seconds is None else contextlib.nullcontext(is_late)
    )
    with switch_interval.quick_turns(), requests as has_come:
        before = signal.signal(processes.NUDGE, stop)
        watcher = threading.Thread(target=watch, args=(has_come,), name="devwidget watcher", daemon=True)
        watcher.start()
        try:
            yield
        except GaveWay:
            if is_short.is_set():
                raise DeviceError("memory was running out") from None
            raise
        finally:
            done.set()
            watcher.join()
            signal.signal(processes.NUDGE, before)
            sys.setrecursionlimit(limit)  # the writer may have been stopped as it changed that


def _can_stop(frame: FrameType, waited: float) -> bool:
    name = module_of(frame)
    if not (_marker(name) or (waited > _USERS_GRACE_SECONDS and is_users(name))):
        return False
    return not any(map(_must_finish, frames_outwards(frame)))


def _must_finish(frame: FrameType) -> bool:
    name = module_of(frame)
    return _marker(name) is False or name.startswith("importlib") or frame.f_code.co_name == "__del__"


def _marker(module: str) -> bool | None:
    """Return the `CAN_GIVE_WAY` of a module, or of the nearest package around it that has one.

    True is for code that only reads. False is for code that must finish, with all that it calls.
    """
    marker: bool | None = getattr(sys.modules.get(module), "__dict__", {}).get("CAN_GIVE_WAY")
    return _marker(module.rpartition(".")[0]) if marker is None and module else marker
