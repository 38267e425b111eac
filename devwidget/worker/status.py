"""Reading this process's status. Nothing here imports or starts a framework."""

import os

from msgspec import Struct

from .. import frameworks
from ..core.status import Status
from ..core.target import Target
from ..guard.guard import Guard
from ..selection.preferences import Preferences


def read_status(guard: Guard, worker_pid: int | None, *, bridging: bool) -> Status:
    guard.poll()
    guard.forget_what_came_true()
    installed, target = frameworks.installed(), guard.target
    states = {
        name: guard.timeline.framework(name, installed=name in installed) for name in frameworks.ADAPTERS
    }
    policies = (
        adapter.memory_policy(target, states, guard.value_in_force)
        for adapter in frameworks.ADAPTERS.values()
    )
    return Status(
        device=target.name if target else None,
        worker_pid=worker_pid,
        frozen=guard.timeline.frozen,
        frameworks=states,
        pending=dict(guard.pending),
        count=target.count if target else None,
        kernel=target.kernel if target else None,
        guard=guard.preferences.guard,
        memory_policy=next(filter(None, policies), None),
        bridging=bridging,
    )


class MemoryInUse(Struct, frozen=True):
    used: int
    total: int
    of: str


def memory_in_use(target: Target | None, preferences: Preferences) -> MemoryInUse:
    """Measure the memory of the selected cards, or else of this process."""
    from ..core.platform import memory
    from ..selection import inventory

    selected = inventory.cards_of(target, preferences, wait=False) if target else []
    cards = [card for card in selected if card.memory_free is not None]
    if total := sum(card.memory_total or 0 for card in cards):
        return MemoryInUse(total - sum(card.memory_free or 0 for card in cards), total, "GPU memory")
    return MemoryInUse(memory.resident(os.getpid()) or 0, memory.host_memory()[1], "RAM")
