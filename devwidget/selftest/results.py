"""What the selftest has found."""

import textwrap
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from ..core.text import plural
from ..selection.doctor import versions_line

Outcome = Literal["passed", "failed", "skipped"]
REACHED = "device reached"
Progress = Callable[[str], None]


@dataclass(frozen=True)
class Result:
    name: str
    result: Outcome
    detail: str


@dataclass
class Report:
    device: str
    hardware: str
    versions: dict[str, str | None]
    checks: list[Result] = field(default_factory=list)
    seconds: float = 0
    doctor: str | None = None
    """The doctor's report, after a failure."""

    @property
    def has_passed(self) -> bool:
        is_reached = any(check.name == REACHED and check.result == "passed" for check in self.checks)
        return is_reached and all(check.result != "failed" for check in self.checks)

    def to_dict(self) -> dict[str, Any]:
        return {**asdict(self), "passed": self.has_passed}

    def __str__(self) -> str:
        lines = [
            f"devwidget selftest on {self.device}" + (f" ({self.hardware})" if self.hardware else ""),
            "",
        ]
        for check in self.checks:
            mark = check.result.upper() if check.result == "failed" else check.result
            lines.append(f"{mark:8}{check.name}: {textwrap.indent(check.detail, ' ' * 10).strip()}")
        outcomes = [check.result for check in self.checks]
        counts = ", ".join(
            f"{outcomes.count(outcome)} {outcome}" for outcome in ("passed", "failed", "skipped")
        )
        verdict = "PASSED" if self.has_passed else "FAILED"
        lines += ["", f"{verdict}: {plural(len(outcomes), 'check')} in {self.seconds:.0f} s; {counts}."]
        if self.doctor:
            return "\n".join([*lines, "", "The doctor:", self.doctor])
        return "\n".join([*lines, versions_line(self.versions)])
