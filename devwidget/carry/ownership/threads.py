"""The notebook's own threads. They may change variables while those are saved, and end when it leaves."""

import asyncio
import contextlib
import ctypes
import enum
import re
import sys
import threading
import time
import types
from collections.abc import Callable, Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import xxhash

from ...core.errors import UnmovableVariables
from ...core.modules import frames_outwards, is_users, module_of
from ...core.walk import globals_read, reachable, reachable_by_code
from ..devices.placement import DeviceMap
from ..pickling.pickler import StandIns
from ..snapshot.writer import Snapshot
from . import exit_handlers

CAN_GIVE_WAY = True  # see worker/giving_way.py

_KERNELS_PACKAGES = ("ipykernel", "IPython", "devwidget", "zmq", "debugpy", "pydevd", "_pydev")
_HELPERS = re.compile(r"tqdm|tensorboard|loky|compile_worker|^concurrent\.|^multiprocessing\.")
"""The modules whose threads wait for work, and start again when there is some."""
_MOMENT_SECONDS = 0.05
_ENDING_SECONDS = 1


@dataclass(frozen=True)
class _Thread:
    thread: threading.Thread
    runs_users_code: bool
    reach: set[int]
    """The ids of the objects that the thread can get at."""


def _stack(top: types.FrameType) -> list[types.FrameType]:
    """Return a thread's frames without `Thread.run`.

    ipykernel 6 replaces that method, so every thread would look like the kernel's.
    """
    return [frame for frame in frames_outwards(top) if frame.f_code is not threading.Thread.run.__code__]


def _users_threads(variables: Mapping[str, object]) -> list[_Thread]:
    """Return the threads that run the user's code or hold a variable."""
    own_ident = threading.get_ident()
    stacks = {ident: _stack(top) for ident, top in sys._current_frames().items() if ident != own_ident}
    variable_ids = {id(value) for value in variables.values() if not _is_everyones(value)}
    threads = []
    for thread in threading.enumerate():
        frames = stacks.get(thread.ident or 0, [])
        users_frames = [frame for frame in frames if is_users(module_of(frame))]
        is_kernels = any(
            name.startswith(_KERNELS_PACKAGES) for name in (*map(module_of, frames), type(thread).__module__)
        )
        if thread is threading.main_thread() or not frames or (is_kernels and not users_frames):
            continue
        roots = [*vars(thread).values(), *(value for frame in frames for value in frame.f_locals.values())]
        roots += [frame.f_globals.get(name) for frame in users_frames for name in globals_read(frame.f_code)]
        reach: set[int] = set()
        functions = [
            part
            for root in roots
            for part in reachable_by_code(root, reach)
            if type(part) is types.FunctionType
        ]
        runs_users_code = bool(users_frames) or any(is_users(function.__module__) for function in functions)
        if runs_users_code or not reach.isdisjoint(variable_ids):
            threads.append(_Thread(thread, runs_users_code, reach))
    return threads


def _is_everyones(value: object) -> bool:
    """Whether any thread may hold a value, without having anything to do with the notebook."""
    definitions = type | types.ModuleType | types.FunctionType | types.BuiltinFunctionType
    return issubclass(type(value), definitions | enum.Enum) or (type(value) is tuple and not value)


class Watch:
    """A check for threads that change a variable during a save. A pause could catch one halfway instead."""

    def __init__(
        self, variables: Callable[[], Mapping[str, object]], left: Collection[str], namespace: dict[str, Any]
    ) -> None:
        self._variables, self._left, self._namespace = variables, left, namespace
        self._values = variables()
        self._threads = _users_threads(self._values)
        self.tasks = list(_users_tasks().values())
        """The user's asyncio tasks. They cannot run during a save, but what they do afterwards is lost."""
        self._reached_by = {
            name: watched
            for watched in self._threads
            for name, value in self._values.items()
            if name not in left and not watched.reach.isdisjoint(map(id, reachable(value)))
        }
        self._fingerprints = {name: _fingerprint(self._values[name], namespace) for name in self._reached_by}

    @contextlib.contextmanager
    def checking(self) -> Iterator[None]:
        try:
            yield
        except Exception:
            self.check()  # a change makes pickling fail in many ways
            raise
        if self._threads:
            time.sleep(_MOMENT_SECONDS)  # a thread that was halfway may only have been waiting for its turn
        self.check()

    def check(self) -> None:
        changed = {
            name: watched
            for name, watched in self._reached_by.items()
            if _fingerprint(self._values[name], self._namespace) != self._fingerprints[name]
        }
        if writer := next((watched for watched in self._threads if watched.runs_users_code), None):
            assigned = [
                name for name, now in self._variables().items() if self._values.get(name, self) is not now
            ]
            changed = {name: writer for name in assigned if name not in self._left} | changed
        if changed:
            advice = "is changing it; wait for that to end, or stop it"
            raise UnmovableVariables(
                {name: f"the thread {watched.thread.name} {advice}" for name, watched in changed.items()}
            )


