"""Keeping devwidget out of the way of debugpy, whose engine is pydevd.

Left alone, debugpy would stop in our code and in the libraries that we call, and have each Python process
that we start wait for a debugger that never comes.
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
    """Return pydevd if it is imported. ipykernel imports it at its start, whether or not anyone debugs."""
    return sys.modules.get("pydevd")


def engine() -> Any:
    """Return pydevd's debugger, or None until one is first turned on. After that it stays and traces on."""
    return pydevd.get_global_debugger() if (pydevd := _pydevd()) else None


def hide_frames(patches: Patches) -> None:
    """Make our frames count as the debugger's own, so that it neither stops in them nor lists them."""

    def file_type(original: Any, debugger: Any, frame: FrameType, *args: Any, **kwargs: Any) -> Any:
        return debugger.PYDEV_FILE if _is_ours(frame) else original(debugger, frame, *args, **kwargs)

    if pydevd := _pydevd():
        patches.wrap(pydevd.PyDB, "get_file_type", file_type)
    if running := engine():
        running.clear_dont_trace_start_end_patterns_caches()


def _is_ours(frame: FrameType) -> bool:
    """Whether a frame is devwidget's. A worker starts with `python -c`, so its bottom frame has no file."""
    filename = frame.f_code.co_filename
    return filename.startswith(_PACKAGE) or (filename == "<string>" and frame.f_back is None)


@contextlib.contextmanager
def unseen() -> Iterator[None]:
    """Hide this thread's work from the debugger: no call is traced, nor any process that is started."""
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
    """Start a daemon thread that, like ipykernel's own, goes on while the user's are at a breakpoint."""
    thread = threading.Thread(target=unseen()(work), args=args, name=name, daemon=True)
    vars(thread).update(pydev_do_not_trace=True, is_pydev_daemon_thread=True)
    thread.start()
    return thread
