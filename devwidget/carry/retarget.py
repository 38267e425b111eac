"""Changing what names the old device, or is set up for it, to the new one."""

import collections
import functools
import re
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from .. import hardware
from ..core.target import device_type
from ..frameworks import EXPLICIT
from ..frameworks.carrier import DeviceHolder
from .mentions import Mention
from .mentions import mentions as named_devices
from .placement import DeviceMap, gathers, stays

_ACCELERATORS = ("xla", *map(EXPLICIT.device_type_for, hardware.VENDORS))


@dataclass
class Plan:
    device: str
    changes: list[tuple[Mention, str]] = field(default_factory=list)
    """Each with its new device."""
    untouched: dict[str, str] = field(default_factory=dict)
    """Why each of these objects cannot follow."""
    homes: dict[str, tuple[str, str]] = field(default_factory=dict)
    """As in the notes, for the next switch."""

    def new_values(self) -> dict[str, str]:
        values = {one.label: type(one.value)(device) for one, device in self.changes}
        return {
            label: repr(value) if isinstance(value, str) else str(value) for label, value in values.items()
        }

    def carry_out(self) -> None:
        if self.changes:
            EXPLICIT.make_usable(self.device)
        for mention, device in self.changes:
            mention.write(type(mention.value)(device))


def _spelt_for(mention: Mention, device: str) -> str:
    # Code compares such a string with a bare type, so it gets no index that it does not need.
    return device.removesuffix(":0") if isinstance(mention.value, str) else device


@dataclass(frozen=True)
class _DeviceName:
    """A holder's device, in the role of a framework's device object."""

    name: str

    def __str__(self) -> str:
        return self.name


def mentions(
    namespace: dict[str, Any],
    names: Collection[str],
    holders: Sequence[DeviceHolder] = (),
    modules: Sequence[str] = (),
) -> list[Mention]:
    skip = [part for one in holders for part in one.parts]
    return [*named_devices(namespace, names, modules, skip), *of_holders(holders)]


def of_holders(holders: Sequence[DeviceHolder]) -> list[Mention]:
    def follow(holder: DeviceHolder, device: _DeviceName) -> None:
        holder.follow(holder.parts[0], device.name)

    return [Mention(one.label, _DeviceName(one.device), functools.partial(follow, one)) for one in holders]


def plan(
    found: list[Mention],
    holders: Sequence[DeviceHolder],
    source: DeviceMap,
    destination: DeviceMap,
    deliberate: Collection[str],
    homes: Mapping[str, tuple[str, str]] = {},
) -> Plan:
    result, kind = Plan(destination.named), device_type(destination.named)
    following = set(map(id, to_change(found, source, destination, deliberate)))
    for key, one in _keyed(found):
        present = str(one.value)
        written, home = homes.get(key, (None, present))
        home = home if written == present else present  # unless the user has changed it since
        is_among_cards = one.kind == kind != "cpu" and one.label not in deliberate
        device = present
        if id(one) in following or (is_among_cards and not stays(source, destination)):
            device = destination.nearest(home)
            device = device if device_type(home) == kind != "cpu" else _spelt_for(one, device)
        if device != present:
            result.changes.append((one, device))
        # As with tensors, another kind of accelerator becomes the new home.
        if (
            device != home
            and device_type(home) != "cpu"
            and device_type(device) in ("cpu", device_type(home))
        ):
            result.homes[key] = (device, home)
    wanted = {one.label for one, _ in result.changes}
    asked = [one for one in holders if one.label in wanted]
    result.untouched = {
        one.label: why for one in asked if one.obstacle and (why := one.obstacle(one.parts[0], kind))
    }
    result.changes = [change for change in result.changes if change[0].label not in result.untouched]
    return result


def _keyed(found: Iterable[Mention]) -> Iterator[tuple[str, Mention]]:
    """The holders within one variable may share a label."""
    counts = collections.Counter[str]()
    for one in found:
        counts[one.label] += 1
        yield f"{one.label}#{counts[one.label]}", one


def in_modules(modules: Iterable[str], destination: DeviceMap) -> Plan:
    """For a call. The caller's modules name the caller's device, whichever that is."""
    found, device = named_devices({}, (), filter(sys.modules.__contains__, modules), ()), destination.named
    others = {"cpu", *_ACCELERATORS} - {device_type(device)}
    return Plan(device, [(one, _spelt_for(one, device)) for one in found if one.kind in others])


def to_change(
    found: list[Mention], source: DeviceMap, destination: DeviceMap, deliberate: Collection[str]
) -> list[Mention]:
    if stays(source, destination):
        return []
    old = {device_type(source.named)}
    variables = {one.kind for one in found if one.label.isidentifier()}
    if source.name is None and old == {"cpu"} and variables and "cpu" not in variables:
        old = set(_ACCELERATORS)  # the user had picked one by hand, and had no tensor on it yet
    if gathers(source, destination):
        old.add("cpu")
    new = device_type(destination.named)
    return [one for one in found if one.kind in old and one.kind != new and one.label not in deliberate]


def deliberately_on_cpu(found: list[Mention], source: DeviceMap, earlier: Collection[str]) -> list[str]:
    """What names the CPU beside an accelerator is meant to, also after a visit to the CPU."""
    return [
        one.label for one in found if one.kind == "cpu" and (source.named != "cpu" or one.label in earlier)
    ]


def inside(found: list[Mention], variables: Collection[str]) -> list[str]:
    """`variables` may be paths."""
    dotted = [re.sub(r"""\[['"]?(.*?)['"]?\]""", r".\1", path) for path in variables]
    return [
        one.label
        for one in found
        if any(re.match(rf"{re.escape(path)}($|[. ])", one.label) for path in dotted)
    ]
