"""A request resolved against real hardware: all that a process needs to run on that device."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

UNSELECTED = "a new worker"
"""The spec of a restart that selects no device. It reads well in messages, and nobody can type it."""


@dataclass(frozen=True)
class Target:
    name: str
    """The canonical spec."""
    hardware: str = "cpu"
    """What computes: `cpu`, a vendor's type such as `cuda`, or a plugin's name."""
    count: int | None = None
    env: dict[str, str | None] = field(default_factory=dict)
    """The settings that choose the device. None unsets."""
    frameworks: list[str] = field(default_factory=list)
    """The frameworks that may be able to use the device."""
    unable: dict[str, str] = field(default_factory=dict)
    """The installed frameworks that cannot use the device, and why."""
    devices: dict[str, str] = field(default_factory=dict)
    """Where each framework keeps its arrays, in its own terms."""
    cards: list[str] = field(default_factory=list)
    first_card: int = 0
    """The first card's number inside the worker, which is 0 unless the vendor has no mask."""
    exclusive: bool = False
    unified: bool = False
    """Whether the cards' memory is the machine's own."""
    is_plugin: bool = False
    plugin_path: str | None = None
    default_device: bool = False
    kernel: str | None = None
    note: str = ""
    strict: bool = False
    gathers: bool = False
    """Whether the move here takes along what is on the CPU, even if --default-device was on before."""

    @property
    def is_selected(self) -> bool:
        return self.name != UNSELECTED

    @property
    def on_cpu(self) -> bool:
        return self.hardware == "cpu"

    @property
    def has_accelerator(self) -> bool:
        """Whether some framework tells its device from the CPU, as XLA does even on the CPU's hardware."""
        return any(device_type(device) != "cpu" for device in self.devices.values())

    @property
    def is_xla(self) -> bool:
        return self.name.partition(":")[0] == "xla"

    def why_left_on_cpu(self, framework: str) -> str | None:
        """Say why a framework cannot use this accelerator, or return None if it can."""
        if self.on_cpu or self.device(framework) != "cpu":
            return None
        return self.unable.get(framework, "it has no backend for it")

    def device(self, framework: str) -> str:
        return self.devices.get(framework, "cpu")

    def using(self, env: Mapping[str, str | None], **devices: str) -> "Target":
        return replace(self, env={**self.env, **env}, devices={**self.devices, **devices})

    @property
    def label(self) -> str:
        """The spec, with the options that tell two workers on the same device apart."""
        count = f" --count {self.count}" if self.count else ""
        kernel = f" --kernel {self.kernel}" if self.kernel else ""
        return self.name + count + kernel if self.is_selected else "no selected device"

    @property
    def flags(self) -> list[str]:
        """The options that the label leaves out."""
        return ["--default-device"] * self.default_device + ["--strict"] * self.strict

    def same_place(self, other: "Target") -> bool:
        def identity(target: Target) -> tuple[object, ...]:
            by_cards = target.cards and target.is_selected and not target.is_xla
            options = (target.count, target.default_device, target.strict, target.kernel, target.plugin_path)
            return target.hardware if by_cards else target.name, target.cards, *options

        return identity(self) == identity(other)


def device_type(device: str) -> str:
    return device.partition(":")[0]


def card_number(device: str) -> int:
    return int(device.partition(":")[2] or 0)


def folded(device: str, cards: int | None) -> str:
    """The card that takes a device's place where there are only so many."""
    number = card_number(device)
    return f"{device_type(device)}:{number % cards}" if cards and number >= cards else device
