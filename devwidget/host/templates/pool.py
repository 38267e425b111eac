"""Keeping the templates in step with the notebook, and handing one to a move."""

import contextlib
import threading
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import msgspec

from ...core import debugger, environment, interrupts
from ...core.errors import DeviceError, describe
from ...core.platform import forks, kept_forks
from ...core.platform.cores import Load
from ...core.protocol import Json
from ...core.target import Target
from ...selection.preferences import Preferences
from ...selection.verify import UnderWay
from ...worker.events import Needs
from ...worker.template.messages import Start
from ..processes import forking
from ..processes.forking import Spawn
from ..processes.progress import Progress
from .checks import ChecksAhead
from .outlook import Forecaster, Outlook, Situation
from .source import TemplateSource
from .stock import MOST, SHORT, Stock
from .template import OUTDATED, Template

_IDLE_SECONDS = 1.0
"""How long after a cell the notebook counts as idle."""
_PACING_SECONDS, _REVIEW_SECONDS = 0.25, 10


class TemplatePool(TemplateSource):
    """A thread of its own follows the notebook, except during a move. Any thread may bring news."""

    def __init__(self) -> None:
        self._lock = threading.Condition(threading.RLock())
        # A launch waits for a pipe to close. A cell's fork in the middle of it would keep that pipe open.
        forks.wait_for(self._lock)
        self._stock, self._checks = Stock(self.review), ChecksAhead(self.review)
        self._situation, self._forecaster = Situation(), Forecaster()
        self._load = Load()
        self.is_expecting = self.is_busy = False
        self._has_thread = self._has_news = self._is_moving = self._is_ready = self._is_idle_noted = False
        self._used_at = time.time()

    @property
    def folder(self) -> str:
        return str(self._stock.folder)

    @property
    def under_way(self) -> UnderWay:
        return self._checks.under_way

    def describe(self) -> Json:
        return self._stock.describe(is_ready=self._is_ready)

    def expect(self) -> None:
        """Have a template from now on, since the user has shown that a switch may come."""
        self.is_expecting, self._is_idle_noted, self._used_at = True, False, time.time()
        self.review()

    def note(self, **changes: Any) -> None:
        """Change fields of the `Situation`."""
        with self._lock:
            if (situation := replace(self._situation, **changes)) != self._situation:
                self._situation, self._is_ready = situation, False
                self.review()

    def note_needs(self, needs: Needs) -> None:
        with self._lock:  # a new worker has not seen the imports and calls of the last
            earlier = self._situation.needs or needs
            needs = msgspec.structs.replace(
                needs,
                set_by_imports=earlier.set_by_imports | needs.set_by_imports,
                called_on=needs.called_on or earlier.called_on,
            )
            self.note(needs=needs)

    def amend_needs(self, **changes: Any) -> None:
        with self._lock:
            if needs := self._situation.needs:
                self.note(needs=msgspec.structs.replace(needs, **changes))

    @property
    def _set_by_imports(self) -> dict[str, str]:
        return self._situation.needs.set_by_imports if self._situation.needs else {}

    def set_busy(self, is_busy: bool) -> None:
        self.is_busy, self._used_at = is_busy, time.time()
        self._is_idle_noted = False
        self._checks.pause(is_busy)

    def idle_in(self) -> float | None:
        """Return when `note_idle` is due, if it is."""
        if self.is_busy or self._is_idle_noted or not self.is_expecting:
            return None
        return self._used_at + _IDLE_SECONDS - time.time()

    def note_idle(self) -> None:
        self._is_idle_noted = True

    def review(self) -> None:
        with self._lock:
            self._has_news = True
            self._lock.notify_all()
            if self.is_expecting and not self._has_thread:
                self._has_thread = True
                debugger.unseen_thread("devwidget templates", self._follow)

    def close(self, reason: str) -> None:
        with self._lock:
            for template in self._stock.templates:
                self._stock.retire(template, reason)
            self._stock.why_none = reason
            self._checks.cancel()

    def stop(self) -> None:
        self.is_expecting = False
        self.close("there is no worker")

    # Following the notebook.

    def _follow(self) -> None:
        wait = None
        while True:
            with self._lock:
                self._lock.wait_for(lambda: self._has_news, wait)
                self._has_news, situation = False, self._situation
            try:
                wait = self._take_step(situation)
            except (DeviceError, OSError) as error:
                self.close(describe(error))
                wait = None

    def _take_step(self, situation: Situation) -> float | None:
        """Bring the templates closer to a situation. Return how soon to look again without news."""
        if self._is_moving or not (self.is_expecting and situation.needs):
            return None
        env = situation.needs.preferences.worker_env()
        patience = max(environment.seconds(env, "DEVWIDGET_SPARE_IDLE", 1800), _IDLE_SECONDS + 0.5)
        idle_for = 0 if self.is_busy else time.time() - self._used_at
        if environment.spares_are_off(env):
            raise DeviceError("turned off")
        if situation.target and situation.target.kernel:
            raise DeviceError("it is for workers in the host's own environment")
        if idle_for > patience:
            raise DeviceError("retired after a long idle time")
        outlook = self._forecaster.outlook(situation)  # without the lock: a driver may be slow to answer
        with self._lock:
            if situation is self._situation and self.is_expecting and not self._is_moving:
                self._provide(outlook, is_idle=idle_for >= _IDLE_SECONDS)
                self._pace()
        return _PACING_SECONDS if self._stock.growing else min(_REVIEW_SECONDS, patience - idle_for)

    def _provide(self, outlook: Outlook, *, is_idle: bool) -> None:
        """Follow the likeliest start at all times. All else waits until that is done and nothing runs."""
        stock, claimed = self._stock, list[Template]()
        stock.forget_ended()
        stock.keep_within_share(self._used_at)
        for start in outlook.starts:
            template = stock.best(start, [other for other in claimed if not other.can_fork])
            if template in claimed or len(claimed) == MOST:
                continue
            is_due = not claimed or (is_idle and not stock.growing)
            if template := template or (stock.launch(start, self._used_at) if is_due else None):
                claimed.append(template)
                stock.put_first(claimed)
                request = stock.request_for(template, start, has_accelerator=outlook.has_accelerator)
                is_behind = request.modules or template.contents.path != start.imports.path
                if is_due and is_behind and template.is_idle.is_set():
                    template.grow(request)
        if stock.growing:
            self._is_ready = False
        elif is_idle:
            for template in stock.templates[len(claimed) :]:
                stock.retire(template, OUTDATED)
            self._is_ready = self._checks.go_on(outlook, self._forks_for)

    def _forks_for(self, start: Start) -> Spawn | None:
        template = self._stock.best(start)
        return template.spawn if template and template.can_fork else None

    def _pace(self) -> None:
        """Let imports run at low priority, and beside a cell only on a core that is free."""
        if growing := self._stock.growing:
            has_core = self._load.has_free_core([template.pid for template in growing])
            for template in growing:
                template.hold_back(is_paused=self.is_busy and not has_core)
        else:
            self._load = Load()

    # A move.

    @contextlib.contextmanager
    def during_move(self) -> Iterator[None]:
        was_busy = self.is_busy
        with self._lock:
            self._is_moving = True
        self.set_busy(True)
        try:
            yield
        finally:
            self._is_moving = False
            self.set_busy(was_busy)
            self.review()

    def at_once(self, target: Target, preferences: Preferences) -> Spawn | None:
        with self._lock:
            if (needs := self._situation.needs) and not environment.spares_are_off(preferences.worker_env()):
                start = needs.start(target, preferences)
                template = self._stock.best(start)
                if template and template.can_fork and template.is_idle.is_set():
                    return template.as_it_is()
        return None

    def for_probes(self, start: Start, progress: Progress) -> Spawn | None:
        return self.for_worker(start, progress) if kept_forks.ARE_SAFE else None

    def for_worker(self, start: Start, progress: Progress) -> Spawn | None:
        if environment.spares_are_off(start.env):
            return None
        start = msgspec.structs.replace(start, set_by_imports=self._set_by_imports)
        # A new template takes as long as a cold start, and then serves the next switches too.
        stock, may_launch, asked = self._stock, kept_forks.ARE_SAFE, None
        while True:
            with self._lock:
                stock.forget_ended()
                if not (template := stock.best(start)) and may_launch:
                    template, may_launch = stock.launch(start, self._used_at), False
                if template is None:
                    return None
                stock.put_first([template])
                if template is asked:
                    return template.as_it_is()
                template.hurry()
                if template.is_idle.is_set():  # even with all modules, it must say that they are up to date
                    has_accelerator = self._forecaster.has_accelerator or not start.target.on_cpu
                    template.grow(stock.request_for(template, start, has_accelerator=has_accelerator))
                    asked = template
            _wait_for(template, environment.start_timeout(start.env), progress)

    def give_way(self) -> bool:
        """End the templates for a switch that needs their memory. Return whether there were any."""
        had_some = bool(self._stock.templates)
        self.close(SHORT)
        return had_some


def _wait_for(template: Template, timeout: float, progress: Progress) -> None:
    """Wait until a template has answered or ended. Only an import has a reason to sleep."""
    if template.is_importing:
        progress.step("importing modules")
        progress.follow(template)
        has_answered = interrupts.wait(template.is_idle.wait, timeout)
    else:
        has_answered = forking.wait_while_working(template.pid, template.is_idle.wait)
    if not has_answered:
        template.end("the template gave no answer")
