"""Changing what names the old device, or is set up for it, to the new one."""

import functools
import re
import sys
from collections.abc import Collection, Iterable, Sequence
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
    changes: list[Mention] = field(default_factory=list)
    untouched: dict[str, str] = field(default_factory=dict)
    """Why each of these objects cannot follow."""

    def new_values(self) -> dict[str, str]:
        values = {one.label: _in_form_of(one.value, self.device) for one in self.changes}
        return {
            label: repr(value) if isinstance(value, str) else str(value) for label, value in values.items()
        }

    def carry_out(self) -> None:
        if self.changes:
            EXPLICIT.make_usable(self.device)
        for mention in self.changes:
            mention.write(_in_form_of(mention.value, self.device))


def _in_form_of(old: Any, device: str) -> Any:
    # Code compares such a string with a bare type, so it gets no index that it does not need.
    return device.removesuffix(":0") if isinstance(old, str) else type(old)(device)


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
) -> Plan:
    changes, kind = to_change(found, source, destination, deliberate), device_type(destination.named)
    wanted = {one.label for one in changes}
    asked = [one for one in holders if one.label in wanted]
    untouched = {
        one.label: why for one in asked if one.obstacle and (why := one.obstacle(one.parts[0], kind))
    }
    return Plan(destination.named, [one for one in changes if one.label not in untouched], untouched)


def in_modules(modules: Iterable[str], destination: DeviceMap) -> Plan:
    """For a call. The caller's modules name the caller's device, whichever that is."""
    found = named_devices({}, (), filter(sys.modules.__contains__, modules), ())
    others = {"cpu", *_ACCELERATORS} - {device_type(destination.named)}
    return Plan(destination.named, [one for one in found if one.kind in others])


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
