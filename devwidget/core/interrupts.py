"""Deciding what a keyboard interrupt does at each moment: raise, wait or be ignored."""

import contextlib
import math
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

_STEP_SECONDS = 0.1


def give_to(handler: Any) -> Any:
    """Set the handler of SIGINT, and return the previous one.

    A cell does this a dozen times, and `signal.signal` is slow, as it converts its result to an enum.
    """
    return sys.modules["_signal"].signal(signal.SIGINT, handler)


@contextlib.contextmanager
def handled_by(handler: Any) -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = give_to(handler)
    try:
        yield
    finally:
        give_to(previous)


def ignore(number: int, frame: object) -> None:
    """A signal handler that does nothing. Unlike SIG_IGN, it is not inherited by a new process."""


@contextlib.contextmanager
def first_only() -> Iterator[None]:
    """Raise only the first interrupt: it starts the rollback, which a second one must not break off."""

    def interrupt(number: int, frame: object) -> None:
        give_to(ignore)
        raise KeyboardInterrupt

    with handled_by(interrupt):
        yield


def too_late() -> None:
    """The work cannot be taken back: ignore interrupts until `first_only`, or the kernel's request, ends."""
    if threading.current_thread() is threading.main_thread():
        give_to(ignore)


@contextlib.contextmanager
def postponed() -> Iterator[None]:
    """Hold back interrupts until the block ends, for a step that must not be left half done."""
    received: list[object] = []
    with handled_by(lambda number, frame: received.append(number)):
        yield
    if received:
        too_late()
        raise KeyboardInterrupt


def wait(has_come: Callable[[float], object], timeout: float | None = None) -> bool:
    """Wait for an event, and return whether it came in time. `has_come` waits for the given seconds.

    The wait is in short steps, since on Windows no interrupt ends one.
    """
    deadline = time.monotonic() + (math.inf if timeout is None else timeout)
    while not has_come(min(_STEP_SECONDS, max(deadline - time.monotonic(), 0))):
        if time.monotonic() >= deadline:
            return False
    return True


def raised() -> contextlib.AbstractContextManager[None]:
    return handled_by(signal.default_int_handler)
