"""The cells' outputs in `Out` and `_`: which of them follow a move, and how they arrive."""

import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from .. import carriers, frameworks
from ..core.target import device_type
from ..core.walk import ATOMS, is_plumbing, reachable
from .api import Call, Item, Piece, Pieces, Purpose, Reason, StateKey
from .pickling.placeholders import placeholder

CAN_GIVE_WAY = True  # see worker/giving_way.py

KIND = "output"
_NOT_CARRIED = "Outputs not carried, since they hold {}"


def to_carry(
    shell: Any, purpose: Purpose, variables: Mapping[str, object], dropped: Sequence[object]
) -> tuple[dict[str, Any], dict[str, list[str]]]:
    """Return the outputs as pieces of state, and remarks on those that have become placeholders.

    Nobody has asked to lose any by parking, and a save has no use for them.
    """
    pieces: dict[str, Any] = {} if purpose is Purpose.SAVE else results(shell)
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


def as_pieces(outputs: Mapping[str, object]) -> Pieces:
    return {path: Piece("IPython", StateKey(KIND, path, path), output) for path, output in outputs.items()}


def _has_device_memory(parts: Iterable[object]) -> bool:
    return any(
        device_type(facts.device) not in ("cpu", "meta") for _, _, facts in carriers.arrays_among(parts)
    )


def keep_on_host(items: Iterable[Item]) -> None:
    """Keep on the CPU the arrays that only an output holds, which are not worth device memory."""
    for item in items:
        if is_result(item.variable):
            item.host_data = Reason("only an output holds it")


def results(shell: Any) -> dict[str, object]:
    """Return each output by its label: its number, its value, and which of `_`, `__` and `___` it is."""
    recent = {name: shell.user_ns_hidden.get(name, shell) for name in ("_", "__", "___")}
    return {
        f"Out[{number}]": (
            number,
            value,
            [name for name, recent_value in recent.items() if recent_value is value],
        )
        for number, value in shell.history_manager.output_hist.items()
    }


def is_result(label: str) -> bool:
    return label.startswith("Out[")


def set_result(shell: Any, number: int, value: object, names: Iterable[str]) -> None:
    shell.history_manager.output_hist[number] = value
    free = [name for name in names if shell.user_ns.get(name) is shell.user_ns_hidden.get(name)]
    vars(shell.displayhook).update(dict.fromkeys(free, value))
    shell.push(dict.fromkeys((f"_{number}", *free), value), interactive=False)


def forget_results(shell: Any) -> None:
    """Let go of the outputs and of the last traceback, which pin memory besides the variables."""
    hook = shell.displayhook  # its own `flush` would run the collector, which takes a tenth of a second
    hook._ = hook.__ = hook.___ = ""
    shell.user_ns.get("_oh", {}).clear()
    for name in ["_", "__", "___", *(name for name in shell.user_ns_hidden if re.fullmatch(r"_\d+", name))]:
        shell.user_ns.pop(name, None)
        shell.user_ns_hidden.pop(name, None)
    shell.last_execution_result = None
    for name in ("last_exc", "last_type", "last_value", "last_traceback"):
        vars(sys).pop(name, None)
    for formatter in (shell.InteractiveTB, shell.SyntaxTB):
        vars(formatter).update(
            {name: None for name in ("tb", "last_syntax_error") if name in vars(formatter)}
        )
