"""The carrier of `multiprocessing`. Children end with the old process, and a pool starts new ones."""

import ctypes
import multiprocessing
import multiprocessing.process
import os
import struct
import threading
from typing import Any

from ...carry.api import Alive, Packing, blank, rebuilder
from ...carry.reducer_helpers import (
    TableCarrier,
    added_attributes,
    built,
    by_attributes,
    on_release,
    on_take_over,
    refuse_in_call,
)
from ...core.errors import DeviceError
from ...core.platform import descriptors
from .tasks import BUSY, rebuild_thread, soon


def _standard_bases(kind: type) -> list[Any]:
    return [base for base in kind.__mro__ if base.__module__.startswith(("multiprocessing.", "concurrent."))]


def _added(value: object) -> dict[str, Any]:
    return added_attributes(value, *_standard_bases(type(value)))


def _start_method(lock: Any) -> str:
    """Return the start method that a lock is for. It keeps a name only if children are not forked."""
    return "spawn" if lock._semlock.name else "fork"


def _context(method: str) -> Any:
    """Return a start method's context, or spawn's: Windows has no other, and its locks have no name."""
    return multiprocessing.get_context(
        method if method in multiprocessing.get_all_start_methods() else "spawn"
    )


def _reduce_semaphore(lock: Any, packing: Packing) -> Any:
    inner = lock._semlock
    taken = inner._count() if inner._is_mine() and inner.maxvalue == 1 else 0
    value = 1 if taken else inner._get_value()
    return _semaphore, (type(lock), inner.kind, value, inner.maxvalue, taken, _start_method(lock))


@rebuilder("multiprocessing.semaphore")
def _semaphore(kind: type, sort: int, value: int, limit: int, taken: int, method: str) -> Any:
    lock = blank(kind)
    _standard_bases(kind)[-1].__init__(lock, sort, value, limit, ctx=_context(method))
    for _ in range(taken):
        lock.acquire()
    return lock


def _reduce_condition(condition: Any, packing: Packing) -> Any:
    return _condition, (type(condition), condition._lock, _start_method(condition._lock))


@rebuilder("multiprocessing.condition")
def _condition(kind: Any, lock: Any, method: str) -> Any:
    return kind(lock, ctx=_context(method))


def _reduce_barrier(barrier: Any, packing: Packing) -> Any:
    options = barrier.parties, barrier._action, barrier._timeout
    return _barrier, (options, barrier.broken, _start_method(barrier._cond._lock))


@rebuilder("multiprocessing.barrier")
def _barrier(options: tuple[Any, ...], is_broken: bool, method: str) -> Any:
    barrier = _context(method).Barrier(*options)
    if is_broken:
        barrier.abort()
    return barrier


def _reduce_shared(shared: Any, packing: Packing) -> Any:
    data = shared.get_obj()
    shape = (data._type_, len(data)) if isinstance(data, ctypes.Array) else (type(data), None)
    return _shared, (*shape, bytes(data), shared.get_lock())


@rebuilder("multiprocessing.shared")
def _shared(element: Any, length: int | None, content: bytes, lock: Any) -> Any:
    from multiprocessing import sharedctypes

    data = sharedctypes.RawValue(element if length is None else element * length)
    ctypes.memmove(ctypes.addressof(data), content, len(content))
    return sharedctypes.synchronized(data, lock, _context("fork"))


def _count_messages(data: bytes) -> int | None:
    """Count the messages in a pipe's data. Return None if the last one is not whole."""
    count = position = 0
    while position + 4 <= len(data):
        count, position = count + 1, position + 4 + struct.unpack_from("!I", data, position)[0]
    return count if position == len(data) else None


def _reduce_queue(waiting: Any, packing: Packing) -> Any:
    """Reduce a queue, reading its items in its pipe without taking them out."""
    refuse_in_call(packing, "queue")
    is_closed = waiting._reader.closed or getattr(waiting, "_closed", False)

    def content() -> tuple[bytes, int] | None:
        data = b"" if is_closed else descriptors.peek(waiting._reader.fileno())
        if data is None or (count := _count_messages(data)) is None:
            return None
        return (data, count) if is_closed or count == getattr(waiting, "qsize", lambda: count)() else None

    if not (soon(content) and (peeked := content())):
        raise DeviceError("it holds a queue with more items than can be read without taking them out")
    state = _added(waiting)
    if hasattr(waiting, "_unfinished_tasks"):
        state["_unfinished_tasks"] = waiting._unfinished_tasks
    options = [waiting._maxsize] if hasattr(waiting, "_maxsize") else []
    return built(_queue, (type(waiting), options, _start_method(waiting._rlock), *peeked, is_closed), state)


