"""torch's own objects that are set up for one device: autocast, GradScaler, DataParallel and RNNs."""

import gc
from typing import Any

import torch

from .cargo import Hold, Reducer, blank, device_type
from .torch_tensors import storage_key


def reducer(kind: type) -> Reducer | None:
    for base, found in (
        (torch.autocast, _note_autocast),
        (torch.amp.GradScaler, _reduce_scaler),
        (torch.nn.DataParallel, _note_data_parallel),
        (torch.nn.RNNBase, _note_recurrent),
    ):
        if issubclass(kind, base):
            return found
    return None


def _note_autocast(context: Any, hold: Hold) -> Any:
    hold.note_device(context.device, _follow_autocast, context, obstacle=_autocast_obstacle)
    return NotImplemented


def _follow_autocast(context: Any, device: str) -> None:
    context.device = device_type(device)


def _autocast_obstacle(context: Any, kind: str) -> str | None:
    return None if torch.amp.is_autocast_available(kind) else f"torch has no autocast for {kind}"


def _reduce_scaler(scaler: Any, hold: Hold) -> Any:
    turned_off = scaler._device == "cuda" and not scaler.is_enabled() and not torch.cuda.is_initialized()
    hold.note_device(
        "cpu" if turned_off else scaler._device, _follow_scaler, scaler, obstacle=_scaler_obstacle
    )
    if not getattr(scaler, "_per_optimizer_states", None):
        return NotImplemented
    # Between unscale_ and update, torch refuses to pickle it, since it knows its optimizers by their ids.
    steps = scaler._per_optimizer_states
    optimizers = [one for one in gc.get_objects() if issubclass(type(one), torch.optim.Optimizer)]
    under_way = [(one, steps[id(one)]) for one in optimizers if id(one) in steps]
    return blank, (type(scaler),), (vars(scaler), under_way), None, None, _set_scaler_state


def _set_scaler_state(scaler: Any, saved: tuple[dict[str, Any], list[Any]]) -> None:
    vars(scaler).update(saved[0])
    scaler._per_optimizer_states.clear()
    scaler._per_optimizer_states.update({id(optimizer): step for optimizer, step in saved[1]})


def _follow_scaler(scaler: Any, device: str) -> None:
    scaler._device = device_type(device)


def _scaler_obstacle(scaler: Any, kind: str) -> str | None:
    if kind == "cuda" and not scaler.is_enabled():
        return "it is disabled, as torch makes it where there is no card; for float16, make a new one"
    return None


def _note_data_parallel(wrapper: Any, hold: Hold) -> Any:
    first = next(wrapper.parameters(), None)
    device = wrapper.src_device_obj if wrapper.device_ids else "cpu" if first is None else first.device
    hold.note_device(device, _follow_data_parallel, wrapper)
    return NotImplemented


def _follow_data_parallel(wrapper: Any, device: str) -> None:
    """Without `device_ids` it just calls its module."""
    has_cards = device_type(device) in ("cuda", "xpu")
    wrapper.device_ids = list(range(torch.accelerator.device_count())) if has_cards else []
    wrapper.dim = getattr(wrapper, "dim", 0)
    wrapper.output_device, wrapper.src_device_obj = 0, torch.device(device)


def _note_recurrent(module: Any, hold: Hold) -> Any:
    hold.after_load.append((_flatten, (module,)))
    return NotImplemented


def _flatten(module: Any) -> None:
    """cuDNN wants all weights in one block. Otherwise it warns, and copies them at each call."""
    if len({storage_key(weight) for weight in module.parameters(recurse=False)}) > 1:
        module.flatten_parameters()
