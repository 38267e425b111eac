"""Reducers for threads, futures, tasks and thread pools, as long as nothing runs in them."""

import asyncio
import functools
import sys
import threading
import time
import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from ...carry.api import Alive, Packing, Reducer, blank, rebuilder
from ...carry.reducer_helpers import added_attributes, built, by_attributes
from ...core.patches import Patches

BUSY = "pool with work under way"


def soon(condition: Callable[[], object]) -> bool:
    """Whether a condition holds within a moment. A pool gives out a result just before it has tidied up."""
    deadline = time.monotonic() + 0.2
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.005)
    return True


def _reduce_thread(thread: Any, packing: Packing) -> Any:
    if thread is threading.main_thread():
        return threading.main_thread, ()
    if thread.is_alive():
        raise Alive("thread")
    names = ("_target", "_args", "_kwargs", "_ident", "_native_id")
    state = added_attributes(thread, threading.Thread)
    state |= {name: attribute for name, attribute in vars(thread).items() if name in names}
    return built(rebuild_thread, (type(thread), thread.name, thread.daemon, thread.ident is not None), state)


@rebuilder("io.thread")
def rebuild_thread(kind: type, name: str, daemon: bool, has_run: bool) -> Any:
    thread = threading.Thread(name=name, daemon=daemon)
    if has_run:  # each version of Python records that in its own way
        thread.start()
        thread.join()
    thread.__class__ = kind
    return thread


def _reduce_thread_pool(pool: Any, packing: Packing) -> Any:
    def is_idle() -> bool:
        tops = [sys._current_frames().get(thread.ident) for thread in pool._threads if thread.is_alive()]
        has_work = tops and not pool._work_queue.empty()
        return not has_work and all(top is None or top.f_code.co_name == "_worker" for top in tops)

    if not soon(is_idle):
        raise Alive(BUSY)
    names = ("_thread_name_prefix", "_shutdown", "_broken")
    state = added_attributes(pool, ThreadPoolExecutor) | {name: getattr(pool, name) for name in names}
    return built(_thread_pool, (type(pool), pool._max_workers), state | _initializer_of(pool))


def _initializer_of(pool: Any) -> dict[str, Any]:
    """Return a pool's initializer under the attribute names from before Python 3.14's worker contexts."""
    if "_initializer" in vars(pool):
        return {"_initializer": pool._initializer, "_initargs": pool._initargs}
    if type(pool).prepare_context.__func__ is not vars(ThreadPoolExecutor)["prepare_context"].__func__:
        raise Alive("pool of interpreters")
    context = pool._create_worker_context()
    return {"_initializer": context.initializer, "_initargs": context.initargs}


@rebuilder("io.thread_pool")
def _thread_pool(kind: type, size: int) -> Any:
    pool = blank(kind)
    ThreadPoolExecutor.__init__(pool, size, initializer=functools.partial(_initialize, weakref.ref(pool)))
    return pool


def _initialize(reference: weakref.ref[Any]) -> None:
    """Call the initializer that comes with a pool's state, which is too late for Python 3.14."""
    if (pool := reference()) is not None and pool._initializer is not None:
        pool._initializer(*pool._initargs)


def _reduce_future(future: Any, packing: Packing) -> Any:
    if not future.done():
        raise Alive("task")
    return by_attributes(future, _waiters=[], _done_callbacks=[])


def _reduce_loop(loop: Any, packing: Packing) -> Any:
    if loop is not asyncio._get_running_loop():
        raise Alive("event loop")
    return asyncio.get_event_loop, ()


def _reduce_awaitable(future: Any, packing: Packing) -> Any:
    if not future.done():
        raise Alive("task")
    name = future.get_name() if hasattr(future, "get_name") else None
    # Asking for them by method would count as having looked at the exception.
    outcome = future.cancelled(), future._exception, future._result
    return built(_awaitable, (type(future), name), outcome, _settle)


def _future_class(kind: type) -> Any:
    return next(base for base in reversed(kind.__mro__) if base.__name__ == "Future")


@rebuilder("io.awaitable")
def _awaitable(kind: Any, name: str | None) -> Any:
    async def finished() -> None: ...

    future, loop = blank(kind), asyncio.get_event_loop()
    if name is None:
        _future_class(kind).__init__(future, loop=loop)
        return future
    task, patches = next(base for base in reversed(kind.__mro__) if base.__name__ == "Task"), Patches()
    patches.set(loop, "call_soon", lambda *_, **__: None)  # a task schedules its first step as it is made
    try:
        task.__init__(future, coroutine := finished(), loop=loop, name=name)
    finally:
        patches.undo()
    coroutine.close()
    return future


@rebuilder("io.settle")
def _settle(future: Any, outcome: tuple[bool, BaseException | None, object]) -> None:
    base, (is_cancelled, error, result) = _future_class(type(future)), outcome
    if is_cancelled:
        base.cancel(future)
    elif error is not None:
        base.set_exception(future, error)
        future.exception()  # the old process has reported it, if nobody had looked
    else:
        base.set_result(future, result)


REDUCERS: dict[str, Reducer] = {
    "threading.Thread": _reduce_thread,
    "concurrent.ThreadPoolExecutor": _reduce_thread_pool,
    "concurrent.Future": _reduce_future,
    "asyncio.AbstractEventLoop": _reduce_loop,
    "_asyncio.Future": _reduce_awaitable,
    "asyncio.Future": _reduce_awaitable,
}
