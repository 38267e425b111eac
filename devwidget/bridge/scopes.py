"""Taking the bridge where a mode does not reach by itself, and leaving it where it only costs time."""

import functools
import sys
import threading
from collections.abc import Callable
from typing import Any

import torch
from torch.compiler import is_compiling

from ..core.patches import Patches
from . import stack
from .mode import Bridge


def cover_threads(bridge: Bridge | None, default_device: str | None, patches: Patches) -> None:
    def in_thread(bootstrap: Callable[[threading.Thread], None], thread: threading.Thread) -> None:
        if default_device:
            torch.set_default_device(default_device)
        if bridge:
            stack.add(bridge)
        try:
            bootstrap(thread)
        finally:
            stack.set_modes([])

    patches.wrap(threading.Thread, "_bootstrap_inner", in_thread)


def cover_backward(bridge: Bridge, patches: Patches) -> None:
    """Keep the bridge on during a backward pass.

    torch lifts a mode for the call that it handles, here for all hooks and recomputations in the pass.
    """

    def run_backward(run: Callable[..., Any], outputs: Any, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        if args:
            pairs = zip(outputs, args[0], strict=False)
            args = (tuple([_beside(gradient, output) for output, gradient in pairs]), *args[1:])
        if stack.is_on_top(bridge):
            return run(outputs, *args, **kwargs)
        stack.push(bridge)
        try:
            return run(outputs, *args, **kwargs)
        finally:
            stack.pop()

    def custom_backward(apply: Callable[..., Any], node: Any, *args: Any) -> Any:
        """Put a custom Function's gradients where its inputs were, since it saw those unmoved."""
        __tracebackhide__ = True
        result = apply(node, *args)
        inputs = (edge for edge in node.next_functions if edge[0] is not None)
        gradients = list(result) if isinstance(result, tuple) else [result]
        for position, needed in enumerate(node.needs_input_grad[: len(gradients)]):
            if needed and (edge := next(inputs, None)):
                gradients[position] = _beside(gradients[position], edge[0]._input_metadata[edge[1]])
        return tuple(gradients) if isinstance(result, tuple) else gradients[0]

    patches.wrap(torch.autograd, "_engine_run_backward", run_backward)
    patches.wrap(torch.autograd.function.BackwardCFunction, "apply", custom_backward)


def _beside(gradient: Any, owner: Any) -> Any:
    if isinstance(gradient, torch.Tensor) and hasattr(owner, "device") and gradient.device != owner.device:
        return gradient.to(owner.device)
    return gradient


def cover_autocast(kind: str, patches: Patches) -> None:
    """Extend an autocast of the CPU to the device: it was meant for the tensors that have since left."""

    def enter(original: Callable[[Any], Any], context: Any) -> Any:
        if context.device == "cpu" and not is_compiling():
            earlier = (torch.is_autocast_enabled(kind), torch.get_autocast_dtype(kind))
            vars(context).setdefault("_devwidget_earlier", []).append(earlier)
            if earlier[0] == torch.is_autocast_enabled("cpu"):  # else the device has a choice of its own
                torch.set_autocast_enabled(kind, context._enabled)
                torch.set_autocast_dtype(kind, context.fast_dtype)
        return original(context)

    def leave(original: Callable[..., Any], context: Any, *error: Any) -> Any:
        if not is_compiling() and vars(context).get("_devwidget_earlier"):
            enabled, dtype = context._devwidget_earlier.pop()
            torch.set_autocast_enabled(kind, enabled)
            torch.set_autocast_dtype(kind, dtype)
        return original(context, *error)

    if torch.amp.is_autocast_available(kind):
        patches.wrap(torch.autocast, "__enter__", enter)
        patches.wrap(torch.autocast, "__exit__", leave)


def cover_random_states(kind: str, patches: Patches) -> None:
    """Have generators take a random state from the device. A card's may have moved like any other bytes."""

    def from_host(set_state: Callable[..., Any], new_state: Any, *args: Any, **kwargs: Any) -> Any:
        return set_state(new_state.cpu(), *args, **kwargs)

    owners = {torch, torch.random, backend := getattr(torch, kind, None)}
    if setter := getattr(backend, "set_rng_state", None):
        owners.add(sys.modules[setter.__module__])
    for owner in owners:
        if hasattr(owner, "set_rng_state"):
            patches.wrap(owner, "set_rng_state", from_host)


def cover_scripts(bridge: Bridge, patches: Patches) -> None:
    """Bring a TorchScript module's arguments to its weights beforehand, since no mode sees what it runs."""

    def call(original: Callable[..., Any], module: Any, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        weight = next(module.parameters(), None)
        return bridge.call_beside(weight, functools.partial(original, module), args, kwargs)

    patches.wrap(torch.jit._script.ScriptModule, "__call__", call)


def keep_parameters(kind: str, patches: Patches) -> None:
    """Have `Module.to` keep a model's parameters, as it does on the CPU and on CUDA.

    For XLA and for out-of-tree backends it makes new ones, which unties weights and idles the optimizer.
    """

    def apply(original: Callable[..., Any], module: Any, *args: Any, **kwargs: Any) -> Any:
        before = dict(module._parameters)
        result = original(module, *args, **kwargs)
        for name, old in before.items():
            new = module._parameters[name]
            is_replaced = new is not old and isinstance(old, type(new))  # a lazy one loses its class
            if is_replaced and {old.device.type, new.device.type} == {"cpu", kind}:
                torch._C._swap_tensor_impl(old, new)
                module._parameters[name] = old
        return result

    patches.wrap(torch.nn.Module, "_apply", apply)


def spare_optimizers(bridge: Bridge, patches: Patches) -> None:
    """Lift the bridge for an optimizer's calls, which are most of a small training step's.

    Once its state is beside the parameters, none of them mixes devices.
    """

    def unbridged(method: Callable[..., Any], optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        has_closure = any(map(callable, (*args, *kwargs.values())))  # which is the user's code
        if is_compiling() or has_closure or not stack.is_on_top(bridge):
            return method(optimizer, *args, **kwargs)
        try:
            stack.pop()
            return method(optimizer, *args, **kwargs)
        finally:
            stack.push(bridge)

    def step(method: Callable[..., Any], optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        if not is_compiling():
            _put_state_beside_parameters(optimizer)
        return unbridged(method, optimizer, *args, **kwargs)

    patches.wrap(torch.optim.Optimizer, "zero_grad", unbridged)
    for optimizer in built_in_optimizers():
        patches.wrap(optimizer, "step", step)


def count_steps_on_host(patches: Patches) -> None:
    """Keep optimizers' step counters off the default device, for which each read would have to wait."""

    def make_state(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if is_compiling():
            return original(*args, **kwargs)
        with stack.only([]):
            return original(*args, **kwargs)

    for optimizer in built_in_optimizers():
        if "_init_group" in vars(optimizer):
            patches.wrap(optimizer, "_init_group", make_state)


def _put_state_beside_parameters(optimizer: Any) -> None:
    """Move an optimizer's moments, which `model.to(device)` leaves behind."""
    with torch._C.DisableTorchFunction():
        for parameter, state in optimizer.state.items():
            if not isinstance(parameter, torch.Tensor):
                continue
            for name, value in state.items():
                is_apart = (
                    name != "step" and isinstance(value, torch.Tensor) and value.is_cpu != parameter.is_cpu
                )
                if is_apart and value.dim() == parameter.dim():
                    state[name] = value.to(parameter.device)


@functools.cache
def built_in_optimizers() -> list[type]:
    classes = [
        value for value in vars(torch.optim).values() if isinstance(value, type) and "step" in vars(value)
    ]
    return [optimizer for optimizer in classes if optimizer is not torch.optim.Optimizer]
