"""Calling a function on copies of its tensors, without losing what it writes to them."""

from collections.abc import Callable
from typing import Any

import torch
from torch.compiler import is_compiling

from . import rules
from .operands import Args, Kwargs, replaced, tensors


def call(
    name: str,
    func: Any,
    args: Args,
    kwargs: Kwargs,
    device: Any,
    finish: Callable[[Any], Any] | None = None,
) -> Any:
    """Run a call on a device, and write what it changes in the copies back to their originals.

    `finish` is applied to each tensor that the call has made.
    """
    pairs: list[tuple[Any, Any]] = []

    def brought(tensor: Any) -> Any:
        if tensor.device.type == device.type:
            return tensor
        pairs.append((tensor, _counting_copy(tensor, device)))
        return pairs[-1][1]

    args, kwargs = replaced((args, kwargs), brought)
    written = tensors(rules.written(name, func, args, kwargs))
    if is_compiling():  # which counts no writes
        result = func(*args, **kwargs)
    else:
        counts = [(copy, copy._version) for _, copy in pairs]
        result = func(*args, **kwargs)
        written += [copy for copy, before in counts if copy._version != before]
    changed = [(original, copy) for original, copy in pairs if any(copy is tensor for tensor in written)]
    for original, copy in changed:
        _write_back(original, copy)

    def returned(tensor: Any) -> Any:
        for original, copy in changed:
            if copy is tensor:
                return original
        return finish(tensor) if finish else tensor

    return replaced(result, returned) if changed or finish else result


def _counting_copy(tensor: Any, device: Any) -> Any:
    """A copy whose version counts the writes to it, as that of one made in inference mode would not."""
    if is_compiling() or not torch.is_inference_mode_enabled():
        return tensor.to(device)
    with torch._C._InferenceMode(False), torch.no_grad():
        return tensor.to(device)


def _write_back(original: Any, copy: Any) -> None:
    # A function may switch recording off for its write to a parameter, as nn.init does.
    is_parameter = original.requires_grad and original.is_leaf
    with torch.set_grad_enabled(torch.is_grad_enabled() and not is_parameter):
        (original if original.shape == copy.shape else original.resize_(copy.shape)).copy_(copy)


def elsewhere(name: str, func: Any, args: Args, kwargs: Kwargs, device: Any, home: Any) -> Any:
    """Run a call on another device than its tensors'. Its results come back, as far as they can."""
    operands = tensors((args, kwargs))

    def brought_back(tensor: Any) -> Any:
        return (
            tensor if any(tensor is argument for argument in operands) else _moved_if_possible(tensor, home)
        )

    return call(name, func, args, kwargs, device, brought_back)


def fill(func: Any, args: Args, kwargs: Kwargs, target: Any, device: Any) -> Any:
    """Like `elsewhere`, for a call that overwrites all of its target, which therefore need not be copied."""
    blank = torch.empty_like(target, device=device)
    args, kwargs = replaced((args, kwargs), lambda _: blank)
    func(*args, **kwargs)
    # nn.init writes to parameters without recording it.
    is_recorded = torch.is_grad_enabled() and getattr(func, "__module__", None) != "torch.nn.init"
    with torch.set_grad_enabled(is_recorded):
        return target.copy_(blank)


def _moved_if_possible(tensor: Any, device: Any) -> Any:
    try:
        return tensor.to(device)
    except (NotImplementedError, TypeError):  # a layout or a dtype that the device lacks
        return tensor
