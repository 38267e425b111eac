"""What a switch has done, or would do, with a notebook's variables."""

from collections.abc import Iterable, Mapping, Sequence

from msgspec import Struct

from ..core.target import device_type
from ..frameworks import TORCH
from .api import FOLDED_ONTO_FEWER, Cause, Item, Landing, will_return
from .checks import text_hashes
from .devices import retarget
from .snapshot.format import Manifest


class Moved(Struct):
    names: list[str]
    nbytes: int


class Report(Struct, kw_only=True):
    variables: int
    nbytes: int
    moved: dict[str, Moved]
    narrower: list[str]
    parted: list[str]
    for_loaders: list[str]
    retargeted: list[str]
    left_alone: list[str]
    untouched: dict[str, str]
    left: dict[str, str]
    lost_state: dict[str, str]
    remarks: dict[str, list[str]]
    comms: dict[str, str] = {}
    """The target of each comm that has come along, by its id."""
    bridging: bool = False


def moved_variables(manifest: Manifest, landings: Sequence[Landing]) -> list[str]:
    """Return the variables that switches have put on another kind of device.

    Earlier moves count while a tensor, which may stem from them, is on a device or will return to one.
    """
    pairs = _torchs_items(manifest, landings)
    still_away = any(landing.device != "cpu" or will_return(landing.home) for _, landing in pairs)
    now = [item.variable for item, landing in pairs if _is_moved(item, landing)]
    return list(dict.fromkeys([*(manifest.notes.moved if still_away else []), *now]))


def held_back_variables(manifest: Manifest, landings: Sequence[Landing]) -> list[str]:
    """Return the variables that a switch keeps on the CPU, if any tensor is on a device or goes to one."""
    pairs = _torchs_items(manifest, landings)
    if all(item.origin == landing.device == "cpu" for item, landing in pairs):
        return []
    causes = (Cause.KEPT, Cause.MISSING_DTYPE)
    return list(dict.fromkeys(item.variable for item, landing in pairs if landing.reason.cause in causes))


def _torchs_items(manifest: Manifest, landings: Sequence[Landing]) -> list[tuple[Item, Landing]]:
    return [pair for pair in zip(manifest.items, landings, strict=True) if pair[0].framework == TORCH.name]


def _is_moved(item: Item, landing: Landing) -> bool:
    own_device = item.home if item.origin == "cpu" and will_return(item.home) else item.origin
    return device_type(landing.device) not in ("cpu", device_type(own_device or "cpu"))


def report(
    manifest: Manifest, landings: Sequence[Landing], plan: retarget.Plan, unloaded: Mapping[str, str]
) -> Report:
    """Report on a snapshot and where its arrays land. `unloaded` says why an entry was not loaded."""
    pairs = [pair for pair in zip(manifest.items, landings, strict=True) if pair[0].variable not in unloaded]
    moved: dict[str, list[Item]] = {}
    devices_of_block: dict[int, set[str]] = {}
    for item, landing in pairs:
        devices_of_block.setdefault(item.block, set()).add(landing.device)
        if landing.device != item.origin:
            moved.setdefault(landing.device, []).append(item)
    variables = set(manifest.variables)
    on_device = plan.device != "cpu"
    folded = _owners(
        item
        for item, landing in pairs
        if landing.reason.cause is Cause.FOLDED and landing.device != item.origin
    )
    return Report(
        variables=len(variables - unloaded.keys() - manifest.notes.left.keys()),
        nbytes=sum(record.nbytes for record in manifest.records)
        + sum(manifest.blocks[number].nbytes for number in devices_of_block),
        moved={
            device: Moved(_owners(items), sum(item.nbytes for item in items))
            for device, items in moved.items()
        },
        narrower=_owners(item for item, landing in pairs if landing.reason.cause is Cause.MISSING_DTYPE),
        parted=_owners(item for item, _ in pairs if len(devices_of_block[item.block]) > 1),
        for_loaders=_owners(
            item for item, landing in pairs if landing.reason.cause is Cause.LOADERS_MODEL and on_device
        ),
        retargeted=[
            f"{label} = {repr(value) if isinstance(value, str) else value}"
            for label, value in plan.new_values().items()
        ],
        left_alone=plan.newly_left_alone(set(manifest.notes.listed)),
        untouched=plan.untouched,
        left=manifest.notes.left | {name: why for name, why in unloaded.items() if name in variables},
        remarks=manifest.notes.remarks
        | text_hashes.remarks(manifest.notes)
        | ({FOLDED_ONTO_FEWER: folded} if folded else {}),
        lost_state=manifest.unsaved | {name: why for name, why in unloaded.items() if name not in variables},
    )


def at_rest(manifest: Manifest) -> Report:
    """Report on a snapshot that nobody is loading."""
    return report(manifest, [Landing(item.origin) for item in manifest.items], retarget.Plan("cpu"), {})


def _owners(items: Iterable[Item]) -> list[str]:
    return list(dict.fromkeys(item.variable for item in items))
