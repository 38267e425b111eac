"""A device, as one entry of the inventory."""

from dataclasses import asdict, dataclass, field
from typing import Any


@dataclass(frozen=True)
class Holder:
    """A process that has memory on a device."""

    pid: int
    memory: int | None = None


@dataclass(frozen=True)
class Device:
    spec: str
    name: str
    uuid: str | None = None
    memory_free: int | None = None
    memory_total: int | None = None
    processes: list[Holder] = field(default_factory=list)
    frameworks: list[str] = field(default_factory=list)
    reason: str | None = None
    """Why the device cannot be used, or None if it can."""
    exclusive: bool = False
    unified: bool = False
    """Whether the device's memory is the machine's own."""

    @property
    def usable(self) -> bool:
        return self.reason is None

    @property
    def kind(self) -> str:
        return self.spec.partition(":")[0]

    def to_dict(self) -> dict[str, Any]:
        return {**asdict(self), "usable": self.usable}

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> "Device":
        fields = {name: value for name, value in data.items() if name != "usable"}
        return cls(**{**fields, "processes": [Holder(**holder) for holder in data["processes"]]})
