"""What to make ready for the next switches: which templates, and which checks of devices."""

import contextlib
import functools
from dataclasses import dataclass

from ... import frameworks, hardware
from ...core.errors import DeviceError
from ...core.target import Target
from ...selection import inventory
from ...selection.preferences import Preferences
from ...selection.request import Request
from ...selection.resolve import resolve
from ...worker.events import Needs
from ...worker.template.messages import Start

_CPU, _WITH_COUNT = Request("cpu"), Request("cpu", count=2)


@dataclass(frozen=True)
class Situation:
    """Where the notebook is, as far as that bears on its next switch."""

    needs: Needs | None = None
    target: Target | None = None
    elsewhere: Target | Request | None = None
    """Where the notebook was before, in this kernel or in an earlier one."""
    is_on_card: bool = False


@dataclass(frozen=True)
class Outlook:
    starts: list[Start]
    """The likely starts, the likeliest first. As a rule, one template fits them all."""
    checks: list[Start]
    preferences: Preferences
    in_use: list[str]
    has_accelerator: bool


class Forecaster:
    def __init__(self) -> None:
        self._last: tuple[Situation, Outlook] | None = None
        self._resolved: tuple[Preferences | None, dict[str, Target | None]] = (None, {})

    @functools.cached_property
    def has_accelerator(self) -> bool:
        cards = inventory.gpus(Preferences(env={}), wait=False)
        return bool(inventory.tpus()) or cards[0].spec != hardware.USUAL.kind

    def outlook(self, situation: Situation) -> Outlook:
        if not (self._last and self._last[0] is situation):
            self._last = (situation, self._look(situation))
        return self._last[1]

    def _look(self, situation: Situation) -> Outlook:
        needs = situation.needs
        assert needs
        packages = {name.partition(".")[0] for name in needs.imports.modules}
        in_use = [name for name in frameworks.ADAPTERS if name in packages]
        first_choice = Request("auto") if self.has_accelerator else _CPU
        xla = Request("xla") if frameworks.TORCH.name in in_use else None
        guesses = [situation.target, situation.elsewhere, first_choice, needs.called_on, xla]
        likely = self._targets(guesses, needs.preferences)
        is_counted = any(frameworks.ADAPTERS[name].counts_devices("cpu") for name in in_use)
        on_cpu = self._targets([_CPU, _WITH_COUNT if is_counted else None], needs.preferences)
        # A card that this notebook uses may have no room for a probe, and a parked one has been given back.
        checks = [
            target
            for target in (*likely[:2], *on_cpu)
            if target.is_selected and (target.on_cpu or not situation.is_on_card)
        ]
        # A visit from a worker comes back, and may have used up a template that cannot fork.
        aims = [*likely[:2], *likely[:1], *likely[2:]] if situation.target and packages else likely

        has_accelerator = self.has_accelerator or not all(target.on_cpu for target in likely)
        starts, checked = (
            [needs.start(target, needs.preferences) for target in group] for group in (aims, checks)
        )
        return Outlook(starts, checked, needs.preferences, in_use, has_accelerator)

    def _targets(self, guesses: list[Target | Request | None], preferences: Preferences) -> list[Target]:
        targets = list[Target]()
        for guess in [guess for guess in guesses if guess and not guess.kernel]:
            target = guess if isinstance(guess, Target) else self._resolve(guess, preferences)
            if target and not any(map(target.same_place, targets)):
                targets.append(target)
        return targets

    def _resolve(self, request: Request, preferences: Preferences) -> Target | None:
        """Resolve a guess. The answers are cached, or `auto` would go from card to card."""
        if self._resolved[0] != preferences:
            self._resolved = (preferences, {})
        resolved = self._resolved[1]
        if repr(request) not in resolved:
            resolved[repr(request)] = None
            with contextlib.suppress(DeviceError):
                resolved[repr(request)] = resolve(request, preferences)
        return resolved[repr(request)]
