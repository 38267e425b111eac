"""Checking the likely devices while the notebook is idle, one at a time."""

import contextlib
import functools
from collections.abc import Callable

from ...core.errors import DeviceError
from ...core.platform.memory import host_memory
from ...core.target import Target
from ...selection import inventory
from ...selection.ahead import CheckAhead
from ...selection.preferences import Preferences
from ...selection.verify import Verification
from ...worker.template.messages import Start
from ..processes import forking
from ..processes.forking import Spawn
from .outlook import Outlook
from .share import NEEDS_FREE_BYTES

_ROOM_BYTES, _ROOM_SHARE = 2 << 30, 1 / 5


class ChecksAhead:
    def __init__(self, on_end: Callable[[], object]) -> None:
        self._on_end = on_end
        self._check: CheckAhead | None = None
        self._checked: set[str] = set()
        self._finished: Outlook | None = None

    def go_on(self, outlook: Outlook, forks_for: Callable[[Start], Spawn | None]) -> bool:
        """Begin the next check, unless one is running. Return whether none is left."""
        if self._check and not self._check.is_done.is_set():
            return False
        self._check = None
        is_due = outlook is not self._finished and host_memory()[0] >= NEEDS_FREE_BYTES
        for start in outlook.checks if is_due else ():
            target, preferences = start.target, outlook.preferences
            launcher = forking.for_probes(functools.partial(forks_for, start))
            with contextlib.suppress(DeviceError):  # a switch will say what is wrong
                verification = Verification(
                    target, preferences.worker_env(), outlook.in_use, is_ahead=True, launcher=launcher
                )
                if not verification.open_keys <= self._checked and _has_room(target, preferences):
                    self._checked |= verification.open_keys
                    self._check = CheckAhead(verification, self._on_end, is_on_cpu=target.on_cpu)
                    return False
        self._finished = outlook
        return True

    def pause(self, pause: bool) -> None:
        if check := self._check:
            check.pause(pause)

    def under_way(self, key: str) -> Callable[[], None] | None:
        """Return how to wait for the probe with this key, if it has begun."""
        if not ((check := self._check) and key in check.keys):
            return None
        check.hurry()
        return check.wait

    def cancel(self) -> None:
        check, self._check, self._finished = self._check, None, None
        if check and not check.is_done.is_set():
            check.cancel()
            self._checked -= check.keys


def _has_room(target: Target, preferences: Preferences) -> bool:
    """Whether a probe that nobody has asked for would be in nobody's way on a target's cards."""
    return not (target.exclusive or target.unified) and all(
        card.memory_free is None
        or card.memory_free >= max(_ROOM_BYTES, _ROOM_SHARE * (card.memory_total or 0))
        for card in inventory.cards_of(target, preferences, wait=False)
    )
