"""What a switch has done, or would do, with a notebook's variables."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..frameworks.cargo import HOST, LOADERS_MODEL, Berth
from . import placement, retarget
from .snapshot import Manifest


def moved_variables(manifest: Manifest, berths: Sequence[Berth]) -> list[str]:
    """Earlier moves count while a tensor, which may stem from them, is on a device or will return to one."""
    pairs = [pair for pair in zip(manifest.items, berths, strict=True) if pair[0].framework == "torch"]
    still_away = any(berth.device != "cpu" or berth.home not in (None, HOST) for _, berth in pairs)
    now = [item.variable for item, berth in pairs if placement.left_on_cpu(item, berth)]
    return list(dict.fromkeys([*(manifest.extra["moved_earlier"] if still_away else []), *now]))


def report(manifest: Manifest, berths: Sequence[Berth], plan: retarget.Plan) -> dict[str, Any]:
    moved: dict[str, dict[str, Any]] = {}
    narrower: dict[str, None] = {}
    devices_of_block: dict[int, set[str]] = {}
    for item, berth in zip(manifest.items, berths, strict=True):
        devices_of_block.setdefault(item.block, set()).add(berth.device)
        if berth.device != item.origin:
            entry = moved.setdefault(berth.device, {"names": {}, "nbytes": 0})
            entry["names"][item.variable] = None
            entry["nbytes"] += item.nbytes
        if berth.reason == placement.NARROWER:
            narrower[item.variable] = None
    parted = [item.variable for item in manifest.items if len(devices_of_block[item.block]) > 1]
    for_loaders = [
        item.variable
        for item, berth in zip(manifest.items, berths, strict=True)
        if berth.reason == LOADERS_MODEL and plan.device != "cpu"
    ]
    left: Mapping[str, str] = manifest.extra["left"]
    return {
        "variables": len(manifest.names),
        "nbytes": manifest.stream_bytes + sum(block.nbytes for block in manifest.blocks),
        "moved": {device: {**entry, "names": list(entry["names"])} for device, entry in moved.items()},
        "cut_graphs": manifest.extra["cut_graphs"],
        "narrower": list(narrower),
        "parted": list(dict.fromkeys(parted)),
        "for_loaders": list(dict.fromkeys(for_loaders)),
        "retargeted": [f"{label} = {value}" for label, value in plan.new_values().items()],
        "untouched": plan.untouched,
        "mixed": plan.device != "cpu" and bool(moved_variables(manifest, berths)),
        "left": dict(left),
    }
