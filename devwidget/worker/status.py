"""Reading this process's status. Nothing here imports or starts a framework."""

import os
from collections.abc import Mapping
from typing import Any

from .. import frameworks
from ..core import values
from ..core.preferences import PREFERENCES
from ..core.status import FrameworkStatus, Status
from ..core.target import Target
from ..guard.guard import Guard


def read_status(
    guard: Guard, worker_pid: int | None, spare: Mapping[str, Any] | None, *, bridging: bool
) -> Status:
    from ..hardware import builds

    guard.poll()
    guard.forget_what_came_true()
    installed, target = builds.installed(), guard.target
    states = {
        name: guard.timeline.framework(name, installed=name in installed) for name in frameworks.ADAPTERS
    }
    return Status(
        device=target.name if target else None,
        worker_pid=worker_pid,
        frozen=guard.timeline.frozen,
        frameworks=states,
        pending=dict(guard.pending),
        count=target.count if target else None,
        kernel=target.kernel if target else None,
        guard=PREFERENCES.guard,
        memory_policy=_memory_policy(guard, states),
        spare=spare,
        bridging=bridging,
    )


def _memory_policy(guard: Guard, states: Mapping[str, FrameworkStatus]) -> str | None:
    """How much of a card JAX takes, when it is on one."""
    on_card = [device.partition(":")[0] in ("cuda", "rocm") for device in states["jax"].devices or ()]
    if not (any(on_card) or (guard.target and guard.target.jax_backend in ("cuda", "rocm") and not on_card)):
        return None
    read = guard.value_in_force
    if read("XLA_PYTHON_CLIENT_ALLOCATOR") == "platform":
        return "JAX takes card memory as it needs it, and gives it back"
    if not values.FLAG_ON.meaning(read("XLA_PYTHON_CLIENT_PREALLOCATE")):
        return "JAX takes card memory as it needs it, and keeps it"
    fraction = read("XLA_CLIENT_MEM_FRACTION") or read("XLA_PYTHON_CLIENT_MEM_FRACTION") or "0.75"
    share = fraction if values.FRACTION.fault(fraction) else f"{float(fraction):.0%}"
    policy = f"JAX preallocates {share} of each card"
    if states["jax"].state != "unloaded" and states["torch"].state in ("imported", "frozen"):
        policy += (
            ", and torch is in use too and has only the rest. To share, run: "
            "%device restart --env XLA_PYTHON_CLIENT_PREALLOCATE=false"
        )
    return policy


def memory_in_use(target: Target | None) -> dict[str, Any]:
    """Of the selected cards, or else of this process."""
    from ..core.errors import DeviceError
    from ..hardware import inventory, memory, nvidia

    if target and target.hardware == "cuda":
        try:
            cards = [one for one in nvidia.visible(inventory.ceiling()) if one.uuid in target.cards]
        except DeviceError:
            cards = []
        if total := sum(card.memory_total or 0 for card in cards):
            return {
                "used": total - sum(card.memory_free or 0 for card in cards),
                "total": total,
                "of": "GPU memory",
            }
    return {"used": memory.resident(os.getpid()) or 0, "total": memory.host_memory()[1], "of": "RAM"}
