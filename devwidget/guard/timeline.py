"""Which deadlines this process has passed, and where each was passed."""

import sys
from collections.abc import Callable

from .. import frameworks, hardware
from ..core import import_hooks
from ..core.errors import describe
from ..core.setting import NUMPY_IMPORT, PROCESS_START, Setting
from ..core.status import FrameworkStatus, Place
from ..frameworks.adapter import Adapter


class Timeline:
    def __init__(self, here: Callable[[], Place | None], on_start: Callable[[Adapter], None]) -> None:
        self.here = here
        self._on_start = on_start
        self.passed: dict[str, Place | None] = {PROCESS_START: None}
        self._started: dict[str, Place | None] = {}
        self._unreadable: dict[str, str] = {}
        self._failures: dict[str, tuple[str, Place | None]] = {}

    def poll(self) -> bool:
        """Look for milestones passed since the last look. True if there are any."""
        now = [PROCESS_START, *(f"{name}:start" for name in self._failures)]
        now += [NUMPY_IMPORT] if "numpy" in sys.modules else []
        just_started = []
        for adapter in frameworks.imported():
            now.append(f"{adapter.name}:import")
            try:
                if adapter.started():
                    now += adapter.milestones()
                    just_started += [] if adapter.name in self._started else [adapter]
                else:
                    self._started.pop(adapter.name, None)  # it has cleared its backends
                self._unreadable.pop(adapter.name, None)
            except (AttributeError, KeyError) as error:
                self._unreadable[adapter.name] = describe(error)
        now += [f"{kind}:start" for kind, vendor in hardware.VENDORS.items() if vendor.started()]
        if not just_started and self.passed.keys() == set(now):
            return False
        here = self.here()
        self.passed = {name: self.passed.get(name, here) for name in dict.fromkeys(now)}
        for adapter in just_started:
            self._started[adapter.name] = self.passed.get(f"{adapter.name}:start", here)
            self._on_start(adapter)
        return True

    def missed(self, setting: Setting, value: str | None) -> list[str]:
        """The deadlines of a setting that have passed."""
        deadlines = list(setting.deadlines)
        if setting.early_key and setting.early_key[0] in (value or ""):
            deadlines.insert(0, setting.early_key[1])
        return [deadline for deadline in deadlines if deadline in self.passed]

    def story(self, milestone: str) -> str:
        """What happened at a milestone and where, as a clause."""
        owner, _, moment = milestone.partition(":")
        if milestone == PROCESS_START:
            return "it is read only when a process starts"
        if owner in self._failures and moment == "start":
            what = f"{owner} failed to start"
        elif moment == "start" and owner in self._started:
            what = f"{owner} started on {frameworks.ADAPTERS[owner].hardware().upper()}"
        else:
            verb = {"import": "was imported", "tensor": "made its first tensor", "start": "started"}[moment]
            what = f"{hardware.vendor_of(owner).driver or owner} {verb}"
        place = self.passed[milestone]
        return f"{what} in {place}" if place else f"{what} earlier"

    def note_error(self, error: BaseException) -> None:
        for adapter in frameworks.imported():
            if isinstance(error, RuntimeError) and any(text in str(error) for text in adapter.fatal_errors):
                self._failures.setdefault(adapter.name, (describe(error), self.here()))

    @property
    def broken(self) -> bool:
        return bool(self._failures)

    @property
    def frozen(self) -> bool:
        return bool(self._started or self._failures) or any(
            f"{kind}:start" in self.passed for kind in hardware.VENDORS
        )

    def waiting_for_silent_start(self) -> bool:
        return any(one.starts_silently and one.name not in self._started for one in frameworks.imported())

    def framework(self, name: str, *, installed: bool) -> FrameworkStatus:
        adapter = frameworks.ADAPTERS[name]
        if name in self._failures:
            return FrameworkStatus("failed", None, self._failures[name][1], self._failures[name][0])
        if name in import_hooks.failures:
            return FrameworkStatus("failed", note=f"its import failed: {import_hooks.failures[name]}")
        if not adapter.module:
            return FrameworkStatus("unloaded" if installed else "absent")
        if name in self._unreadable:
            return FrameworkStatus(
                "imported", note=f"cannot tell whether this version has started ({self._unreadable[name]})"
            )
        if name in self._started:
            return FrameworkStatus("frozen", adapter.devices(), self._started[name])
        return FrameworkStatus("imported")