@rebuilder("multiprocessing.queue")
def _queue(kind: type, options: list[int], method: str, data: bytes, count: int, is_closed: bool) -> Any:
    waiting = blank(kind)
    _standard_bases(kind)[0].__init__(waiting, *options, ctx=_context(method))
    if data:
        os.write(waiting._writer.fileno(), data)
    for _ in range(count if options else 0):
        waiting._sem.acquire()
    if is_closed:
        waiting.close()
    return waiting


def _reduce_process(process: Any, packing: Packing) -> Any:
    if process is multiprocessing.current_process():
        return multiprocessing.current_process, ()
    if not process._closed and process.is_alive():
        raise Alive("process")
    names = ("_target", "_args", "_kwargs", "_name", "_closed")
    state = _added(process) | {name: attribute for name, attribute in vars(process).items() if name in names}
    if child := process._popen:
        state["_popen"] = blank(type(child))
        vars(state["_popen"]).update(pid=child.pid, returncode=child.returncode, finalizer=None)
    return built(_process, (type(process), process.daemon), state)


@rebuilder("multiprocessing.process")
def _process(kind: type, daemon: bool) -> Any:
    process = blank(kind)
    multiprocessing.process.BaseProcess.__init__(process, daemon=daemon)
    return process


def _reduce_pool(pool: Any, packing: Packing) -> Any:
    if pool._state != "TERMINATE" and not soon(lambda: not pool._cache):
        raise Alive(BUSY)
    refuse_in_call(packing, "pool")
    on_release(packing, pool.terminate)
    names = ("_processes", "_initializer", "_initargs", "_maxtasksperchild", "_ctx", "_state")
    state = _added(pool) | {name: getattr(pool, name) for name in names}
    return built(blank, (type(pool),), state, _finish_pool)


@rebuilder("multiprocessing.finish_pool")
def _finish_pool(pool: Any, state: dict[str, Any]) -> None:
    """Make a pool look ended until the take-over, when its children are forked from the whole notebook."""
    ended = rebuild_thread(threading.Thread, "ended", True, True)
    vars(pool).update(state, _pool=[], _cache={}, _terminate=bool)
    vars(pool).update(dict.fromkeys(("_worker_handler", "_task_handler", "_result_handler"), ended))
    if pool._state == "RUN":
        pool._state = "TERMINATE"
        options = pool._processes, pool._initializer, pool._initargs, pool._maxtasksperchild, pool._ctx
        on_take_over("a pool", lambda: _standard_bases(type(pool))[-1].__init__(pool, *options))


def _reduce_result(result: Any, packing: Packing) -> Any:
    if not (result.ready() if hasattr(result, "ready") else result._index == result._length):
        raise Alive("task")
    return by_attributes(result, _pool=None, _cache={}, _callback=None, _error_callback=None)


def _reduce_executor(pool: Any, packing: Packing) -> Any:
    if not soon(lambda: not pool._pending_work_items):
        raise Alive(BUSY)
    on_release(packing, pool.shutdown)
    names = ("_initializer", "_initargs", "_shutdown_thread", "_broken", "_max_tasks_per_child")
    state = _added(pool) | {name: getattr(pool, name) for name in names}
    return built(_executor, (type(pool), pool._max_workers, pool._mp_context), state)


@rebuilder("multiprocessing.executor")
def _executor(kind: type, size: int, context: Any) -> Any:
    pool = blank(kind)
    _standard_bases(kind)[0].__init__(pool, size, context)
    return pool


CARRIER = TableCarrier(
    {
        "multiprocessing.SemLock": _reduce_semaphore,
        "multiprocessing.Condition": _reduce_condition,
        "multiprocessing.Barrier": _reduce_barrier,
        "multiprocessing.SynchronizedBase": _reduce_shared,
        "multiprocessing.Queue": _reduce_queue,
        "multiprocessing.SimpleQueue": _reduce_queue,
        "multiprocessing.BaseProcess": _reduce_process,
        "multiprocessing.Pool": _reduce_pool,
        "multiprocessing.ApplyResult": _reduce_result,
        "multiprocessing.IMapIterator": _reduce_result,
        "concurrent.ProcessPoolExecutor": _reduce_executor,
    }
)
