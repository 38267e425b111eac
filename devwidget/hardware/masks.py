"""Visibility masks, read as the drivers read them."""

import re
from collections.abc import Sequence

from ..core.environment import LAUNCH


def cuda_visible(mask: str | None, cards: Sequence[str], slices: Sequence[str] = ()) -> list[str]:
    """The UUIDs that a CUDA mask leaves, in its order. `cards` is in the driver's order."""
    if mask is None:
        return list(cards)
    visible: list[str] = []
    for entry in map(str.strip, mask.split(",")):
        if entry.startswith(("GPU-", "MIG-")):
            matches = with_prefix(entry, [*cards, *slices])
        else:
            number = re.match(r"\+?[0-9]{1,9}", entry)
            matches = list(cards[int(number[0]) :][:1]) if number else []
        if len(matches) != 1:
            break  # the first entry that names no single card ends the list
        if matches[0] in visible:
            return []
        visible += matches
    return visible


def with_prefix(prefix: str, uuids: Sequence[str]) -> list[str]:
    return [uuid for uuid in uuids if uuid.lower().startswith(prefix.lower())]


def at_launch(*variables: str) -> list[str]:
    """The entries of the first of these masks that the kernel was launched with."""
    mask = next(filter(None, map(LAUNCH.get, variables)), None)
    return [entry.strip() for entry in mask.split(",")] if mask else []


def narrowed(entries: Sequence[str], indices: Sequence[int]) -> str:
    """The mask that keeps `indices` of the devices that a mask with these entries leaves."""
    return ",".join(entries[index] if index < len(entries) else str(index) for index in indices)
