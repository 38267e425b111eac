"""Changing what names the old device, or is set up for it, to the new one."""

import collections
import functools
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ...core.target import device_type
from ...frameworks import TORCH
from ..api import DeviceHolder
from ..paths import root_of
from . import mentions as places
from .mentions import ACCELERATORS, Mention, Role
from .placement import DeviceMap, gathers, stays
from .steering import Steering

CAN_GIVE_WAY = True  # see worker/giving_way.py

_MOST_LISTED = 3  # of one variable


@dataclass(frozen=True)
class Wishes:
    """What the user has said about places that name a device."""

    now: Collection[str] = ()
    """The paths that this switch has with --retarget. They change whichever device they name."""
    earlier: Collection[str] = ()
    """The paths that earlier switches had with --retarget."""
    deliberate: Collection[str] = ()
    """The keys of the mentions that stay as they are."""


@dataclass
class Plan:
    """The changes that one switch makes to the places that name a device."""

    device: str
    changes: list[tuple[Mention, str]] = field(default_factory=list)
    """The mentions to change, each with its new device."""
    left_alone: list[str] = field(default_factory=list)
    """The labels of the other places that name the old device."""
    untouched: dict[str, str] = field(default_factory=dict)
    """By its label, why an object cannot follow."""
    homes: dict[str, tuple[str, str]] = field(default_factory=dict)
    """The new value of `Notes.homes`, for the next switch."""
    demanded: set[str] = field(default_factory=set)
    """The labels that the user has named, which change even in a frozen object."""
    on_new_kind: set[str] = field(default_factory=set)
    """The labels that are to name a kind of accelerator which the user's code has not given them."""

    @property
    def leads_to_new_kind(self) -> bool:
        return any(mention.label in self.on_new_kind for mention, _ in self.changes)

    def new_values(self) -> dict[str, Any]:
        return {mention.label: type(mention.value)(device) for mention, device in self.changes}

    def carry_out(self) -> None:
        if self.changes:
            TORCH.make_usable(self.device)
        for mention, device in list(self.changes):
            value = type(mention.value)(device)
            try:
                mention.write(value)
            except Exception:
                if mention.overwrite is None:
                    raise
                if mention.label in self.demanded:
                    mention.overwrite(value)
                else:  # only trying shows that settings are frozen
                    self.changes = [change for change in self.changes if change[0] is not mention]
                    self.left_alone.append(mention.label)

    def newly_left_alone(self, listed: Collection[str]) -> list[str]:
        """Return the labels left alone and not `listed` before. A table's many rows count as one."""
        labels: dict[str, list[str]] = collections.defaultdict(list)
        for label in self.left_alone:
            labels[root_of(label)] += [] if label in listed else [label]
        return [
            shown
            for root, root_labels in labels.items()
            for shown in (
                root_labels
                if len(root_labels) <= _MOST_LISTED
                else [f"{root_labels[0]} and others in {root}"]
            )
        ]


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
    named: Iterable[str] = (),
) -> list[Mention]:
    """Find the places that name a device. The user's `named` paths are found however deep they lie."""
    skip = [part for holder in holders for part in holder.parts]
    return [*places.find(namespace, names, modules, skip, named), *of_holders(holders)]


def of_holders(holders: Sequence[DeviceHolder]) -> list[Mention]:
    def follow(holder: DeviceHolder, device: _DeviceName) -> None:
        holder.follow(holder.parts[0], device.name)

    return [
        Mention(holder.label, _DeviceName(holder.device), functools.partial(follow, holder))
        for holder in holders
    ]


