"""Moving a `torch.Generator`. Each kind of device has its own algorithm, and refuses another's generator."""

from dataclasses import dataclass
from typing import Any

import torch

from ...carry.api import LOADING, Alive, Packing, rebuilder, remark_on_arrival
from ...core.target import card_number, device_type
from ...frameworks.torch.adapter import backend_of, sees_cards, started_backend
from .random_states import as_bytes, as_tensor
from .tensors import present

_UNDECIDED, _BRIDGED = "undecided", "bridged"
"""The homes of a generator made on the CPU, perhaps as `Generator(device)`, before and after a switch."""


@dataclass(frozen=True)
class _Past:
    """A moved generator's home, and its state on each kind of device that it has been on."""

    generator: Any
    """The generator, held so that its id is not reused. It takes neither attributes nor weak references."""
    home: str
    seed: int
    states: dict[str, bytes]


_pasts: dict[int, _Past] = {}


def reduce(generator: Any, packing: Packing) -> Any:
    if generator is torch.default_generator:
        return getattr, (torch, "default_generator")
    try:
        seed, state = generator.initial_seed(), as_bytes(generator.get_state())
    except RuntimeError:
        raise Alive("generator that is unreadable on its device") from None
    device, past = str(generator.device), _pasts.get(id(generator))
    home = past.home if past else _UNDECIDED if device == "cpu" else device
    states = past.states if past and past.seed == seed else {}
    states = {**states, device_type(device): state}
    started = started_backend(torch)
    is_default = any(
        generator is default for default in getattr(started and started[1], "default_generators", ())
    )
    return _follow, (home, device, seed, states, is_default, packing.variable)


@rebuilder("torch.generator")
def _without_past(kind: str, seed: int, state: bytes) -> Any:
    return _follow(_UNDECIDED if kind == "cpu" else kind, kind, seed, {kind: state}, False, "a generator")


@rebuilder("torch.following_generator")
def _follow(
    home: str, origin: str, seed: int, states: dict[str, bytes], is_default: bool, variable: str
) -> Any:
    loading = LOADING.get()
    destination = loading.destination("torch")
    if loading.source("torch") == destination == "cpu" and not loading.is_selected:
        # Nothing moves, and the cards may still be in sight.
        destination = origin if sees_cards(torch, device_type(origin)) else destination
    if home == _UNDECIDED and device_type(loading.source("torch")) not in ("cpu", "xla"):
        home = "cpu"  # beside a card, the CPU was chosen deliberately
    if home in (_UNDECIDED, _BRIDGED) and destination != "cpu":
        # A data loader needs it on the CPU, so it stays there, and the bridge moves what it draws.
        home = _BRIDGED
        loading.need_bridge.append(variable)
    if home in ("cpu", _UNDECIDED, _BRIDGED) or device_type(destination) in ("cpu", "xla"):
        device = "cpu"
    else:
        device = present(home, variable) if device_type(home) == device_type(destination) else destination
    kind = device_type(device)
    if is_default and kind == device_type(origin):
        backend = backend_of(torch, kind)
        backend.init()
        return backend.default_generators[card_number(device)]
    generator = torch._C.Generator(device).manual_seed(seed)
    if kind in states:
        generator.set_state(as_tensor(states[kind]))
    if kind != device_type(origin):
        remark_on_arrival(f"Generators that are now on {kind}, which has its own random numbers", variable)
    if home != _UNDECIDED:
        _pasts[id(generator)] = _Past(generator, home, seed, states)
    return generator
