"""Saving and loading with XLA's tensors, which have no storage that torch could write or fill."""

import functools
import importlib
from collections.abc import Callable
from typing import Any

import torch

from ...core.import_hooks import when_imported
from ...core.patches import Patches
from ...core.target import device_type
from ...core.walk import is_plumbing, reachable
from ...frameworks.torch.script_tensors import with_tensors

_DESTINATION = "_devwidget_destination"


def adapt(patches: Patches) -> None:
    patches.wrap(torch.serialization, "default_restore_location", _note_destination)
    for loader in ("_load", "_legacy_load"):
        patches.wrap(torch.serialization, loader, _load_and_move)
    patches.wrap(torch.Tensor, "_reduce_ex_internal", _reduce_without_graph)
    for saver in ("save", "save_to_buffer"):
        patches.wrap(torch._C.ScriptModule, saver, _save_script)
    patches.wrap(torch.jit.ScriptModule, "_apply", _convert_script)
    patches.wrap(torch.jit, "load", _load_script)
    patches.later(when_imported("safetensors", functools.partial(_adapt_safetensors, patches)))


def _reduce_without_graph(reduce: Callable[..., Any], *args: Any) -> Any:
    """Reduce a tensor without its graph. A loss would be saved as needing a gradient, and fail to load."""
    with torch.no_grad():
        return reduce(*args)


def _note_destination(restore: Callable[[Any, Any], Any], storage: Any, location: Any) -> Any:
    if device_type(str(location)) != "xla":
        return restore(storage, location)
    setattr(storage, _DESTINATION, location)
    return storage


def _load_and_move(load: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Load on the CPU, and move the tensors at the end: the older format fills their storages only then."""
    __tracebackhide__ = True
    loaded = load(*args, **kwargs)
    with torch._C.DisableTorchFunction():
        tensors: list[Any] = list(filter(_is_dense_on_cpu, reachable(loaded, skip=is_plumbing)))
        for tensor in tensors:
            if destination := getattr(tensor.untyped_storage(), _DESTINATION, None):
                arrived = tensor.detach().to(destination).requires_grad_(tensor.requires_grad)
                torch._C._swap_tensor_impl(tensor, arrived)
    return loaded


def _is_dense_on_cpu(value: Any) -> bool:
    return issubclass(type(value), torch.Tensor) and value.is_cpu and value.layout is torch.strided


def _save_script(save: Callable[..., Any], native: Any, *args: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True
    return save(with_tensors(native, _on_cpu), *args, **kwargs)


def _on_cpu(tensor: Any) -> Any:
    return tensor.detach().cpu().requires_grad_(tensor.requires_grad) if tensor.is_xla else tensor


def _load_script(
    load: Callable[..., Any], f: Any, map_location: Any = None, *args: Any, **kwargs: Any
) -> Any:
    __tracebackhide__ = True
    if device_type(str(map_location)) != "xla":
        return load(f, map_location, *args, **kwargs)
    return load(f, "cpu", *args, **kwargs).to(map_location)


def _convert_script(apply: Callable[..., Any], module: Any, convert: Any, *args: Any, **kwargs: Any) -> Any:
    """Replace a script's parameters between the CPU and XLA, which `Module.to` cannot do."""
    __tracebackhide__ = True
    for name, weight in module._parameters.items():
        if weight is not None and (converted := convert(weight.detach())).is_xla != weight.is_xla:
            module._parameters[name] = converted.requires_grad_(weight.requires_grad)
    return apply(module, convert, *args, **kwargs)


def _adapt_safetensors(patches: Patches) -> None:
    """Have safetensors tell XLA's tensors apart by id, since they have no address."""

    def storage_ptr(address_of: Callable[[Any], int], tensor: Any) -> int:
        return id(tensor) if tensor.is_xla else address_of(tensor)

    patches.wrap(importlib.import_module("safetensors.torch"), "storage_ptr", storage_ptr)
