"""A request resolved against real hardware: all that a process needs to run on that device."""

from dataclasses import dataclass, field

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
    """The frameworks that may be able to use it."""
    unable: dict[str, str] = field(default_factory=dict)
    """Installed frameworks that cannot, and why."""
    torch_device: str = "cpu"
    cards: list[str] = field(default_factory=list)
    exclusive: bool = False
    plugin_path: str | None = None
    default_device: bool = False
    kernel: str | None = None
    note: str = ""
    strict: bool = False

    @property
    def is_selected(self) -> bool:
        return self.name != UNSELECTED

    @property
    def on_cpu(self) -> bool:
        return self.hardware == "cpu"

    @property
    def is_xla(self) -> bool:
        return self.name.partition(":")[0] == "xla"

    @property
    def jax_backend(self) -> str:
        return (self.env.get("JAX_PLATFORMS") or "cpu").partition(",")[0]

    @property
    def label(self) -> str:
        """The spec with the options that tell two workers on it apart."""
        options = [f"--count {self.count}"] * bool(self.count) + [f"--kernel {self.kernel}"] * bool(
            self.kernel
        )
        return " ".join([self.name, *options]) if self.is_selected else "no selected device"

    def same_place(self, other: "Target") -> bool:
        def identity(target: Target) -> tuple[object, ...]:
            by_cards = target.cards and target.is_selected and not target.is_xla
            options = (target.count, target.default_device, target.strict, target.kernel, target.plugin_path)
            return target.hardware if by_cards else target.name, target.cards, *options

        return identity(self) == identity(other)
