"""The carrier of transformers' models, its Trainer, and the `TrainingArguments` that hold the device."""

import sys
from typing import Any

import torch

from ...carry.api import LOADING, Carrier, Packing, Reducer, rebuilder
from ...core.modules import library_names
from ...core.target import device_type
from ..torch.tensors import keep_on_host, trainable_keys
from ..torch.training import Training
from .accelerate import obstacle


class TransformersCarrier(Carrier):
    def reducer(self, kind: type) -> Reducer | None:
        if issubclass(kind, torch.nn.Module):
            return _note_model if hasattr(kind, "_can_record_outputs") else None
        names = library_names(kind)
        if "transformers.TrainingArguments" in names:
            return _note_arguments
        return _note_trainer if "transformers.Trainer" in names else None


CARRIER = TransformersCarrier()


def _note_model(model: Any, packing: Packing) -> Any:
    packing.after_load(_register_recordable_outputs, model)
    if getattr(model, "_use_kernels", False):
        packing.after_load(_choose_kernels_again, model)
    return NotImplemented


@rebuilder("transformers.register_recordable_outputs")
def _register_recordable_outputs(model: Any) -> None:
    """Add a model to the table that `__init__` fills. Without that, hidden states come back as None."""
    registry = getattr(sys.modules.get("transformers.modeling_utils"), "_CAN_RECORD_REGISTRY", None)
    if registry is not None:  # see compat/private_names.py
        registry[str(type(model)) if type(registry) is dict else model] = model._can_record_outputs


@rebuilder("transformers.choose_kernels_again")
def _choose_kernels_again(model: Any) -> None:
    """Have the next train() or eval() pick the hub's kernels anew, since each is for one type of device."""
    model._kernels_mode = model._kernels_device = None
    model._use_kernels = device_type(LOADING.get().destination("torch")) != "xla"


def _note_trainer(trainer: Any, packing: Packing) -> Any:
    Training.of(packing).trained.update(trainable_keys(trainer.model))
    if obstacle():
        keep_on_host(trainer, packing, "its Trainer cannot follow")
    return NotImplemented


def _device_attribute(arguments: Any) -> str | None:
    """Return the attribute in which the device is cached, whose name differs between versions."""
    return next((name for name in vars(arguments) if name.endswith("_setup_devices")), None)


def _note_arguments(arguments: Any, packing: Packing) -> Any:
    if name := _device_attribute(arguments):
        packing.note_device(vars(arguments)[name], _follow_arguments, arguments, obstacle=obstacle)
    return NotImplemented


@rebuilder("transformers.follow_arguments")
def _follow_arguments(arguments: Any, device: str) -> None:
    kind = device_type(device)
    vars(arguments)[_device_attribute(arguments) or ""] = torch.device(device)
    # More than one card would multiply the batch size.
    arguments._n_gpu = 0 if kind in ("cpu", "xla") else 1
    arguments.use_cpu = arguments.use_cpu and kind == "cpu"
