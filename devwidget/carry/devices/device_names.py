"""The device names of a whole notebook: checking the paths that the user gives, and planning their change."""

import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from msgspec import Struct

from ...core.errors import DeviceError
from ...core.modules import users_modules
from ...core.target import device_type
from .. import paths
from ..api import ArrayFacts, DeviceHolder
from ..snapshot.format import Manifest, Notes
from . import placement, retarget
from .mentions import Mention
from .placement import DeviceMap
from .steering import Steering


class Retargeting(Struct, frozen=True):
    """What one switch says about the notebook's device names."""

    paths: list[str] = []
    """The paths given with --retarget."""
    is_return: bool = False
    """Whether the switch ends a `%%device` cell."""


def found_in(
    namespace: dict[str, Any], names: Collection[str], holders: Sequence[DeviceHolder], named: Collection[str]
) -> list[Mention]:
    return retarget.mentions(namespace, names, holders, users_modules(), named)


def check_paths(
    namespace: dict[str, Any],
    variables: Mapping[str, object],
    keep: Collection[str],
    to_change: Collection[str],
) -> None:
    """Raise for a path that leads nowhere, or that has no device name to change."""
    mentions = found_in(namespace, variables, (), [*keep, *to_change]) if keep or to_change else []
    for path in (*keep, *to_change):
        if not any(
            mention.is_within(path) for mention in mentions
        ):  # a default argument is no place otherwise
            paths.resolve(path, variables)
            if path in to_change:
                raise DeviceError(f"{path} names no device, so --retarget has nothing to change there")


def deliberate(manifest: Manifest, destination: DeviceMap) -> list[str]:
    """Return the keys of the mentions that stay as they are."""
    on_cpu = [] if placement.gathers(manifest.source, destination) else manifest.notes.deliberate
    return [*on_cpu, *manifest.notes.kept]


def plan(
    namespace: dict[str, Any],
    manifest: Manifest,
    holders: Sequence[DeviceHolder],
    destination: DeviceMap,
    asked: Retargeting,
    *,
    keep: Collection[str] = (),
    skip: Collection[str] = (),
    landing: Callable[[ArrayFacts], str] = lambda facts: facts.device,
) -> retarget.Plan:
    """Plan the changes in a snapshot's variables, but for `skip`. `landing` is for tensors yet to move."""
    notes, names = manifest.notes, [name for name in manifest.variables if name not in skip]
    mentions = found_in(namespace, names, holders, [*keep, *asked.paths, *notes.to_retarget])
    kept = {*notes.kept, *retarget.within(mentions, keep)}
    steering = Steering(
        device_type(destination.named),
        lambda variable: _sharers(variable, manifest, namespace),
        landing,
        idle=set(notes.idle),
        changed=notes.changed,
        is_return=asked.is_return,
    )
    return retarget.plan(
        [mention for mention in mentions if mention.key not in kept],
        holders,
        manifest.source,
        destination,
        steering,
        retarget.Wishes(asked.paths, notes.to_retarget, set(deliberate(manifest, destination))),
        notes.homes,
    )


def _sharers(variable: str, manifest: Manifest, namespace: dict[str, Any]) -> list[object]:
    """Return the values that may share objects with a variable, which are those in its own record."""
    records = {entry.record for entry in manifest.entries if entry.name == variable and not entry.carrier}
    entries = [entry for entry in manifest.entries if entry.record in records or not records]
    scopes = {key: vars(sys.modules[key]) for key in manifest.modules if key in sys.modules}
    return [
        (scopes.get(entry.module, {}) if entry.module else namespace).get(entry.own_name)
        for entry in entries
        if not entry.carrier
    ]


def remember(notes: Notes, saved: Notes, done: retarget.Plan, asked: Retargeting) -> None:
    """Add to a notebook's `notes` what its next switch and its status need to know of this one."""
    notes.to_retarget = list(dict.fromkeys([*notes.to_retarget, *saved.to_retarget, *asked.paths]))
    notes.changed = (
        notes.changed | saved.changed | {mention.label: device for mention, device in done.changes}
    )
    notes.listed = list(dict.fromkeys([*notes.listed, *saved.listed, *done.left_alone]))
    notes.homes = notes.homes | done.homes
    notes.retargeted = notes.retargeted or saved.retargeted or done.leads_to_new_kind
