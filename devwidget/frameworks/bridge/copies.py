"""Calling a function on copies of its tensors, without losing what it writes to them."""

from typing import Any

import torch
from torch.compiler import is_compiling

from . import rules
from .operands import Args, Kwargs, moved, replaced, tensors


def call(func: Any, given: tuple[Args, Kwargs], copied: tuple[Args, Kwargs]) -> Any:
    """For a function whose name does not tell that it writes, such as an extension's."""
    if is_compiling() or torch.is_inference_mode_enabled():  # neither counts writes
        return func(*copied[0], **copied[1])
    pairs = zip(tensors(given), tensors(copied), strict=True)
    watched = [(original, copy, copy._version) for original, copy in pairs if copy is not original]
    result = func(*copied[0], **copied[1])
    for original, copy, version in watched:
        if copy._version != version:
            original.copy_(copy)
    return result


def elsewhere(name: str, func: Any, args: Args, kwargs: Kwargs, there: Any, back: Any) -> Any:
    """Run a call on copies. Its target is updated, and its results come back, as far as they can."""
    target = rules.written(name, func, args, kwargs)
    args, kwargs = moved((args, kwargs), there)
    result = func(*args, **kwargs)
    if target is None:
        return replaced(result, lambda one: _if_possible(one, back))
    for original, copy in zip(tensors(target), tensors(rules.written(name, func, args, kwargs)), strict=True):
        if copy is not original:
            (original if original.shape == copy.shape else original.resize_(copy.shape)).copy_(copy)
    return target if rules.is_in_place(name) or "out" in kwargs else result


def fill(func: Any, args: Args, kwargs: Kwargs, target: Any, there: Any) -> Any:
    """Like `elsewhere`, for a call that overwrites all of its target, which so need not be copied there."""
    blank = torch.empty_like(target, device=there)
    args, kwargs = replaced((args, kwargs), lambda _: blank)
    func(*args, **kwargs)
    # nn.init writes to parameters without recording it.
    is_recorded = torch.is_grad_enabled() and getattr(func, "__module__", None) != "torch.nn.init"
    with torch.set_grad_enabled(is_recorded):
        return target.copy_(blank)


def _if_possible(tensor: Any, device: Any) -> Any:
    try:
        return tensor.to(device)
    except (NotImplementedError, TypeError):  # a layout or a dtype that the device lacks
        return tensor
