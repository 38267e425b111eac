"""Which of the cells' outputs, in `Out` and `_`, follow a move."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from .. import frameworks
from ..core.target import device_type
from ..core.walk import ATOMS, is_plumbing, reachable
from ..frameworks.carrier import Call, Item, Purpose
from . import carriers
from . import shell as shell_state
from .placeholders import placeholder

_NOT_CARRIED = "Outputs not carried, since they hold {}"


def to_carry(
    shell: Any, purpose: Purpose, variables: Mapping[str, object], dropped: Sequence[object]
) -> tuple[dict[str, Any], dict[str, list[str]]]:
    """The outputs as pieces of state, and remarks on those of them that have become placeholders.

    Nobody has asked to lose any by parking, and a save has no use for them.
    """
    pieces: dict[str, Any] = {} if purpose is Purpose.SAVE else shell_state.results(shell)
    remarks: dict[str, list[str]] = {}
    carried = set(map(id, variables.values()))
    unwanted = {id(value) for value in dropped if type(value) not in ATOMS} - carried
    may_be_on_device = purpose is Purpose.SWITCH and any(
        adapter.started() for adapter in frameworks.imported()
    )
    for label, (number, value, names) in list(pieces.items()) if unwanted or may_be_on_device else ():
        parts = list(reachable(value, skip=lambda part: id(part) in carried or is_plumbing(part)))
        if not unwanted.isdisjoint(map(id, parts)):
            held = "what was dropped"
        elif may_be_on_device and _has_device_memory(parts):
            held = "device memory"
        else:
            continue
        pieces[label] = (number, Call(placeholder, f"an output that held {held}"), names)
        remarks.setdefault(_NOT_CARRIED.format(held), []).append(label)
    return pieces, remarks


def _has_device_memory(parts: Iterable[object]) -> bool:
    return any(
        device_type(facts.device) not in ("cpu", "meta") for _, _, facts in carriers.arrays_among(parts)
    )


def keep_on_host(items: Iterable[Item]) -> None:
    """An array that only an output holds is not worth device memory."""
    for item in items:
        if shell_state.is_result(item.variable):
            item.host_data = "only an output holds it"
