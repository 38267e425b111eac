"""Keeping devwidget out of the way of debugpy, whose engine is pydevd.

Left alone, it would stop in our code and in the libraries that this calls, and have each Python process that
we start wait for a debugger that never comes.
"""

import contextlib
import ctypes
import os
import sys
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from types import FrameType
from typing import Any

from .patches import Patches

_PACKAGE = f"{Path(__file__).parents[1]}{os.sep}"
_THREAD_STATE = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThreadState_Get", ctypes.pythonapi))
_SUSPEND_TRACING, _RESUME_TRACING = (
    ctypes.PYFUNCTYPE(None, ctypes.c_void_p)((name, ctypes.pythonapi))
    for name in ("PyThreadState_EnterTracing", "PyThreadState_LeaveTracing")
)
_thread = threading.local()


def _pydevd() -> Any:
    """ipykernel imports it at its start, whether or not anyone debugs."""
    return sys.modules.get("pydevd")


def engine() -> Any:
    """None until a debugger is first turned on. After that it stays, and goes on tracing."""
    return pydevd.get_global_debugger() if (pydevd := _pydevd()) else None


def hide_frames(patches: Patches) -> None:
    """Our frames count as the debugger's own: it neither stops in them nor lists them."""

    def file_type(original: Any, own: Any, frame: FrameType, *rest: Any, **named: Any) -> Any:
        return own.PYDEV_FILE if _is_ours(frame) else original(own, frame, *rest, **named)

    if pydevd := _pydevd():
        patches.wrap(pydevd.PyDB, "get_file_type", file_type)
    if running := engine():
        running.clear_dont_trace_start_end_patterns_caches()


def _is_ours(frame: FrameType) -> bool:
    """A worker starts with `python -c`, so the bottom of its stack has no file."""
    name = frame.f_code.co_filename
    return name.startswith(_PACKAGE) or (name == "<string>" and frame.f_back is None)


@contextlib.contextmanager
def unseen() -> Iterator[None]:
    """For our own work on this thread. Nothing that it calls is traced, nor any process that it starts."""
    pydevd = _pydevd()
    if pydevd is None or getattr(_thread, "is_unseen", False):
        yield
        return
    with pydevd.skip_subprocess_arg_patch():
        is_traced = engine() is not None  # profilers would lose sight of us too
        try:
            _thread.is_unseen = True
            if is_traced:
                _SUSPEND_TRACING(_THREAD_STATE())
            yield
        finally:
            _thread.is_unseen = False
            if is_traced:
                _RESUME_TRACING(_THREAD_STATE())


def unseen_thread(name: str, work: Callable[..., object], *args: object) -> threading.Thread:
    """A started daemon thread that, like ipykernel's own, goes on while the user's are at a breakpoint."""
    thread = threading.Thread(target=unseen()(work), args=args, name=name, daemon=True)
    vars(thread).update(pydev_do_not_trace=True, is_pydev_daemon_thread=True)
    thread.start()
    return thread
