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
    """After a failure."""

    @property
    def has_passed(self) -> bool:
        is_reached = any(one.name == REACHED and one.result == "passed" for one in self.checks)
        return is_reached and all(one.result != "failed" for one in self.checks)

    def to_dict(self) -> dict[str, Any]:
        return {**asdict(self), "passed": self.has_passed}

    def __str__(self) -> str:
        lines = [
            f"devwidget selftest on {self.device}" + (f" ({self.hardware})" if self.hardware else ""),
            "",
        ]
        for one in self.checks:
            mark = one.result.upper() if one.result == "failed" else one.result
            lines.append(f"{mark:8}{one.name}: {textwrap.indent(one.detail, ' ' * 10).strip()}")
        outcomes = [one.result for one in self.checks]
        counts = ", ".join(f"{outcomes.count(one)} {one}" for one in ("passed", "failed", "skipped"))
        verdict = "PASSED" if self.has_passed else "FAILED"
        lines += ["", f"{verdict}: {plural(len(outcomes), 'check')} in {self.seconds:.0f} s; {counts}."]
        if self.doctor:
            return "\n".join([*lines, "", "The doctor:", self.doctor])
        return "\n".join([*lines, versions_line(self.versions)])
