"""The global generators of torch, of each card, and of torch_xla."""

import functools
import inspect
from typing import Any

import torch

from ...carry.api import LOADING, remark_on_arrival
from ...core.patches import Patches
from ...core.target import device_type
from ...frameworks import XLA
from ...frameworks.torch import tpu
from ...frameworks.torch.adapter import accelerator_type, backend_of, started_backend

_CARDS_SEED, _UNREADABLE = "seed of the cards", "unreadable"


def as_bytes(state: Any) -> bytes:
    return bytes(state.tolist())


def as_tensor(state: bytes) -> Any:
    return torch.tensor(list(state), dtype=torch.uint8, device="cpu")


def is_generators_state(tensor: Any) -> bool:
    """Whether a tensor is a random state, which a generator takes only from the CPU.

    The CPU's generator validates a state. A card's is just a seed and an offset, so it must have a seed
    that is in use.
    """
    if tensor.dtype is not torch.uint8 or tensor.dim() != 1 or not tensor.is_cpu:
        return False
    if _seed_in(tensor, "cpu") is not None:
        return True
    generators = getattr(started[1], "default_generators", ()) if (started := started_backend(torch)) else ()
    try:
        return any(_seed_in(tensor, card.device) == card.initial_seed() for card in generators)
    except RuntimeError:  # the runtime is broken
        return False


def _seed_in(tensor: Any, device: Any) -> int | None:
    """Return the seed that a device's generator reads from a tensor, or None if it refuses the tensor."""
    if len(tensor) != _state_bytes(device):
        return None
    try:
        return int(torch._C.Generator(device).set_state(tensor.clone()).initial_seed())
    except RuntimeError:
        return None


@functools.cache
def _state_bytes(device: Any) -> int:
    return len(torch._C.Generator(device).get_state())


class RandomStates:
    def __init__(self) -> None:
        self._written: dict[str, Any] = {}
        """The last written state, with the generators of the devices that the notebook is away from."""
        self._waiting: tuple[Any, ...] = ()
        """The seeding calls that were waiting for the cards' start after the last `write`."""

    def read(self) -> dict[str, Any]:
        """Return all random states as plain data, so that loading them imports nothing."""
        state = {"seed": torch.initial_seed(), "cpu": as_bytes(torch.get_rng_state())}
        kind, backend = _accelerator()
        if not _is_ready(backend) and (waiting := _waiting_seeds(backend)) != self._waiting:
            self._written = {_CARDS_SEED: _seed_of(waiting), "seed": state["seed"]}  # seeded since
        if self._written.get("seed") == state["seed"]:
            state = {**self._written, **state}
        try:
            for card in range(backend.device_count()) if _is_ready(backend) else ():
                state[_key(kind, card)] = as_bytes(backend.get_rng_state(card))
            if XLA.module and XLA.started():
                state["xla"] = XLA.module._XLAC._xla_get_rng_seed("")
        except RuntimeError:
            state[_UNREADABLE] = True
        return state

    def write(self, state: dict[str, Any]) -> None:
        if state.pop(_UNREADABLE, False):
            remark_on_arrival("Unreadable, so its numbers may repeat", "the random state of torch's device")
        _seed_all(state["seed"])
        torch.set_rng_state(as_tensor(state["cpu"]))
        kind, backend = _accelerator()
        if state.get(_CARDS_SEED) is not None and hasattr(backend, "manual_seed_all"):
            backend.manual_seed_all(state[_CARDS_SEED])
        if _is_ready(backend):
            for card in range(backend.device_count()):
                if _key(kind, card) in state:
                    backend.set_rng_state(as_tensor(state[_key(kind, card)]), card)
        elif kind in state and hasattr(backend, "_lazy_call"):
            # set_rng_state would wait for the start too, but the seed above would be applied after it.
            backend._lazy_call(functools.partial(_set_at_start, kind, backend, state), seed=True)
        if "xla" in state and XLA.module and XLA.started():
            XLA.module._XLAC._xla_set_rng_seed(state["xla"], "")
        self._written, self._waiting = state, _waiting_seeds(backend)


def _seed_all(seed: int) -> None:
    """Seed also the devices that the notebook has not been on yet, but take no TPU for that."""
    loading, patches = LOADING.get(None), Patches()
    if not (started_backend(torch) or (loading and device_type(loading.destination("torch")) == tpu.KIND)):
        tpu.hide(torch, patches)
    try:
        torch.manual_seed(seed)
    finally:
        patches.undo()


def _accelerator() -> tuple[str, Any]:
    kind = accelerator_type(torch) or ""
    return kind, backend_of(torch, kind)


def _is_ready(backend: Any) -> bool:
    """Whether a backend's generators can be had without starting it. MPS has nothing to start."""
    return hasattr(backend, "get_rng_state") and getattr(backend, "is_initialized", backend.is_available)()


def _key(kind: str, card: int) -> str:
    return f"{kind}:{card}" if card else kind


def _set_at_start(kind: str, backend: Any, state: dict[str, Any]) -> None:
    """Set the cards' generators as the runtime starts, under a lock that `set_rng_state` would wait for."""
    for card, generator in enumerate(backend.default_generators):
        if _key(kind, card) in state:
            generator.set_state(as_tensor(state[_key(kind, card)]))


def _waiting_seeds(backend: Any) -> tuple[Any, ...]:
    tracker = getattr(backend, "_lazy_seed_tracker", None)
    return tuple(call[0] for call in tracker.get_calls() if call) if tracker else ()


def _seed_of(waiting: tuple[Any, ...]) -> int | None:
    """Return the seed of the last waiting call, as from `torch.cuda.manual_seed`."""
    last = waiting[-1] if waiting else None
    return inspect.getclosurevars(last).nonlocals.get("seed") if inspect.isfunction(last) else None
