"""Guessing the next switch, once the user has shown that there may be one."""

import contextlib
import functools
import time
from collections.abc import Sequence

from ... import frameworks, hardware
from ...core import environment
from ...core.errors import DeviceError
from ...core.target import Target
from ...selection import inventory
from ...selection.preferences import Preferences
from ...selection.request import Request
from ...selection.resolve import resolve
from ...worker.events import ProcessState
from ...worker.requests.spare import Imports, ListImports
from ..processes.executor import Executor
from ..processes.spare import Outlook, SparePool
from ..processes.spare_worker import Start
from . import requests
from .states import Lost, Parked, Running, State, Stranded

_IDLE_BEFORE_START = 1.0
_CPU, _WITH_COUNT = Request("cpu"), Request("cpu", count=2)


class Foresight:
    def __init__(self, pool: SparePool) -> None:
        self._pool = pool
        self.is_expecting = self._has_worker = False
        self._named: Request | None = None
        """Where the notebook last was, in this kernel or in an earlier one."""
        self._quiet_since = 0.0
        self._due_after: float | None = None
        self._resolved: tuple[Preferences | None, dict[str, Target | None]] = (None, {})

    def expect(self, named: Request | None = None) -> None:
        self.is_expecting, self._named = True, self._named or named
        self.note_idle()

    def stop_expecting(self) -> None:
        if not self._has_worker:
            self.is_expecting, self._due_after = False, None
            self._pool.close()

    def note_move(self, before: State, after: State) -> None:
        self.is_expecting, self._has_worker = True, after.target is not None
        left, reached = before.target, after.target
        if left and left.is_selected and not (reached and reached.same_place(left)):
            self._named = requests.for_selected(left)
        if reached and reached.kernel:
            self._pool.close("it is for workers in the host's own environment")

    def note_idle(self) -> None:
        self._quiet_since = time.monotonic()
        self._due_after = _IDLE_BEFORE_START if self.is_expecting else None

    def due_in(self) -> float | None:
        if self._due_after is None or self._pool.is_busy:
            return None
        return self._quiet_since + self._due_after - time.monotonic()

    def review(self, state: State, process: ProcessState, executor: Executor) -> None:
        """It waits for nothing."""
        is_first, self._due_after = self._due_after == _IDLE_BEFORE_START, None
        env = process.preferences.worker_env()
        try:
            patience = environment.seconds(env, "DEVWIDGET_SPARE_IDLE", 1800)
        except DeviceError as error:
            self._pool.close(str(error))
            return
        if state.target and state.target.kernel:
            return
        if environment.spares_are_off(env):
            self._pool.close("turned off")
        elif not is_first:
            self._pool.close("retired after a long idle time")
        else:
            self._due_after = max(patience, _IDLE_BEFORE_START + 0.5)
            self._ask_for_imports(state, process, executor)

    def _ask_for_imports(self, state: State, process: ProcessState, executor: Executor) -> None:
        def prepare(imports: Imports) -> None:
            self._pool.prepare(functools.partial(self._outlook, state, process, imports))

        if isinstance(state, Parked) and not isinstance(state, Stranded):
            saved = state.snapshot.saved
            prepare(Imports.of(saved.setup, saved.libraries))
        elif not isinstance(state, Lost):
            executor.ask_in_turn(ListImports(), prepare)

    def _outlook(self, state: State, process: ProcessState, imports: Imports) -> Outlook:
        preferences = process.preferences
        in_use = state.frameworks_in_use if isinstance(state, Parked) else process.frameworks_in_use
        has_accelerator = bool(inventory.tpus()) or (
            inventory.gpus(preferences, wait=False)[0].spec != hardware.USUAL.kind
        )
        guesses = [
            *([requests.repeat(state.target, process)] if state.target else []),
            *([self._named] if self._named and not self._named.kernel else []),
            *([Request("auto")] if has_accelerator else []),
            _CPU,
            *([Request("xla")] if frameworks.TORCH.name in in_use else []),
        ]
        likely = self._targets(guesses, preferences)[:2]
        aims = list(likely) if imports.modules else likely[:1]
        # A visit from a worker takes two: one to get there, and one to come back.
        if imports.modules and (isinstance(state, Running) or len(likely) < 2):
            aims += likely[:1]
        # A card that this notebook uses may have no room for a probe, and a parked one has been given back.
        is_on_card = not state.target.on_cpu if state.target else process.status.frozen
        counted = (
            [_WITH_COUNT] if any(frameworks.ADAPTERS[one].counts_devices("cpu") for one in in_use) else []
        )
        checks = [
            one
            for one in (*likely, *self._targets([_CPU, *counted], preferences))
            if one.is_selected and (one.on_cpu or not (is_on_card or one.exclusive or one.unified))
        ]
        starts = [Start.of(one, preferences, process.folder, imports) for one in aims]
        return Outlook(starts, checks, preferences.worker_env(), in_use, has_accelerator)

    def _targets(self, guesses: Sequence[Request], preferences: Preferences) -> list[Target]:
        """The answers are kept, or `auto` would go from card to card."""
        if self._resolved[0] != preferences:
            self._resolved = (preferences, {})
        known, found = self._resolved[1], list[Target]()
        for request in guesses:
            if repr(request) not in known:
                known[repr(request)] = None
                with contextlib.suppress(DeviceError):
                    known[repr(request)] = resolve(request, preferences)
            if (target := known[repr(request)]) and not any(map(target.same_place, found)):
                found.append(target)
        return found
