"""Reducers for torch's objects that are set up for one device: autocast, GradScaler, DataParallel, RNNs."""

import gc
from typing import Any

import torch

from ...carry.api import Packing, Reducer, blank, rebuilder
from ...core.target import device_type
from ...frameworks.torch.device_types import NO_CARDS
from .tensors import storage_key

_OWN_CARDS = "_devwidget_cards"


def reducer(kind: type) -> Reducer | None:
    for base, reduce in (
        (torch.autocast, _note_autocast),
        (torch.amp.GradScaler, _reduce_scaler),
        (torch.nn.DataParallel, _note_data_parallel),
        (torch.nn.RNNBase, _note_recurrent),
    ):
        if issubclass(kind, base):
            return reduce
    return None


def _note_autocast(context: Any, packing: Packing) -> Any:
    packing.note_device(context.device, _follow_autocast, context, obstacle=_autocast_obstacle)
    return NotImplemented


@rebuilder("torch.follow_autocast")
def _follow_autocast(context: Any, device: str) -> None:
    context.device = device_type(device)


@rebuilder("torch.autocast_obstacle")
def _autocast_obstacle(context: Any, kind: str) -> str | None:
    return None if torch.amp.is_autocast_available(kind) else f"torch has no autocast for {kind}"


def _reduce_scaler(scaler: Any, packing: Packing) -> Any:
    turned_off = scaler._device == "cuda" and not scaler.is_enabled() and not torch.cuda.is_initialized()
    packing.note_device(
        "cpu" if turned_off else scaler._device, _follow_scaler, scaler, obstacle=_scaler_obstacle
    )
    if not getattr(scaler, "_per_optimizer_states", None):
        return NotImplemented
    # Between unscale_ and update, torch refuses to pickle it, since it knows its optimizers by their ids.
    steps = scaler._per_optimizer_states
    optimizers = [
        candidate for candidate in gc.get_objects() if issubclass(type(candidate), torch.optim.Optimizer)
    ]
    under_way = [(optimizer, steps[id(optimizer)]) for optimizer in optimizers if id(optimizer) in steps]
    return blank, (type(scaler),), (vars(scaler), under_way), None, None, _set_scaler_state


@rebuilder("torch.set_scaler_state")
def _set_scaler_state(scaler: Any, saved: tuple[dict[str, Any], list[Any]]) -> None:
    vars(scaler).update(saved[0])
    scaler._per_optimizer_states.clear()
    scaler._per_optimizer_states.update({id(optimizer): step for optimizer, step in saved[1]})


@rebuilder("torch.follow_scaler")
def _follow_scaler(scaler: Any, device: str) -> None:
    scaler._device = device_type(device)


@rebuilder("torch.scaler_obstacle")
def _scaler_obstacle(scaler: Any, kind: str) -> str | None:
    if kind == "cuda" and not scaler.is_enabled():
        return "it is disabled, as torch makes it where there is no card; for float16, make a new one"
    return None


def _note_data_parallel(wrapper: Any, packing: Packing) -> Any:
    first = next(wrapper.parameters(), None)
    if wrapper.device_ids:  # its last card is the first to be missed
        device = f"{wrapper.src_device_obj.type}:{max(wrapper.device_ids)}"
    else:
        device = "cpu" if first is None else first.device
    packing.note_device(device, _follow_data_parallel, wrapper)
    return NotImplemented


@rebuilder("torch.follow_data_parallel")
def _follow_data_parallel(wrapper: Any, device: str) -> None:
    """Set a `DataParallel` up for a device. Without `device_ids` it just calls its module."""
    kind = device_type(device)
    count = torch.accelerator.device_count() if kind not in NO_CARDS else 0
    if wrapper.device_ids:
        vars(wrapper).setdefault(_OWN_CARDS, (wrapper.device_ids, wrapper.output_device))
    cards, output = vars(wrapper).get(_OWN_CARDS, (range(count), 0))
    wrapper.device_ids = list(dict.fromkeys(card % count for card in cards)) if count else []
    wrapper.dim = getattr(wrapper, "dim", 0)
    wrapper.output_device = output % count if count and output > 0 else min(output, 0)
    wrapper.src_device_obj = torch.device(kind, wrapper.device_ids[0]) if count else torch.device(device)
    if wrapper.device_ids == cards:
        del vars(wrapper)[_OWN_CARDS]


def _note_recurrent(module: Any, packing: Packing) -> Any:
    packing.after_load(_flatten, module)
    return NotImplemented


@rebuilder("torch.flatten")
def _flatten(module: Any) -> None:
    """Put an RNN's weights in one block again. Otherwise cuDNN warns, and copies them at each call."""
    if len({storage_key(weight) for weight in module.parameters(recurse=False)}) > 1:
        module.flatten_parameters()
