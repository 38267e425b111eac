"""Which deadlines this process has passed, and where each was passed."""

import re
import sys
from collections.abc import Callable

from .. import frameworks, hardware
from ..core import import_hooks
from ..core.errors import describe
from ..core.setting import PROCESS_START, Setting
from ..core.status import FrameworkStatus, Place
from ..frameworks.adapter import Adapter


class Timeline:
    def __init__(self, here: Callable[[], Place | None], on_start: Callable[[Adapter], None]) -> None:
        self.here = here
        self._on_start = on_start
        self.passed: dict[str, Place | None] = {PROCESS_START: None}
        self._started: dict[str, Place | None] = {}
        self._unreadable: dict[str, str] = {}
        self._unseen: dict[str, str] = {}
        """For each framework of which a private name has vanished, why its settings may be misjudged."""
        self._failures: dict[str, tuple[str, Place | None]] = {}
        self._failed_starts: dict[str, tuple[str, Place | None]] = {}
        """The failed starts, which unlike the fatal `_failures` can be tried again."""
        self.imports_behind: dict[str, list[str]] = {}
        """For each start that an import has brought about, the packages that may be to blame."""
        self.strays: dict[str, FrameworkStatus] = {}
        """The status of each framework that has used an unselected device without starting a runtime."""

    def note_unseen(self, framework: str, error: Exception) -> None:
        self._unseen[framework] = f"some settings of this version cannot be watched ({describe(error)})"

    def poll(self, imported: str | None = None) -> bool:
        """Look for milestones passed since the last look, perhaps by an import. True if there are any."""
        reached = [PROCESS_START, *(f"{name}:start" for name in self._failures)]
        reached += [name for name, module in frameworks.LIBRARY_IMPORTS.items() if module in sys.modules]
        just_started = []
        for adapter in frameworks.imported():
            reached.append(f"{adapter.name}:import")
            try:
                if adapter.started():
                    reached += adapter.milestones()
                    if adapter.name not in self._started:
                        just_started.append(adapter)
                else:
                    self._started.pop(adapter.name, None)  # it has cleared its backends
                self._unreadable.pop(adapter.name, None)
            except (AttributeError, KeyError) as error:
                self._unreadable[adapter.name] = describe(error)
        reached += [f"{kind}:start" for kind, vendor in hardware.VENDORS.items() if vendor.started()]
        if not just_started and self.passed.keys() == set(reached):
            return False
        here = self.here()
        if blamed := [imported.partition(".")[0]] if imported else _packages_imported_at(here):
            self.imports_behind |= {
                milestone: blamed
                for milestone in reached
                if milestone.endswith(":start") and milestone not in self.passed
            }
        self.passed = {milestone: self.passed.get(milestone, here) for milestone in dict.fromkeys(reached)}
        for adapter in just_started:
            self._started[adapter.name] = self.passed.get(f"{adapter.name}:start", here)
            self._on_start(adapter)
        return True

    def starters(self) -> list[str]:
        """The packages whose import may have started a runtime."""
        return sorted({name for names in self.imports_behind.values() for name in names})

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
        if owner in self._failures | self._failed_starts and moment == "start":
            what = f"{owner} failed to start"
        elif moment == "start" and owner in self._started:
            what = f"{owner} started on {frameworks.ADAPTERS[owner].hardware().upper()}"
        else:
            verb = {"import": "was imported", "tensor": "made its first tensor", "start": "started"}[moment]
            what = f"{hardware.vendor_of(owner).driver or owner} {verb}"
        place = self.passed.get(milestone)
        return f"{what} in {place}" if place else f"{what} earlier"

    def note_error(self, error: BaseException) -> None:
        for adapter in frameworks.imported():
            if cause := adapter.fatal_cause(error):
                self._failures.setdefault(adapter.name, (describe(cause), self.here()))

    def note_start(self, framework: str, error: BaseException | None) -> bool:
        """Record how a framework's start has ended, and return whether that is news."""
        had_failed = self._failed_starts.pop(framework, None) is not None
        if error:
            self._failed_starts[framework] = (describe(error), self.here())
        return had_failed != bool(error)

    def holders(self) -> dict[str, str]:
        """The story of each framework that holds an accelerator."""
        started = (frameworks.ADAPTERS[name] for name in list(self._started))
        return {
            adapter.name: self.story(f"{adapter.name}:start")
            for adapter in started
            if adapter.holds_accelerator()
        }

    @property
    def broken(self) -> bool:
        return bool(self._failures)

    @property
    def frozen(self) -> bool:
        return bool(self._started or self._failures) or any(
            f"{kind}:start" in self.passed for kind in hardware.VENDORS
        )

    def waiting_for_silent_start(self) -> bool:
        return any(
            adapter.starts_silently and adapter.name not in self._started for adapter in frameworks.imported()
        )

    def framework(self, name: str, *, installed: bool) -> FrameworkStatus:
        adapter = frameworks.ADAPTERS[name]
        if failure := self._failures.get(name) or self._failed_starts.get(name):
            return FrameworkStatus("failed", None, failure[1], failure[0])
        if name in import_hooks.failures:
            return FrameworkStatus("failed", note=f"its import failed: {import_hooks.failures[name]}")
        if not adapter.module:
            return FrameworkStatus("unloaded" if installed else "absent")
        if name in self._unreadable:
            return FrameworkStatus(
                "imported", note=f"cannot tell whether this version has started ({self._unreadable[name]})"
            )
        if name in self._started:
            note = "; ".join(filter(None, [adapter.note(), self._unseen.get(name)]))
            return FrameworkStatus("frozen", adapter.devices(), self._started[name], note)
        return self.strays.get(name, FrameworkStatus("imported", note=self._unseen.get(name, "")))


def _packages_imported_at(place: Place | None) -> list[str]:
    statement = re.match(r"from\s+(\w+)[^;]*$|import\s([^;#]+)(#|$)", place.source) if place else None
    return re.findall(r"(?:^|,)\s*(\w+)", statement[1] or statement[2]) if statement else []
