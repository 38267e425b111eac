"""The notebook's own threads. They may change variables while those are saved, and end when it leaves."""

import asyncio
import contextlib
import ctypes
import sys
import threading
import time
import types
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from types import FrameType
from typing import Any

import xxhash

from ..core.errors import UnmovableVariables
from ..core.modules import is_users
from ..core.walk import globals_read, reachable, reachable_by_code
from .placement import DeviceMap
from .snapshot.writer import Snapshot

_KERNELS_PACKAGES = ("ipykernel", "IPython", "devwidget", "zmq", "debugpy", "pydevd", "_pydev")
_MOMENT_SECONDS = 0.05
_ENDING_SECONDS = 1


def _frames(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def users_threads(variables: Mapping[str, object]) -> dict[threading.Thread, list[str]]:
    """Those that run the user's code or hold the user's data, each with the variables that it can reach."""
    found = {}
    stacks = {
        ident: list(_frames(frame))
        for ident, frame in sys._current_frames().items()
        if ident != threading.get_ident()
    }
    for thread in threading.enumerate():
        frames = stacks.get(thread.ident or 0, [])
        own = [frame for frame in frames if is_users(_module(frame))]
        makers = [*map(_module, frames), type(thread).__module__]
        if (
            thread is threading.main_thread()
            or not frames
            or (not own and any(one.startswith(_KERNELS_PACKAGES) for one in makers))
        ):
            continue
        roots = [*vars(thread).values(), *(value for frame in frames for value in frame.f_locals.values())]
        roots += [frame.f_globals.get(name) for frame in own for name in globals_read(frame.f_code)]
        seen: set[int] = set()
        reach = [one for root in roots for one in reachable_by_code(root, seen)]
        has_users_code = own or any(
            type(one) is types.FunctionType and is_users(one.__module__) for one in reach
        )
        holds_variable = any(id(value) in seen and not _is_definition(value) for value in variables.values())
        if has_users_code or holds_variable:
            found[thread] = [
                name for name, value in variables.items() if not seen.isdisjoint(map(id, reachable(value)))
            ]
    return found


def _is_definition(value: object) -> bool:
    return issubclass(type(value), type | types.ModuleType | types.FunctionType | types.BuiltinFunctionType)


@contextlib.contextmanager
def unchanged_meanwhile(variables: Mapping[str, object], namespace: dict[str, Any]) -> Iterator[None]:
    """Raise if a thread has changed a variable. Pausing it could catch it halfway through a change."""
    watched = {name: thread for thread, names in users_threads(variables).items() for name in names}
    before = {name: _fingerprint(variables[name], namespace) for name in watched}
    try:
        yield
    finally:
        if watched:
            time.sleep(_MOMENT_SECONDS)  # one that was halfway may only have been waiting for its turn
        changed = {
            name: f"the thread {thread.name} is changing it; wait for that to end, or stop it"
            for name, thread in watched.items()
            if _fingerprint(variables[name], namespace) != before[name]
        }
        if changed and not isinstance(sys.exception(), KeyboardInterrupt):
            raise UnmovableVariables(changed)


class _Digest:
    def __init__(self) -> None:
        self.hash = xxhash.xxh3_64()

    def write(self, data: memoryview) -> int:
        self.hash.update(data)
        return data.nbytes


def _fingerprint(value: object, namespace: dict[str, Any]) -> str:
    digest = _Digest()
    try:
        Snapshot({"it": value}, DeviceMap(), namespace=namespace).write(digest)
    except UnmovableVariables as error:
        return str(error)
    return digest.hash.hexdigest()


def stop(variables: Mapping[str, object]) -> list[str]:
    """End them, and the notebook's asyncio tasks. Returns their names."""
    for value in variables.values():
        if issubclass(type(value), ThreadPoolExecutor):
            ThreadPoolExecutor.shutdown(value, wait=False, cancel_futures=True)  # type: ignore[arg-type]
    threads = [
        thread for thread in users_threads(variables) if not type(thread).__module__.startswith("ipykernel")
    ]
    for thread in threads:
        # It is raised at the thread's next Python instruction, and ends it as sys.exit() would.
        ctypes.pythonapi.PyThreadState_SetAsyncExc(
            ctypes.c_ulong(thread.ident or 0), ctypes.py_object(SystemExit)
        )
    deadline = time.monotonic() + _ENDING_SECONDS
    for thread in threads:
        with contextlib.suppress(
            RuntimeError, AssertionError
        ):  # one that C code has started cannot be joined
            thread.join(max(deadline - time.monotonic(), 0))
    return [*(f"the thread {thread.name}" for thread in threads), *_cancel_tasks()]


def _cancel_tasks() -> Iterator[str]:
    with contextlib.suppress(RuntimeError):  # no loop is running
        for task in asyncio.all_tasks():
            frame = getattr(task.get_coro(), "cr_frame", None)
            if frame and is_users(_module(frame)) and task.cancel():
                yield f"the task {frame.f_code.co_name}"
