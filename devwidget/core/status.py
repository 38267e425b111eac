"""The status of a process: its device, and what each framework has done."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

State = Literal["absent", "unloaded", "imported", "frozen", "failed"]


@dataclass(frozen=True)
class Place:
    """A line of a notebook."""

    cell: int
    line: int
    source: str = ""
    cell_id: str | None = None

    def __str__(self) -> str:
        return f"cell {self.cell}, line {self.line}" + (f" ({self.source})" if self.source else "")

    def position(self) -> dict[str, int]:
        return {"cell": self.cell, "line": self.line}


@dataclass(frozen=True)
class FrameworkStatus:
    state: State
    devices: list[str] | None = None
    frozen_by: Place | None = None
    note: str = ""

    def to_dict(self) -> dict[str, Any]:
        result: dict[str, Any] = {"state": self.state}
        if self.devices is not None:
            result["devices"] = list(self.devices)
        if self.state == "frozen" or self.frozen_by:
            result["frozen_by"] = self.frozen_by.position() if self.frozen_by else None
        if self.frozen_by:
            result.update(source=self.frozen_by.source, cell_id=self.frozen_by.cell_id)
        if self.note:
            result["note"] = self.note
        return result

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "FrameworkStatus":
        position = data.get("frozen_by")
        place = Place(**position, source=data["source"], cell_id=data["cell_id"]) if position else None
        return cls(data["state"], data.get("devices"), place, data.get("note", ""))


@dataclass(frozen=True)
class Status:
    """What `devwidget.status()` returns. `device` is None until one is selected, `worker_pid` in the host."""

    device: str | None
    worker_pid: int | None
    frozen: bool
    frameworks: Mapping[str, FrameworkStatus]
    pending: Mapping[str, str | None] = field(default_factory=dict)
    count: int | None = None
    kernel: str | None = None
    guard: str = "warn"
    memory_policy: str | None = None
    spare: Mapping[str, Any] | None = None
    bridging: bool = False
    parked: bool = False
    idle_seconds: float | None = None
    why_not_parked: str | None = None
    autosave: bool = False
    checkpoint: Mapping[str, Any] | None = None
    """The last checkpoint's `cell`, `time` and `size`, and the paths that it is `without`."""
    why_no_checkpoint: str | None = "autosave is off"
    """Why there is no checkpoint, or why none has been written since the last."""
    held_by_host: str | None = None
    """A warning, if the cells have left the host kernel and it still holds an accelerator."""
    retargeted: Mapping[str, str] = field(default_factory=dict)
    """Each place whose device name a switch has changed, with the last device that was put there."""

    def to_dict(self) -> dict[str, Any]:
        return {
            **asdict(self),
            "frameworks": {name: framework.to_dict() for name, framework in self.frameworks.items()},
        }

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "Status":
        frameworks = {name: FrameworkStatus.from_dict(fields) for name, fields in data["frameworks"].items()}
        return cls(**{**data, "frameworks": frameworks})


@dataclass(frozen=True)
class Finding:
    """A result of the doctor's.

    `link` is the broken link (hardware, driver, mask, wheel, plugin, device or runtime), or `ok` if none is.
    """

    link: str
    message: str
    fix: str = ""
