"""What is made ready for the next switch while the notebook is idle: spare workers, and devices' checks."""

import contextlib
import functools
import itertools
import math
import threading
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from ... import frameworks
from ...core import debugger
from ...core.environment import spares_are_off
from ...core.errors import DeviceError
from ...core.platform.memory import host_memory
from ...core.protocol import Json
from ...core.target import Target
from ...selection.ahead import CheckAhead
from ...selection.verify import Verification
from ..processes.executor import Progress
from ..processes.worker import WorkerEvents, WorkerProcess
from .spare_worker import Spare, Start

_NEEDS_FREE_BYTES = 2 << 30
_SHARE = 1 / 3
"""Of the memory that would be free without them, the most that the spares take together."""
_SHORT, _NOT_YET, _OUTDATED = "memory is short", "not started yet", "out of date"


@dataclass(frozen=True)
class Outlook:
    """What the next switches are likely to need."""

    starts: Sequence[Start]
    """The starts to have spares for, the likeliest first.

    Two get a spare each, and a third only if those are not alike.
    """
    checks: Sequence[Target]
    env: dict[str, str]
    """The user's environment, without any target's settings."""
    in_use: Collection[str]
    has_accelerator: bool


class SparePool:
    """The spares of one host.

    A thread of its own warms one spare at a time, beside one check. Both are paused while a cell runs.
    """

    def __init__(self, events: WorkerEvents) -> None:
        self._events = events
        self._lock = threading.Condition(threading.RLock())
        self._spares: list[Spare] = []
        self._check: CheckAhead | None = None
        self._checked: set[str] = set()
        self._look: Callable[[], Outlook] | None = None
        self._outlook: Outlook | None = None
        """The next likely switches, or None once their spares are ready."""
        self.is_busy = self._has_thread = self._is_complete = False
        self._unfit: dict[str, str] = {}
        """The modules that no spare can have, each with what its import does."""
        self._deaths = Counter[tuple[str, ...]]()
        self._last_size: tuple[set[str], int] = (set(), 0)
        """The modules of the last spare that was measured, and its bytes."""
        self._why_none = _NOT_YET

    def describe(self) -> Json:
        spares = [spare for spare in list(self._spares) if spare.worker.alive]
        if not spares:
            return {"state": "none", "reason": self._why_none}
        return {
            "state": "ready" if self._is_complete else "starting",
            "pid": spares[0].pid,
            "modules": spares[0].modules,
            "pids": [spare.pid for spare in spares],
            "left_out": dict(self._unfit),
        }

    def set_busy(self, is_busy: bool) -> None:
        with self._lock:
            self.is_busy = is_busy
            for spare in self._spares:
                spare.pause(is_busy and not spare.is_warm.is_set())
            if self._check:
                self._check.pause(is_busy)
            self._lock.notify_all()

    def prepare(self, look: Callable[[], Outlook]) -> None:
        """Get ready for the outlook that `look` returns, which may take its time. Any thread may call."""
        self._look = look
        debugger.unseen_thread("devwidget spares", self._follow, look)

    def _follow(self, look: Callable[[], Outlook]) -> None:
        try:
            outlook = look()
        except DeviceError as error:
            self.close(str(error))
            return
        with self._lock:
            if self._look is not look:
                return
            self._outlook = outlook
            self._retire_unwanted(outlook)  # at once, since the thread may be waiting for one of the others
            if self._has_thread:
                return
            self._has_thread = True
        try:
            while job := self._next_job():
                job()
        except BaseException:
            self._has_thread = False
            raise

    def _match(self, outlook: Outlook) -> list[tuple[Start, Spare | None]]:
        pairs, free = list[tuple[Start, Spare | None]](), list(self._spares)
        for start in outlook.starts:
            if len(pairs) < 2 or not all(spare and spare.fits(start) for _, spare in pairs):
                spare = _best(free, start)
                pairs.append((start, spare))
                free = [candidate for candidate in free if candidate is not spare]
        return pairs

    def _retire_unwanted(self, outlook: Outlook) -> None:
        self._retire_all_but([spare for _, spare in self._match(outlook) if spare], _OUTDATED)
        self._trim()

    def _next_job(self) -> Callable[[], object] | None:
        with self._lock:
            self._lock.wait_for(lambda: not (self.is_busy and self._outlook))
            job = None
            if outlook := self._outlook:
                self._retire_unwanted(outlook)
                check = self._running_check(outlook)
                job = self._next_warm_up(outlook) or (check.is_done.wait if check else None)
                self._is_complete = job is None
            if job is None:
                self._outlook, self._has_thread = None, False
            return job

    def _running_check(self, outlook: Outlook) -> CheckAhead | None:
        if self._check and not self._check.is_done.is_set():
            return self._check
        self._check = None
        for target in outlook.checks if host_memory()[0] >= _NEEDS_FREE_BYTES else ():
            with contextlib.suppress(DeviceError):  # a switch will say what is wrong
                verification = Verification(target, outlook.env, outlook.in_use, begins=False)
                if not verification.open_keys <= self._checked:
                    self._checked |= verification.open_keys
                    self._check = CheckAhead(verification, is_on_cpu=target.on_cpu)
                    break
        return self._check

    def _next_warm_up(self, outlook: Outlook) -> Callable[[], None] | None:
        for start, spare in self._match(outlook):
            modules = self._safe_modules(start, outlook)
            if modules is None or (spare and set(modules) <= set(spare.modules)):
                continue
            if not self._has_room(modules, spare):
                self._why_none = _SHORT
                return None
            if spare is None:
                self._spares.append(spare := Spare(start, self._events))
            spare.start, spare.modules = start, list(dict.fromkeys([*spare.modules, *modules]))
            spare.is_warm.clear()
            return functools.partial(self._warm_up, spare, outlook)
        return None

    def _safe_modules(self, start: Start, outlook: Outlook) -> list[str] | None:
        """Return the modules that a spare may import, or None if nothing works.

        After a module that is left out come only those that do not mind their order.
        """
        deaths = self._deaths[tuple(start.modules)]
        barred = frameworks.asking_at_import() if outlook.has_accelerator else []
        wanted = [name for name in start.modules if name.partition(".")[0] not in barred]
        first = [] if deaths else list(itertools.takewhile(lambda name: name not in self._unfit, wanted))
        preloadable = [name for name in wanted if name in frameworks.PRELOADABLE and name not in self._unfit]
        return list(dict.fromkeys([*first, *preloadable])) if deaths < 2 else None

    def _warm_up(self, spare: Spare, outlook: Outlook) -> None:
        try:
            spare.worker.wait_until_ready(math.inf)
            with self._lock:
                if spare in self._spares:
                    spare.set_background(True)
                    spare.pause(self.is_busy)  # a cell may have begun before there was a process to pause
            preloaded = spare.preload(has_accelerator=outlook.has_accelerator)
            if preloaded.culprit and preloaded.fault:
                self._unfit[preloaded.culprit] = preloaded.fault
            else:
                self._last_size = (set(spare.modules), spare.nbytes)
        except (DeviceError, KeyboardInterrupt) as error:
            if spare in self._spares:
                self._deaths[tuple(spare.start.modules)] += 1
                self._why_none = str(error).partition("\n")[0]
            spare.worker.kill()
        finally:
            with self._lock:
                spare.is_warm.set()
                spare.pause(False)
                self._spares = [member for member in self._spares if member.worker.alive]
                self._trim()

    def _has_room(self, modules: Collection[str], growing: Spare | None) -> bool:
        measured, nbytes = self._last_size
        expected = nbytes if measured <= set(modules) else 0
        return self._is_within_share(max(expected - (growing.nbytes if growing else 0), 0))

    def _is_within_share(self, more: int = 0) -> bool:
        free, held = host_memory()[0], sum(spare.nbytes for spare in self._spares)
        return free >= _NEEDS_FREE_BYTES and held + more <= _SHARE * (free + held)

    def _trim(self) -> None:
        while self._spares and not self._is_within_share():
            self._retire_all_but(self._spares[:-1], _SHORT)

    def _retire_all_but(self, kept: list[Spare], reason: str) -> None:
        retired, self._spares = [spare for spare in self._spares if spare not in kept], kept
        for spare in retired:
            self._why_none, self._is_complete = reason, False
            spare.worker.kill()

    def take(self, start: Start, progress: Progress) -> WorkerProcess | None:
        """Take a spare that equals a cold start out of the pool, if there is one."""
        while not spares_are_off(start.env):
            with self._lock:
                self._look = self._outlook = None  # they were for the old place
                self._is_complete = False
                if (spare := _best(self._spares, start)) is None:
                    break
                self._spares.remove(spare)
                self._why_none = _NOT_YET
            if spare.becomes(start, progress):
                return spare.worker
        return None

    def under_way(self, key: str) -> Callable[[], None] | None:
        """Return how to wait for the probe with this key, if it has begun."""
        with self._lock:
            if not (self._check and key in self._check.keys):
                return None
            self._check.hurry()
            return self._check.wait

    def give_way(self) -> bool:
        """End the spares for a switch that needs their memory. Return whether there were any."""
        had_some = bool(self._spares)
        self.close(_SHORT)
        return had_some

    def close(self, reason: str = "there is no worker") -> None:
        with self._lock:
            self._look = self._outlook = None
            self._retire_all_but([], reason)
            if (check := self._check) and not check.is_done.is_set():
                check.cancel()
                self._checked -= check.keys
            self._check, self._why_none = None, reason
            self._lock.notify_all()


def _best(spares: Sequence[Spare], start: Start) -> Spare | None:
    def merit(spare: Spare) -> tuple[object, ...]:
        return spare.is_warm.is_set(), len(spare.modules), spare.start.target.same_place(start.target)

    return max((spare for spare in spares if spare.fits(start)), key=merit, default=None)
