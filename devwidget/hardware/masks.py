"""Visibility masks, read as the drivers read them."""

import re
from collections.abc import Mapping, Sequence

VARIABLES = {
    "cuda": "CUDA_VISIBLE_DEVICES",
    "rocm": "HIP_VISIBLE_DEVICES",
    "xpu": "ZE_AFFINITY_MASK",
    "npu": "ASCEND_RT_VISIBLE_DEVICES",
}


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


def narrowed(kind: str, indices: Sequence[int], launch: Mapping[str, str]) -> dict[str, str | None]:
    """The mask that keeps `indices` of the devices that a non-NVIDIA launch mask leaves."""
    variable = VARIABLES[kind]
    mask = launch.get(variable) or (launch.get("CUDA_VISIBLE_DEVICES") if kind == "rocm" else None)
    entries = [entry.strip() for entry in mask.split(",")] if mask else []
    if kind == "xpu":  # Level Zero keeps its own order, whatever the mask's
        entries.sort(key=lambda entry: [int(part) for part in re.findall(r"\d+", entry)])
    value = ",".join(entries[index] if index < len(entries) else str(index) for index in indices)
    # On ROCm the CUDA variable is an alias, and the two must not disagree.
    return {variable: value, **({"CUDA_VISIBLE_DEVICES": value} if kind == "rocm" else {})}