class _Digest:
    def __init__(self) -> None:
        self.hash = xxhash.xxh3_64()

    def write(self, data: memoryview) -> int:
        self.hash.update(data)
        return data.nbytes


def _fingerprint(value: object, namespace: dict[str, Any]) -> str:
    digest = _Digest()
    try:
        Snapshot({"it": value}, DeviceMap(), namespace=namespace, stand_ins=StandIns.FOR_ALIVE).write(digest)
    except UnmovableVariables as error:
        return str(error)
    return digest.hash.hexdigest()


def stop(variables: Mapping[str, object], *, is_ending: bool) -> list[str]:
    """End the notebook's threads and asyncio tasks, and return their names.

    If the process `is_ending`, a library's threads run until then: its exit handler may wait for them.
    """
    for value in variables.values():
        if issubclass(type(value), ThreadPoolExecutor):
            ThreadPoolExecutor.shutdown(value, wait=False, cancel_futures=True)  # type: ignore[arg-type]
    users_threads = [
        watched
        for watched in _users_threads(variables)
        if not type(watched.thread).__module__.startswith("ipykernel")
    ]
    threads = [watched.thread for watched in users_threads if watched.runs_users_code or not is_ending]
    for thread in threads:
        # It is raised at the thread's next Python instruction, and ends it as sys.exit() would.
        ctypes.pythonapi.PyThreadState_SetAsyncExc(
            ctypes.c_ulong(thread.ident or 0), ctypes.py_object(SystemExit)
        )
    deadline = time.monotonic() + _ENDING_SECONDS
    for thread in threads:
        # A thread that C code has started cannot be joined.
        with contextlib.suppress(RuntimeError, AssertionError):
            thread.join(max(deadline - time.monotonic(), 0))
    lingering = [] if is_ending else [thread for thread in threads if thread.is_alive()]
    names = [
        watched.thread.name + (" (told to, but still running)" if watched.thread in lingering else "")
        for watched in users_threads
    ]
    tasks = [name for task, name in _users_tasks().items() if task.cancel()]
    return [*(f"the thread {name}" for name in names), *tasks]


def running() -> list[str]:
    """Name the threads, tasks and timers that would end with this process, also those of libraries."""
    tops = sys._current_frames()
    others = (
        thread
        for thread in threading.enumerate()
        if thread is not threading.main_thread() and thread.ident in tops
    )
    busy = [thread for thread in others if not _is_plumbing(thread, _stack(tops[thread.ident or 0]))]
    return [*(f"the thread {thread.name}" for thread in busy), *_users_tasks().values(), *_users_timers()]


def _is_plumbing(thread: threading.Thread, frames: list[types.FrameType]) -> bool:
    modules = [type(thread).__module__, *map(module_of, frames)]
    has_work = any(map(is_users, modules)) or any(
        frame.f_code.co_qualname == "_WorkItem.run" for frame in frames
    )
    return not has_work and any(
        name.startswith(_KERNELS_PACKAGES) or _HELPERS.search(name) for name in modules
    )


def _users_timers() -> list[str]:
    waiting = getattr(asyncio._get_running_loop(), "_scheduled", ())
    callbacks = (exit_handlers.unwrapped(timer._callback) for timer in waiting if not timer.cancelled())
    return [
        f"the timer for {callback.__name__}"
        for callback in callbacks
        if type(callback) is types.FunctionType and is_users(callback.__module__)
    ]


def _users_tasks() -> dict[asyncio.Task[Any], str]:
    names = {}
    with contextlib.suppress(RuntimeError):  # no loop is running
        for task in asyncio.all_tasks():
            frame = getattr(task.get_coro(), "cr_frame", None)
            if frame and is_users(module_of(frame)):
                names[task] = f"the task {frame.f_code.co_name}"
    return names
