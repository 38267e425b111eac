"""Forks of a process that runs cells, such as one that looks ahead at what reading would use up."""

import gc
import os
import pickle
import signal
import sys
import threading
import warnings
from collections.abc import Callable
from typing import TypeVar

from .. import debugger

T = TypeVar("T")
_SECONDS = 10


def after_fork(in_child: Callable[[], object]) -> None:
    if sys.platform != "win32":
        os.register_at_fork(after_in_child=in_child)


def wait_for(lock: threading.Condition) -> None:
    """Have each fork wait until no other thread holds a reentrant lock."""
    if sys.platform != "win32":
        os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)


@debugger.unseen()
def in_fork(function: Callable[[], T]) -> T:
    """Return a function's result from a fork, which shares this process's open files.

    Raises `ChildProcessError` if the function fails or takes too long.
    """
    if sys.platform == "win32":
        raise ChildProcessError("Windows has no fork")
    reading, writing = os.pipe()
    with warnings.catch_warnings(action="ignore"):  # of threads, whose locks the time limit is for
        child = os.fork()
    if not child:
        try:
            gc.disable()
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(_SECONDS)
            with open(writing, "wb") as pipe:
                pipe.write(pickle.dumps(function()))
            os._exit(0)
        finally:
            os._exit(1)
    os.close(writing)
    try:
        with open(reading, "rb") as answer:
            data = answer.read()
    except BaseException:
        os.kill(child, signal.SIGKILL)
        raise
    finally:
        _, status = os.waitpid(child, 0)
    if status:
        raise ChildProcessError("looking ahead has failed")
    result: T = pickle.loads(data)
    return result
