"""The carrier of accelerate: its shared state, prepared models and loaders, and `device_map` hooks."""

import importlib
import sys
from collections.abc import Iterable
from typing import Any

import torch

from ...carry.api import LOADING, Carrier, Packing, Reducer, blank, rebuilder
from ...core.modules import library_names
from ...core.target import card_number, device_type
from ...frameworks.torch.adapter import accelerator_type
from ..torch.tensors import keep_on_host

_STATES = ("PartialState", "AcceleratorState", "GradientState")


class AccelerateCarrier(Carrier):
    def reducer(self, kind: type) -> Reducer | None:
        if issubclass(kind, torch.nn.Module):
            return _note_hooks
        names = library_names(kind)
        return next((reducer for name, reducer in _REDUCERS.items() if f"accelerate.{name}" in names), None)


CARRIER = AccelerateCarrier()


@rebuilder("accelerate.obstacle")
def obstacle(_: object = None, kind: str = "") -> str | None:
    """Return why accelerate's objects cannot follow a switch, or None.

    The reason lies in the state of the process, so it is the same for each object and device.
    """
    shared = _shared_state_of("AcceleratorState") or _shared_state_of("PartialState")
    mode = getattr(shared.get("distributed_type"), "value", "NO")
    if shared.get("num_processes", 1) > 1 or mode not in ("NO", "XLA"):
        return f"it is set up for distributed training, {mode}; make a new one"
    return None


def _shared_state_of(name: str) -> dict[str, Any]:
    state: dict[str, Any] = getattr(importlib.import_module("accelerate.state"), name)._shared_state
    return state


def _reduce_state(state: Any, packing: Packing) -> Any:
    """Reduce a state object. All instances of its class share one `__dict__`, which pickle would copy."""
    packing.after_load(_set_states, {name: dict(_shared_state_of(name)) for name in _STATES})
    if device := vars(state).get("device"):
        packing.note_device(device, _follow_states, state, obstacle=obstacle, name="accelerate")
    return blank, (type(state),), (dict(vars(state)),), None, None, _join_state


@rebuilder("accelerate.join_state")
def _join_state(state: Any, saved: tuple[dict[str, Any]]) -> None:
    # A function's result must not change its caller's state.
    state.__dict__ = saved[0] if LOADING.get().to_host else type(state)._shared_state


@rebuilder("accelerate.set_states")
def _set_states(states: dict[str, dict[str, Any]]) -> None:
    for name, values in states.items() if not LOADING.get().to_host else ():
        _shared_state_of(name).clear()
        _shared_state_of(name).update(values)


@rebuilder("accelerate.follow_states")
def _follow_states(_: Any, device: str) -> None:
    single = sys.modules["accelerate.state"].DistributedType.NO
    for shared in filter(None, map(_shared_state_of, _STATES[:2])):
        shared.update(
            device=torch.device(device), distributed_type=single, backend=None, local_process_index=0
        )
        shared["_cpu"] = shared["_cpu"] and device == "cpu"


def _note_accelerator(accelerator: Any, packing: Packing) -> Any:
    if obstacle():
        keep_on_host(accelerator, packing, "its Accelerator cannot follow")
    return NotImplemented


def _reduce_plainly(value: Any, packing: Packing) -> Any:
    """Reduce by attributes an object whose own pickling refuses, or runs `__init__` wrongly."""
    return blank, (type(value),), vars(value)


def _reduce_loader(loader: Any, packing: Packing) -> Any:
    if device := vars(loader).get("device"):
        packing.note_device(device, _follow_loader, loader, obstacle=obstacle)
    return _reduce_plainly(loader, packing)


@rebuilder("accelerate.follow_loader")
def _follow_loader(loader: Any, device: str) -> None:
    loader.device = torch.device(device)


def _reduce_xla_loader(wrapper: Any, packing: Packing) -> Any:
    return _xla_loader, (wrapper._loader, wrapper._rng_types, wrapper.device)


@rebuilder("accelerate.xla_loader")
def _xla_loader(loader: Any, rng_types: Any, device: Any) -> Any:
    """Rebuild a loader, wrapped only where accelerate uses XLA. Elsewhere it moves its own batches."""
    loader.rng_types = rng_types
    destination = LOADING.get().destination("torch")
    wrapper = getattr(sys.modules["accelerate.data_loader"], "MpDeviceLoaderWrapper", None)
    if wrapper and device_type(destination) == "xla":
        return wrapper(loader, device)
    _follow_loader(loader, destination)
    return loader


def _hooks(module: Any) -> list[Any]:
    hook = vars(module).get("_hf_hook")
    return [
        inner
        for inner in getattr(hook, "hooks", [hook])
        if getattr(inner, "execution_device", None) is not None
    ]


def _device_name(device: Any) -> str:
    """Return the name of a device, which a `device_map` may give as a card's number."""
    return f"{accelerator_type(torch) or 'cuda'}:{device}" if isinstance(device, int) else str(device)


def _note_hooks(module: Any, packing: Packing) -> Any:
    for hook in _hooks(module):
        packing.note_device(
            _device_name(hook.execution_device), _follow_hook, (module, hook), hook, name="device_map"
        )
        offloaded = module if type(hook).__name__ == "CpuOffload" else getattr(hook, "weights_map", None)
        keep_on_host(offloaded, packing, "offloaded weights stay on the host")
    if places := vars(module).get("hf_device_map"):
        names = [_device_name(place) for place in places.values() if place != "disk"] or ["cpu"]
        main = next((name for name in names if name != "cpu"), "cpu")
        # Its last card is the first to be missed.
        last = max((name for name in names if device_type(name) == device_type(main)), key=card_number)
        packing.note_device(last, _follow_map, (places, device_type(main), module), places, name="device_map")
    return NotImplemented


@rebuilder("accelerate.follow_hook")
def _follow_hook(hooked: tuple[Any, Any], device: str) -> None:
    module, hook = hooked
    hook.execution_device = _card_of(module.parameters(), device)


def _card_of(weights: Iterable[Any], device: str) -> Any:
    """Return the card that some weights are on. With several cards, each has gone back to its own."""
    places = (weight.device for weight in weights if weight.device.type == device_type(device))
    return next(places, torch.device(device))


@rebuilder("accelerate.follow_map")
def _follow_map(saved: tuple[Any, ...], device: str) -> None:
    places, old_type, *modules = saved
    weights = [pair for module in modules for pair in module.named_parameters()]
    for name, place in places.items():
        if device_type(_device_name(place)) == old_type:
            module_weights = (
                weight for path, weight in weights if f"{path}.".startswith(f"{name}.") or not name
            )
            places[name] = str(_card_of(module_weights, device))


_REDUCERS: dict[str, Reducer] = {
    **dict.fromkeys(_STATES, _reduce_state),
    "Accelerator": _note_accelerator,
    "ConvertOutputsToFp32": _reduce_plainly,
    "DataLoaderAdapter": _reduce_loader,
    "MpDeviceLoaderWrapper": _reduce_xla_loader,
}
