"""The answer to choosing the device that the notebook is on: what is not on it, and how to move that."""

from dataclasses import replace

from ... import frameworks
from ...carry.devices.where import Location
from ...core.errors import UnmovableVariables
from ...core.notices import unused_device
from ...core.target import Target, device_type
from ...core.text import size, some
from ...selection.request import Request
from ...worker.requests.outgoing import Preview
from ...worker.requests.queries import Locate
from .move import Origin
from .plan import Stayed


def left_on_cpu(origin: Origin, target: Target) -> Stayed | None:
    """Name the variables that are on the CPU, if there are any, with a notice if some can move."""
    if origin.executor is None or not target.has_accelerator:
        return None
    rows = origin.executor.ask(Locate())
    on_cpu = [row for row in rows if _is_needlessly_on_cpu(row, target)]
    if not on_cpu:
        return None
    # A dry run of the very move that is offered, so that the offer holds.
    choice = origin.choice(Request(target.name), replace(target, default_device=True, gathers=True))
    try:
        moved = origin.executor.ask(Preview(choice, fresh=False, knows_target=True)).moved.values()
        moving = [name for entry in moved for name in entry.names]
        nbytes = sum(entry.nbytes for entry in moved)
    except UnmovableVariables:  # the move will name the obstacle, and the way round it
        movable = [row for row in on_cpu if row.framework == frameworks.TORCH.name]
        moving, nbytes = [row.name for row in movable], sum(row.nbytes for row in movable)
    # An optimizer keeps its step counts on the CPU, so only a variable that is wholly there is news.
    on_device = {row.name for row in rows if device_type(row.device) != "cpu"}
    staying = dict.fromkeys(row.name for row in on_cpu if row.name not in {*moving, *on_device})
    stays = f" On the CPU, where a switch leaves them: {some(staying, 10)}." if staying else ""
    opening = f"Already on {target.label}"
    if not moving:
        return Stayed(f"{opening}; nothing to do.{stays}") if staying else None
    message = f"{opening}, but these are on the CPU: {some(moving, 10)} ({size(nbytes)})."
    advice = f"To move {some(moving, 3) if staying else 'them'}, and have new tensors start on the device"
    notice = unused_device(target, message + stays, advice)
    return Stayed(str(notice), notice)


def _is_needlessly_on_cpu(row: Location, target: Target) -> bool:
    """Whether a variable is on the CPU although its framework can use the device."""
    return device_type(row.device) == "cpu" != device_type(target.device(row.framework))
