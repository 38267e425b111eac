"""Taking turns on a device that has no room for two processes."""

from collections.abc import Mapping

from ...core.errors import DeviceError
from ...core.target import Target
from ...hardware.device import Device
from ...selection import inventory
from ...selection.preferences import Preferences
from .states import Running

_TO_FREE_IT = "To free it, run %device save, restart the kernel, select the device, and run: %device load"


def must_let_go(old: Running, target: Target, preferences: Preferences) -> bool:
    """Whether a worker that has started a runtime has to end before another process can have the target."""
    shared = set(target.cards) & set(old.target.cards)
    if not shared or target.exclusive or not old.worker.shares_files:
        return bool(shared) and target.exclusive
    cards = inventory.cards_of(target, preferences, wait=True)
    return any(_lacks_room(card, old.worker.pid) for card in cards if (card.uuid or card.spec) in shared)


def _lacks_room(card: Device, pid: int | None) -> bool:
    """Whether a card lacks room for a second copy of what a process has there."""
    if card.unified or card.memory_free is None:
        return True  # two pools in unified memory can bring the whole machine down
    # In a container the holders' ids are the machine's, so all that is in use may be ours.
    used_by_process = (process.memory for process in card.processes if process.pid == pid and process.memory)
    return next(used_by_process, (card.memory_total or 0) - card.memory_free) > card.memory_free


def held_by_host(held: Mapping[str, str]) -> str | None:
    """Return the status's note on the host's runtimes.

    `held` tells how each that is on an accelerator has started.
    """
    if not held:
        return None
    return (
        f"The host kernel still holds the accelerator ({'; '.join(held.values())}), "
        f"so a worker gets only what that has left of it. {_TO_FREE_IT}"
    )


def require_free_of_host(target: Target, held: Mapping[str, str], preferences: Preferences) -> None:
    if held and target.exclusive and not target.kernel:
        cards = inventory.cards_of(target, preferences, wait=False)
        if any(card.processes for card in cards):
            raise DeviceError(
                "it takes one process at a time, and the host kernel holds it "
                f"({'; '.join(held.values())}).\n{_TO_FREE_IT}"
            )