def plan(
    all_mentions: list[Mention],
    holders: Sequence[DeviceHolder],
    source: DeviceMap,
    destination: DeviceMap,
    steering: Steering,
    wishes: Wishes,
    homes: Mapping[str, tuple[str, str]] = {},
) -> Plan:
    result, kind = Plan(destination.named), device_type(destination.named)
    old_types = _old_types(all_mentions, source, destination)
    for key, mention in _keyed(all_mentions):
        present = str(mention.value)
        written, home = homes.get(key, (None, present))
        home = home if written == present else present  # unless the user has changed it since
        is_demanded = any(map(mention.is_within, wishes.now))
        is_among_cards = mention.kind == kind != "cpu" and not stays(source, destination)
        device = present
        if is_demanded or (
            mention.key not in wishes.deliberate and (mention.kind in old_types or is_among_cards)
        ):
            device = destination.nearest(home)
            device = device if device_type(home) == kind != "cpu" else _spelt_for(mention, device)
        if device != present and (is_demanded or any(map(mention.is_within, wishes.earlier))):
            result.demanded.add(mention.label)
            if steering.is_key(mention):
                result.untouched[mention.label], device = (
                    "that would lose its entry in a dict or a set",
                    present,
                )
        elif device != present and not steering.steers(mention):
            result.left_alone += [] if is_among_cards else [mention.label]
            device = present
        if device != present:
            result.changes.append((mention, device))
            if device_type(device) not in ("cpu", device_type(home)):
                result.on_new_kind.add(mention.label)
        # As with tensors, another kind of accelerator becomes the new home.
        if (
            device != home
            and device_type(home) != "cpu"
            and device_type(device) in ("cpu", device_type(home))
        ):
            result.homes[key] = (device, home)
    wanted = {mention.label for mention, _ in result.changes}
    asked = [holder for holder in holders if holder.label in wanted]
    result.untouched |= {
        holder.label: why
        for holder in asked
        if holder.obstacle and (why := holder.obstacle(holder.parts[0], kind))
    }
    result.changes = [change for change in result.changes if change[0].label not in result.untouched]
    return result


def _keyed(all_mentions: Iterable[Mention]) -> Iterator[tuple[str, Mention]]:
    """Yield each mention after a unique key, since the holders within one variable may share a label."""
    counts = collections.Counter[str]()
    for mention in all_mentions:
        counts[mention.key] += 1
        yield f"{mention.key}#{counts[mention.key]}", mention


def for_call(
    modules: Iterable[str], holders: Sequence[DeviceHolder], source: DeviceMap, destination: DeviceMap
) -> None:
    """Set up what a call has brought. The caller's modules name the caller's device, whichever that is."""
    device, steering = destination.named, Steering(device_type(destination.named), lambda _: ())
    plan(of_holders(holders), holders, source, destination, steering, Wishes()).carry_out()
    in_modules = places.find({}, (), filter(sys.modules.__contains__, modules))
    other_types = {"cpu", *ACCELERATORS} - {device_type(device)}
    following = (
        mention for mention in in_modules if mention.kind in other_types and steering.steers(mention)
    )
    Plan(device, [(mention, _spelt_for(mention, device)) for mention in following]).carry_out()


def _old_types(all_mentions: list[Mention], source: DeviceMap, destination: DeviceMap) -> set[str]:
    if stays(source, destination):
        return set()
    old_types = {device_type(source.named)}
    variables = {
        mention.kind
        for mention in all_mentions
        if mention.label.isidentifier() and mention.role is Role.DECLARED
    }
    if source.name is None and old_types == {"cpu"} and variables and "cpu" not in variables:
        old_types = set(ACCELERATORS)  # the user had picked one by hand, and had no tensor on it yet
    if gathers(source, destination):
        old_types.add("cpu")
    return old_types - {device_type(destination.named)}


def deliberately_on_cpu(
    all_mentions: list[Mention], source: DeviceMap, earlier: Collection[str]
) -> list[str]:
    """Return the keys of the mentions that name the CPU beside an accelerator, or did so `earlier`."""
    return [
        mention.key
        for mention in all_mentions
        if mention.kind == "cpu" and (source.named != "cpu" or mention.key in earlier)
    ]


def within(all_mentions: list[Mention], named: Collection[str]) -> list[str]:
    """Return the keys of the mentions at or below some paths."""
    return [mention.key for mention in all_mentions if any(map(mention.is_within, named))]
