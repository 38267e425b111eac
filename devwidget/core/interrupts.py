"""Who takes an interrupt."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from typing import Any


@contextlib.contextmanager
def handled_by(handler: Any) -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGINT, handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)


def ignore(number: int, frame: object) -> None:
    """Unlike SIG_IGN, this is not inherited by a process started meanwhile."""


@contextlib.contextmanager
def first_only() -> Iterator[None]:
    """An interrupt starts the way back, which a second one must not break off."""

    def interrupt(number: int, frame: object) -> None:
        signal.signal(signal.SIGINT, ignore)
        raise KeyboardInterrupt

    with handled_by(interrupt):
        yield


def too_late() -> None:
    """The work cannot be taken back: ignore interrupts until `first_only`, or the kernel's request, ends."""
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGINT, ignore)


@contextlib.contextmanager
def postponed() -> Iterator[None]:
    """For a step that must not be left half done."""
    came: list[object] = []
    with handled_by(lambda number, frame: came.append(number)):
        yield
    if came:
        too_late()
        raise KeyboardInterrupt


def raised() -> contextlib.AbstractContextManager[None]:
    return handled_by(signal.default_int_handler)
