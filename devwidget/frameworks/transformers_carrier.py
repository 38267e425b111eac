"""transformers' models, its Trainer, and the arguments in which that keeps its device."""

import sys
from typing import Any

import torch

from ..core.modules import library_names
from .accelerate_carrier import obstacle
from .cargo import UNLOADING, Carrier, Hold, Reducer, device_type
from .torch_tensors import keep_on_host, trainable_keys


class TransformersCarrier(Carrier):
    def reducer(self, kind: type) -> Reducer | None:
        if issubclass(kind, torch.nn.Module):
            return _note_model if hasattr(kind, "_can_record_outputs") else None
        names = library_names(kind)
        if "transformers.TrainingArguments" in names:
            return _note_arguments
        return _note_trainer if "transformers.Trainer" in names else None


def _note_model(model: Any, hold: Hold) -> Any:
    hold.after_load.append((_register_recordable_outputs, (model,)))
    if getattr(model, "_use_kernels", False):
        hold.after_load.append((_choose_kernels_again, (model,)))
    return NotImplemented


def _register_recordable_outputs(model: Any) -> None:
    """transformers fills this table in `__init__`; without the entry, hidden states come back as None."""
    registry = getattr(sys.modules.get("transformers.modeling_utils"), "_CAN_RECORD_REGISTRY", None)
    if registry is not None:
        registry[str(type(model)) if type(registry) is dict else model] = model._can_record_outputs


def _choose_kernels_again(model: Any) -> None:
    """Kernels from the hub are for one type of device. The next train() or eval() picks them anew."""
    model._kernels_mode = model._kernels_device = None
    model._use_kernels = device_type(UNLOADING.get().destination("torch")) != "xla"


def _note_trainer(trainer: Any, hold: Hold) -> Any:
    hold.trained |= trainable_keys(trainer.model)
    if obstacle():
        keep_on_host(trainer, hold, "its Trainer cannot follow")
    return NotImplemented


def _device_attribute(arguments: Any) -> str | None:
    """Where a cached property keeps the device, which differs between versions."""
    return next((name for name in vars(arguments) if name.endswith("_setup_devices")), None)


def _note_arguments(arguments: Any, hold: Hold) -> Any:
    if name := _device_attribute(arguments):
        hold.note_device(vars(arguments)[name], _follow_arguments, arguments, obstacle=obstacle)
    return NotImplemented


def _follow_arguments(arguments: Any, device: str) -> None:
    kind = device_type(device)
    vars(arguments)[_device_attribute(arguments) or ""] = torch.device(device)
    # More than one card would multiply the batch size.
    arguments._n_gpu = 0 if kind in ("cpu", "xla") else 1
    arguments.use_cpu = arguments.use_cpu and kind == "cpu"
