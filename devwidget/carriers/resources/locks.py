"""Reducers for locks and queues. Waiting threads stay behind, so these arrive with nobody waiting.

Events, semaphores and `queue.Queue` are ordinary objects that hold locks.
"""

import collections
import queue
import re
import sys
import threading
from typing import Any

from ...carry.api import Alive, Packing, Reducer, blank, rebuilder
from ...carry.ownership.staying_behind import require
from ...carry.reducer_helpers import added_attributes, built, by_attributes
from ...compat import referents
from ...core.modules import frames_outwards, is_users, module_of
from ...core.walk import globals_read, reachable

_MOMENT_SECONDS = 0.2
_HELD = "lock that a thread holds"


def _comes_free(lock: Any) -> bool:
    if is_free := lock.acquire(timeout=_MOMENT_SECONDS):
        lock.release()
    return bool(is_free)


def _is_in_a_threads_reach(lock: object) -> bool:
    tops = [top for ident, top in sys._current_frames().items() if ident != threading.get_ident()]
    frames = [frame for top in tops for frame in frames_outwards(top) if is_users(module_of(frame))]
    roots = [
        [*frame.f_locals.values(), *map(frame.f_globals.get, globals_read(frame.f_code))] for frame in frames
    ]
    return any(part is lock for part in reachable(roots))


def _reduce_lock(lock: Any, packing: Packing) -> Any:
    """Reduce a plain lock, which does not know its owner. Taken by a thread, it would never be released."""
    if lock.locked() and _is_in_a_threads_reach(lock):
        if not _comes_free(lock):
            raise Alive(_HELD)
        return _lock, (False, 0)
    return _lock, (False, int(lock.locked()))


def _reduce_reentrant(lock: Any, packing: Packing) -> Any:
    if lock._is_owned():
        return _lock, (True, int(re.findall(r"count=(\d+)", repr(lock))[0]))
    if not _comes_free(lock):
        raise Alive(_HELD)
    return _lock, (True, 0)


@rebuilder("io.lock")
def _lock(is_reentrant: bool, count: int) -> Any:
    lock = threading.RLock() if is_reentrant else threading.Lock()
    for _ in range(count):
        lock.acquire()
    return lock


def _reduce_condition(condition: Any, packing: Packing) -> Any:
    require(condition._lock, packing)
    state = condition._lock, added_attributes(condition, threading.Condition)
    return built(blank, (type(condition),), state, _finish_condition)


@rebuilder("io.finish_condition")
def _finish_condition(condition: Any, state: tuple[Any, dict[str, Any]]) -> None:
    threading.Condition.__init__(condition, state[0])  # each version takes other methods from the lock
    vars(condition).update(state[1])


def _reduce_barrier(barrier: Any, packing: Packing) -> Any:
    return by_attributes(barrier, _count=0)


def _reduce_local(local: Any, packing: Packing) -> Any:
    """Reduce a `threading.local` with this thread's values, and a subclass's arguments for other threads."""
    arguments: Any = (), {}
    if type(local).__init__ is not object.__init__:
        referents.LOCALS.require()
        arguments = referents.arguments_of_local(local)
    return built(_local, (type(local), *arguments), dict(vars(local)))


@rebuilder("io.local")
def _local(kind: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    return threading.local.__new__(kind, *arguments, **keywords)


def _reduce_simple_queue(waiting: Any, packing: Packing) -> Any:
    items = []
    if waiting.qsize():
        referents.QUEUES.require()
        items = referents.queued_items(waiting)
    state = items, getattr(waiting, "__dict__", {})
    return built(blank, (type(waiting),), state, _fill)


@rebuilder("io.fill_queue")
def _fill(waiting: Any, state: tuple[list[Any], dict[str, Any]]) -> None:
    getattr(waiting, "__dict__", {}).update(state[1])
    for item in state[0]:
        queue.SimpleQueue.put(waiting, item)


def _reduce_loop_bound(value: Any, packing: Packing) -> Any:
    """Reduce an asyncio lock or queue, which binds itself to the new loop when it is first used."""
    nobody = {name: collections.deque[Any]() for name in ("_waiters", "_getters", "_putters")}
    return by_attributes(value, _loop=None, **nobody)


REDUCERS: dict[str, Reducer] = {
    "_thread.lock": _reduce_lock,
    "_thread.RLock": _reduce_reentrant,
    "_thread._local": _reduce_local,
    "threading.Condition": _reduce_condition,
    "threading.Barrier": _reduce_barrier,
    "_queue.SimpleQueue": _reduce_simple_queue,
    "asyncio._LoopBoundMixin": _reduce_loop_bound,
}
