"""Checks for work that a finished snapshot would lose without any error. Each finding stops the move."""

import gc
import os
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from typing import Any

from ... import carriers
from ...core.errors import DeviceError, UnmovableVariables
from ...core.platform.maps import lost_maps
from ...core.walk import attributes, is_plumbing, reachable
from .. import drop_paths, paths
from ..api import Pieces, StandIn
from ..modules import changes
from ..ownership import handles
from ..pickling import instances
from ..snapshot.writer import Snapshot


def refuse_unsaved_work(unsaved: Mapping[str, str], state: Pieces) -> None:
    """Raise for a piece of library state that has failed, if it is more than a setting."""
    work = {
        label: why
        for label, why in unsaved.items()
        if label in state and carriers.named(state[label].carrier).holds_work(state[label].key)
    }
    for label in work:
        if not changes.has_piece(label):  # so no path can drop it
            raise DeviceError(f"{label} cannot move: {work[label]}")
    if work:
        raise UnmovableVariables(work)


def refuse_unwritten(failures: Sequence[tuple[object, DeviceError]], dropped: Sequence[object]) -> None:
    """Raise for a file that no variable holds, such as a library's log, whose text cannot reach the disk."""
    given_up = set(map(id, handles.files_in(dropped))) if failures else ()
    for file, error in failures:
        if id(file) not in given_up:
            raise error


def refuse_arrays_in_placeholders(
    stand_ins: Mapping[str, Mapping[int, StandIn]], values: Mapping[str, object]
) -> None:
    """Raise for an object that stays behind and holds an array which nothing else brings along."""
    alive = [(name, part) for name in stand_ins if name in values for part in stand_ins[name].values()]
    held = [set(_arrays_in(gc.get_referents(part.value), ())) for _, part in alive]
    missing = set().union(*held)
    for key in _arrays_in(list(values.values()), {id(part.value) for _, part in alive}) if missing else ():
        missing.discard(key)
        if not missing:
            return
    reasons = {}
    for (name, part), keys in zip(alive, held, strict=True):
        if keys & missing:
            place = next(paths.find([paths.named(name, values[name])], {id(part.value)}), None)
            reasons[str(place.cuttable()) if place else name] = (
                f"this {part.what} cannot move, and holds an array that nothing else does. "
                "If you need that, put it in a variable"
            )
    if reasons:
        raise UnmovableVariables(drop_paths.widened(reasons, values))


def _arrays_in(roots: list[Any], skipped: Collection[int]) -> Iterator[Hashable]:
    """Yield a key for the memory of each array that the roots hold. Views share their base's key."""
    parts = reachable(roots, skip=lambda part: id(part) in skipped or is_plumbing(part))
    for array, carrier, facts in carriers.arrays_among(parts):
        while (base := getattr(array, "base", None)) is not None and (of_base := carrier.facts(base)):
            array, facts = base, of_base
        yield from [facts.key] if facts.nbytes else ()


def refuse_replaced_files(snapshot: Snapshot, values: Mapping[str, object]) -> None:
    """Raise for an object that pickles only the name of a file that it maps, if another file has that now."""
    copied = [source.address for source in snapshot.packing.sources if source.address]
    replaced = {
        path
        for start, end, path in lost_maps()
        if os.path.isfile(path) and not any(start <= address < end for address in copied)
        if snapshot.has_text(path)
    }
    reasons = {
        name: f"it maps {path}, which has been replaced since, so it would arrive with that other data"
        for name, value in (values.items() if replaced else ())
        for part in reachable(value, skip=is_plumbing)
        if instances.pickles_itself(type(part))
        for path in attributes(part).values()
        if type(path) is str and path in replaced
    }
    if reasons:
        raise UnmovableVariables(reasons)
