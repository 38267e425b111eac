"""Which device each array goes to."""

from collections.abc import Collection, Sequence

import msgspec
from msgspec import Struct

from ...core.target import Target, device_type, folded
from ...frameworks import ADAPTERS, TORCH
from ..api import HOST, Cause, Item, Landing, Reason

KEPT = Reason("kept on the host by --keep", Cause.KEPT)
NARROWER = Reason("its dtype does not exist on the device", Cause.MISSING_DTYPE)
FOLDED = Reason("its own card is not there, and it returns when that is", Cause.FOLDED)


class DeviceMap(Struct, frozen=True):
    """Where each framework keeps arrays in one process."""

    devices: dict[str, str] = {}
    hardware: str = "cpu"
    name: str | None = None
    """The device spec, or None for a process that has not selected a device."""
    is_default: bool = False
    """Whether the whole notebook belongs on the device, as with --default-device."""
    cards: int | None = None
    """How many cards there are of the named device's kind, if that is known."""
    unified: bool = False
    gathers: bool = False
    """Whether the move takes along what is on the CPU, even if --default-device was on before."""

    @classmethod
    def of(cls, target: Target) -> "DeviceMap":
        cards = TORCH.cards_in(target)
        is_default, gathers = target.default_device, target.gathers
        return cls(target.devices, target.hardware, target.name, is_default, cards, target.unified, gathers)

    @classmethod
    def unselected(cls, named: str, in_use: Collection[str] = ()) -> "DeviceMap":
        """Return the map of a process without a target. The frameworks `in_use` start, to choose a device."""
        chosen = {
            name: device for name in in_use if name in ADAPTERS and (device := ADAPTERS[name].own_device())
        }
        return cls({**chosen, TORCH.name: named})

    def device(self, framework: str) -> str:
        return self.devices.get(framework, "cpu")

    @property
    def named(self) -> str:
        """The device that the user's code names."""
        return self.device(TORCH.name)

    def nearest(self, wish: str, framework: str = TORCH.name) -> str:
        """Return the device that stands for `wish`. Cards keep their numbers, or fold onto fewer cards."""
        new = self.device(framework)
        return (
            folded(wish, self.cards) if device_type(wish) == device_type(new) and new.endswith(":0") else new
        )


def landings(items: Sequence[Item], source: DeviceMap, destination: DeviceMap) -> list[Landing]:
    chosen = [_landing(item, source, destination) for item in items]
    for index, item in enumerate(items):
        # A gradient or a moment goes with its parameter, unless the user had put it elsewhere.
        if item.follows is not None and not item.kept and items[item.follows].origin == item.origin:
            chosen[index] = chosen[item.follows]
    return chosen


def _landing(item: Item, source: DeviceMap, destination: DeviceMap) -> Landing:
    if item.framework not in ADAPTERS:
        return Landing()
    old, new = source.device(item.framework), destination.device(item.framework)
    if item.kept:
        return Landing("cpu", HOST, KEPT)
    if stays(source, destination):
        return Landing(item.origin, item.home, item.reason)
    if item.origin != "cpu":
        own_device = item.home if item.reason.cause is Cause.FOLDED and item.home else item.origin
        is_same = device_type(own_device) == "xla" and old == new and source.name and destination.name
        if is_same and destination.nearest(own_device) == own_device == item.origin:
            return Landing(item.origin, item.home, item.reason)
        if new == "cpu":
            return Landing(
                "cpu", own_device, Reason(f"came from {own_device}, and returns to an accelerator")
            )
        return _onto(item, own_device, new, destination, f"followed the switch to {destination.name or new}")
    if item.framework == TORCH.name and gathers(source, destination) and item.reason.cause is not Cause.KEPT:
        item, old = msgspec.structs.replace(item, home=None if item.home == HOST else item.home), "cpu"
    if old != "cpu":
        return Landing(
            "cpu", HOST, item.reason or item.host_data or Reason("was on the host beside an accelerator")
        )
    if new == "cpu" or item.home == HOST:
        return Landing("cpu", item.home, item.reason)
    if item.host_data and item.home is None:
        return Landing("cpu", HOST, item.host_data)
    return _onto(
        item, item.home or new, new, destination, f"moved by the switch to {destination.name or new}"
    )


def belongs_on_accelerator(item: Item, source: DeviceMap) -> bool:
    """Whether a switch to an accelerator would take an item there, if its framework could follow."""
    if item.framework not in ADAPTERS or item.kept:
        return False
    is_left_on_host = source.device(item.framework) != "cpu" or source.hardware != "cpu" or item.home == HOST
    return item.origin != "cpu" or not (is_left_on_host or (item.host_data and item.home is None))


def stays(source: DeviceMap, destination: DeviceMap) -> bool:
    """Whether nothing moves, as between two processes that have selected no device."""
    return source.name is None and destination.name is None and source.named == destination.named


def gathers(source: DeviceMap, destination: DeviceMap) -> bool:
    """Whether what was left on the CPU moves too, as --default-device is newly on or asked for again."""
    is_asked = destination.gathers or not source.is_default
    return destination.is_default and is_asked and destination.named != "cpu"


def _onto(item: Item, wish: str, new: str, destination: DeviceMap, reason: str) -> Landing:
    if ADAPTERS[item.framework].lacks_dtype(item.dtypes, new, destination.hardware):
        return Landing("cpu", item.home if item.origin == "cpu" else wish, NARROWER)
    device = destination.nearest(wish, item.framework)
    is_folded = device != wish and device_type(device) == device_type(wish) and new.endswith(":0")
    return Landing(device, wish, FOLDED) if is_folded else Landing(device, None, Reason(reason))
