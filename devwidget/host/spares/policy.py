"""When to have spares, and for which switches: a guess, made once the user has shown that one may come."""

import contextlib
import functools
import time
from collections.abc import Sequence
from dataclasses import dataclass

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
from .pool import Outlook, SparePool
from .spare_worker import Start

_IDLE_BEFORE_START = 1.0
_CPU, _WITH_COUNT = Request("cpu"), Request("cpu", count=2)


@dataclass(frozen=True)
class Situation:
    """Where the notebook is, as far as that bears on its next switch."""

    target: Target | None
    process: ProcessState
    restart: Request
    """The request for a worker like the present one."""
    frameworks_in_use: list[str]
    is_in_worker: bool
    imports: Imports | Executor | None
    """The notebook's imports, or the process that can list them. None if its variables are lost."""


class SparePolicy:
    def __init__(self, pool: SparePool) -> None:
        self._pool = pool
        self.is_expecting = self._has_worker = False
        self._last_device: Request | None = None
        """The request for where the notebook last was, in this kernel or in an earlier one."""
        self._quiet_since = 0.0
        self._due_after: float | None = None
        self._resolved: tuple[Preferences | None, dict[str, Target | None]] = (None, {})

    def expect(self, named: Request | None = None) -> None:
        self.is_expecting, self._last_device = True, self._last_device or named
        self.note_idle()

    def stop_expecting(self) -> None:
        if not self._has_worker:
            self.is_expecting, self._due_after = False, None
            self._pool.close()

    def note_move(self, left: Request | None, reached: Target | None) -> None:
        """Record a move. `left` leads back to the device that the notebook has left, if it has left one."""
        self.is_expecting, self._has_worker = True, reached is not None
        self._last_device = left or self._last_device
        if reached and reached.kernel:
            self._pool.close("it is for workers in the host's own environment")

    def note_idle(self) -> None:
        self._quiet_since = time.monotonic()
        self._due_after = _IDLE_BEFORE_START if self.is_expecting else None

    def due_in(self) -> float | None:
        if self._due_after is None or self._pool.is_busy:
            return None
        return self._quiet_since + self._due_after - time.monotonic()

    def review(self, situation: Situation) -> None:
        """Have the pool prepare the likely switches, or retire its spares. This waits for nothing."""
        is_first, self._due_after = self._due_after == _IDLE_BEFORE_START, None
        env = situation.process.preferences.worker_env()
        try:
            patience = environment.seconds(env, "DEVWIDGET_SPARE_IDLE", 1800)
        except DeviceError as error:
            self._pool.close(str(error))
            return
        if situation.target and situation.target.kernel:
            return
        if environment.spares_are_off(env):
            self._pool.close("turned off")
        elif not is_first:
            self._pool.close("retired after a long idle time")
        else:
            self._due_after = max(patience, _IDLE_BEFORE_START + 0.5)
            self._ask_for_imports(situation)

    def _ask_for_imports(self, situation: Situation) -> None:
        def prepare(imports: Imports) -> None:
            self._pool.prepare(functools.partial(self._outlook, situation, imports))

        if isinstance(situation.imports, Imports):
            prepare(situation.imports)
        elif situation.imports:
            situation.imports.ask_in_turn(ListImports(), prepare)

    def _outlook(self, situation: Situation, imports: Imports) -> Outlook:
        process, in_use = situation.process, situation.frameworks_in_use
        preferences = process.preferences
        has_accelerator = bool(inventory.tpus()) or (
            inventory.gpus(preferences, wait=False)[0].spec != hardware.USUAL.kind
        )
        guesses = [
            *([situation.restart] if situation.target else []),
            *([self._last_device] if self._last_device and not self._last_device.kernel else []),
            *([Request("auto")] if has_accelerator else []),
            _CPU,
            *([Request("xla")] if frameworks.TORCH.name in in_use else []),
        ]
        likely = self._targets(guesses, preferences)[:2]
        aims = list(likely) if imports.modules else likely[:1]
        # A visit from a worker takes two: one to get there, and one to come back.
        if imports.modules and (situation.is_in_worker or len(likely) < 2):
            aims += likely[:1]
        # A card that this notebook uses may have no room for a probe, and a parked one has been given back.
        is_on_card = not situation.target.on_cpu if situation.target else process.status.frozen
        counted = (
            [_WITH_COUNT] if any(frameworks.ADAPTERS[name].counts_devices("cpu") for name in in_use) else []
        )
        checks = [
            target
            for target in (*likely, *self._targets([_CPU, *counted], preferences))
            if target.is_selected
            and (target.on_cpu or not (is_on_card or target.exclusive or target.unified))
        ]
        starts = [Start.of(target, preferences, process.folder, imports) for target in aims]
        return Outlook(starts, checks, preferences.worker_env(), in_use, has_accelerator)

    def _targets(self, guesses: Sequence[Request], preferences: Preferences) -> list[Target]:
        """Resolve the guesses to distinct targets.

        The answers are cached, or `auto` would go from card to card.
        """
        if self._resolved[0] != preferences:
            self._resolved = (preferences, {})
        resolved, targets = self._resolved[1], list[Target]()
        for request in guesses:
            if repr(request) not in resolved:
                resolved[repr(request)] = None
                with contextlib.suppress(DeviceError):
                    resolved[repr(request)] = resolve(request, preferences)
            if (target := resolved[repr(request)]) and not any(map(target.same_place, targets)):
                targets.append(target)
        return targets
