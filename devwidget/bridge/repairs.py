"""Calls that work on the CPU, and fail or race on a card."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.compiler import is_compiling

from .operands import DEVICE, Args, Kwargs, replaced, sides, tensors
from .rules import holds_integers

Repairs = dict[str, Callable[..., Any]]
"""By a function's name: what to call in its place, with the function as a first argument."""

_WITH_UNORDERED_BACKWARD = (
    *("adaptive_avg_pool1d", "adaptive_avg_pool2d", "adaptive_avg_pool3d", "avg_pool3d"),
    *("adaptive_max_pool1d", "adaptive_max_pool2d", "adaptive_max_pool3d", "max_pool3d"),
    *("fractional_max_pool2d", "fractional_max_pool3d", "interpolate", "pad", "grid_sample"),
    *("ctc_loss", "embedding_bag"),
)
"""The functions whose backward pass on a card may have no deterministic form."""
_backward_errors: dict[tuple[str, type], str] = {}


def for_device(kind: str) -> Repairs:
    return {
        "binary_cross_entropy": functools.partial(_in_float32, kind),
        **dict.fromkeys(("lstm", "gru", "rnn_tanh", "rnn_relu"), _ready_for_backward),
        **dict.fromkeys(("to", "type"), functools.partial(_blocking_from, 0)),
        **dict.fromkeys(("copy_", "_foreach_copy_"), functools.partial(_blocking_from, 1)),
        **dict.fromkeys(_WITH_UNORDERED_BACKWARD, _with_backward_tried),
    }


def _in_float32(kind: str, func: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Do as the CPU's autocast does, where CUDA's forbids the call."""
    if not (torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind)):
        return func(*args, **kwargs)
    args, kwargs = replaced((args, kwargs), _widened)
    with torch.autocast(kind, enabled=False):
        return func(*args, **kwargs)


def _widened(tensor: Any) -> Any:
    return tensor.float() if tensor.dtype in (torch.float16, torch.bfloat16) else tensor


def _ready_for_backward(func: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Run a recurrent layer in training mode without dropout. Only then does cuDNN allow a backward pass."""
    if torch.is_grad_enabled() and not kwargs and not args[0].is_cpu:
        train = -2 if holds_integers(args[1]) else -3  # only a packed sequence has batch sizes
        if not args[train]:
            args = (*args[: train - 1], 0.0, True, *args[train + 1 :])
    return func(*args, **kwargs)


def _blocking_from(source: int, func: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Wait for a copy from the device. With `non_blocking`, its target would be read before it is filled."""
    if sides(args[source : source + 1] or kwargs.values()) & DEVICE:
        flags = [position for position, value in enumerate(args) if isinstance(value, bool)]
        if "non_blocking" in kwargs:
            kwargs["non_blocking"] = False
        elif flags:
            args = (*args[: flags[0]], False, *args[flags[0] + 1 :])
    return func(*args, **kwargs)


def _with_backward_tried(func: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """In deterministic mode, raise now what the backward pass would, so that the call can go to the CPU."""
    result = func(*args, **kwargs)
    if is_compiling() or torch.get_deterministic_debug_mode() < 2:
        return result
    output = tensors(result)[0]
    if output.grad_fn is None or output.is_cpu or torch._C._are_functorch_transforms_active():
        return result
    key = (func.__name__, type(output.grad_fn))
    if key not in _backward_errors:
        _backward_errors[key] = _backward_error(func, args, kwargs)
    if "deterministic" in _backward_errors[key]:
        raise RuntimeError(_backward_errors[key])
    return result


def _backward_error(func: Callable[..., Any], args: Args, kwargs: Kwargs) -> str:
    args, kwargs = replaced(
        (args, kwargs), lambda tensor: tensor.detach().requires_grad_(tensor.requires_grad)
    )
    try:
        # Activation checkpointing counts what a forward pass saves, so it must not see this one.
        with torch.autograd.graph.saved_tensors_hooks(torch.detach, torch.detach):
            tensors(func(*args, **kwargs))[0].sum().backward()
    except RuntimeError as error:
        return str(error)
    return ""
