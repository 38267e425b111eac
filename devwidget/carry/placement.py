"""Which device each array goes to."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ..core.target import Target
from ..frameworks.cargo import HOST, Berth, Item, device_type

_WIDE = {"float64", "complex128"}
_XLA_DTYPES = {
    *("bool", "uint8", "int8", "int16", "int32", "int64"),
    *("float16", "bfloat16", "float32", "float64", "complex64", "complex128"),
}
KEPT = "kept on the host by --keep"
NARROWER = "its dtype does not exist on the device"


@dataclass(frozen=True)
class Site:
    """Where each framework keeps arrays in one process."""

    torch: str = "cpu"
    jax: str = "cpu"
    hardware: str = "cpu"
    name: str | None = None
    """The spec, or None for a process that has not selected one."""
    is_default: bool = False
    """The whole notebook belongs on the device."""

    @classmethod
    def of(cls, target: Target) -> "Site":
        return cls(
            target.torch_device, target.jax_backend, target.hardware, target.name, target.default_device
        )

    def device(self, framework: str) -> str:
        return {"torch": self.torch, "jax": self.jax}.get(framework, "cpu")


def berths(items: Sequence[Item], source: Site, destination: Site) -> list[Berth]:
    chosen = [_berth(item, source, destination) for item in items]
    for index, item in enumerate(items):
        # A gradient or a moment goes with its parameter, unless the user had put it elsewhere.
        if item.follows is not None and not item.kept and items[item.follows].origin == item.origin:
            chosen[index] = chosen[item.follows]
    return chosen


def _berth(item: Item, source: Site, destination: Site) -> Berth:
    if item.framework not in ("torch", "jax"):
        return Berth()
    old, new = source.device(item.framework), destination.device(item.framework)
    if item.kept:
        return Berth("cpu", HOST, KEPT)
    if stays(source, destination):
        return Berth(item.origin, item.home, item.reason)
    if item.origin != "cpu":
        if device_type(item.origin) == "xla" and old == new and source.name and destination.name:
            return Berth(item.origin, item.home, item.reason)
        if new == "cpu":
            return Berth("cpu", item.origin, f"came from {item.origin}, and returns to an accelerator")
        return _onto(item, item.origin, new, destination, f"followed the switch to {destination.name or new}")
    if item.framework == "torch" and gathers(source, destination) and item.reason != KEPT:
        item, old = replace(item, home=None if item.home == HOST else item.home), "cpu"
    if old != "cpu":
        return Berth("cpu", HOST, item.reason or item.host_data or "was on the host beside an accelerator")
    if new == "cpu" or item.home == HOST:
        return Berth("cpu", item.home, item.reason)
    if item.host_data and item.home is None:
        return Berth("cpu", HOST, item.host_data)
    return _onto(
        item, item.home or new, new, destination, f"moved by the switch to {destination.name or new}"
    )


def stays(source: Site, destination: Site) -> bool:
    """Between two processes that have selected no device, nothing moves."""
    return source.name is None and destination.name is None and source.torch == destination.torch


def gathers(source: Site, destination: Site) -> bool:
    """With --default-device newly on, what was left on the CPU beside an accelerator moves too."""
    return destination.is_default and not source.is_default and destination.torch != "cpu"


def left_on_cpu(item: Item, berth: Berth) -> bool:
    """Whether this moves a tensor that the user's code had not put on an accelerator."""
    return item.framework == "torch" and item.origin == "cpu" != berth.device and item.home in (None, HOST)


def _onto(item: Item, wish: str, new: str, destination: Site, reason: str) -> Berth:
    kind = device_type(new)
    narrows = bool(item.dtypes & _WIDE) and (kind == "mps" or destination.hardware == "tpu")
    if narrows or (kind == "xla" and not item.dtypes <= _XLA_DTYPES):
        return Berth("cpu", item.home if item.origin == "cpu" else item.origin, NARROWER)
    # With several cards, each tensor keeps its card's number.
    keeps_index = device_type(wish) == kind and new.endswith(":0")
    return Berth(wish if keeps_index else new, None, reason)
