"""Where torch makes a tensor unless it is told: its default device, and its current card."""

import contextlib
from typing import Any

import torch

from ...carry.api import LOADING, StateKey, remark_on_arrival
from ...core.target import card_number, device_type
from ...frameworks import TORCH
from ...frameworks.torch.adapter import accelerator_type, backend_of, started_backend
from .tensors import present

KEY = StateKey("default_device", "torch's default device")


class DefaultDevice:
    """The user's default device. It follows a switch as a variable that names the device does."""

    def __init__(self) -> None:
        self._written: tuple[str, str | None] | None = None

    def read(self) -> tuple[str, str | None, bool] | None:
        """Return the device, its home if a switch has changed it, and if it overrules --default-device."""
        context = _context()
        if context is not None and context is TORCH.own_default:
            return None
        by_tensor_type = torch._C._get_default_device()  # as from set_default_tensor_type
        if context is None and by_tensor_type == "cpu":
            return None
        device = str(context.device) if context else by_tensor_type
        home = self._written[1] if self._written and self._written[0] == device else None
        return device, home, TORCH.own_default is not None

    def write(self, state: tuple[str, str | None, bool] | None) -> None:
        if TORCH.own_default is not None and not (state and state[2]):
            return
        if state is None:
            if _context() is not None:
                torch.set_default_device(None)
                del torch._GLOBAL_DEVICE_CONTEXT.device_context  # or 2.9's get_default_device raises
            return
        device, _ = self._written = _followed(*state[:2])
        TORCH.make_usable(device)
        torch.set_default_device(device)


def _context() -> Any:
    return getattr(torch._GLOBAL_DEVICE_CONTEXT, "device_context", None)


def _followed(old: str, home: str | None) -> tuple[str, str | None]:
    if (loading := LOADING.get(None)) is None:
        return old, home
    source, destination = loading.source("torch"), loading.destination("torch")
    if home == "cpu" or old == "meta" or (old == "cpu" and source != "cpu"):
        return old, old  # the user chose it deliberately
    if source == destination == "cpu" and not loading.is_selected:
        return old, home
    home = home or (None if old == "cpu" else old)
    new = present(home, KEY.label) if home and device_type(home) == device_type(destination) else destination
    if new != old:
        remark_on_arrival(f"Now {new}", KEY.label)
    return new, home


Choices = tuple[int, dict[int, float]]
"""The current card, and the share that torch may take of each card that has a limit."""


class CurrentCard:
    """The card that a bare "cuda" stands for, and how much of each card torch may take."""

    def __init__(self) -> None:
        self._written: dict[str, Choices] = {}
        """The choices for each kind of device, also for a kind that the notebook is away from."""
        self._taken: Choices | None = None

    def read(self) -> dict[str, Choices]:
        with contextlib.suppress(RuntimeError):  # the runtime is broken
            if started := started_backend(torch):
                kind, backend = started
                now = (backend.current_device(), _limits(kind, backend))
                return self._written if now == self._taken else {**self._written, kind: now}
        return self._written

    def write(self, state: dict[str, Choices]) -> None:
        kind, loading = accelerator_type(torch) or "", LOADING.get(None)
        # On a visit to the CPU, torch may start a card that cannot be hidden. That is no new choice.
        self._written, self._taken = state, (0, {})
        card, limits = state.get(kind, (0, {}))
        if not (loading and device_type(loading.destination("torch")) == kind):
            return
        card = card_number(present(f"{kind}:{card}", "torch's current card"))
        backend = backend_of(torch, kind)
        limits = {
            card_number(present(f"{kind}:{number}", "torch's memory fraction")): share
            for number, share in limits.items()
        }
        for number, share in limits.items():
            backend.set_per_process_memory_fraction(share, number)
        if card or started_backend(torch):  # else it would start the runtime for nothing
            backend.set_device(card)
        self._taken = (card, limits)


def _limits(kind: str, backend: Any) -> dict[int, float]:
    if not hasattr(backend, "get_per_process_memory_fraction"):
        return {}
    # Asking may make a card the current one, and take a context there. One with a limit has that already.
    has_context = getattr(torch._C, f"_{kind}_hasPrimaryContext", lambda _: True)
    shares = {}
    for card in filter(has_context, range(backend.device_count())):
        with backend.device(card):
            shares[card] = backend.get_per_process_memory_fraction(card)
    return {card: share for card, share in shares.items() if share < 1}
