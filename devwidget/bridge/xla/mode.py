"""The bridge to XLA, and the patches that give code for the CPU what it expects of torch."""

import contextlib
import importlib
import os
import re
import types
from collections.abc import Callable
from typing import Any

import torch
from torch.compiler import is_compiling

from ...core.patches import Patches
from ...frameworks.torch_xla import eager
from .. import rules
from ..mode import Bridge
from ..operands import Args, Kwargs
from ..repairs import Repairs
from ..scopes import built_in_optimizers
from . import files, gradients, layouts, repeated_operands, rows, wrong_kernels

_REFUSALS = (
    *(
        "Check failed",
        "Shapes must be",
        "Invalid dimension size",
        "Type not supported",
        "Concatenate expects",
    ),
    *("Error while lowering", "Expected element type"),
    r"to be in range of \[0, -1\]",
)
"""How XLA words what it cannot lower. If the call itself is at fault, the CPU then gives its usual error."""


class XlaBridge(Bridge):
    """The bridge to XLA, which also follows the layouts that tensors would have on the CPU."""

    has_generators = False
    lacking = re.compile("|".join((Bridge.lacking.pattern, *_REFUSALS)))

    def repairs(self) -> Repairs:
        indexing = ("embedding", "index_select", "index_add", "index_copy", "index_fill")
        return {
            "_pack_padded_sequence": _packed_on_host,
            **dict.fromkeys(("max_pool1d", "max_pool2d", "max_pool3d"), _on_host_if_dilated),
            **dict.fromkeys(("pixel_shuffle", "pixel_unshuffle", "logdet"), _on_host),
            **(repeated_operands.repairs() if self.is_cpu_code else {}),
            **layouts.REPAIRS,
            **{name + ending: _with_plain_indices for name in indexing for ending in ("", "_")},
        }

    def layout(self, tensor: Any) -> tuple[Any, ...] | None:
        return super().layout(layouts.twin_of(tensor)) if layouts.is_known(tensor) else None

    def __torch_function__(self, func: Any, types: Any, args: Args = (), kwargs: Kwargs | None = None) -> Any:
        __tracebackhide__ = True
        result = super().__torch_function__(func, types, args, kwargs)
        if is_compiling() or torch._C._is_tracing():
            return result
        with torch._C.DisableTorchFunction():
            return layouts.follow(func, args, kwargs or {}, result)


def adapt(patches: Patches, *, is_eager: bool) -> None:
    torch_xla = importlib.import_module("torch_xla")
    if is_eager:
        eager.turn_on(patches)
        repeated_operands.keep_apart(patches)
    else:  # a step would hand on the memory of each tensor that it updates, also if copy_ has shared that
        os.environ.setdefault("XLA_ENABLE_PARAM_ALIASING", "0")
    files.adapt(patches)
    wrong_kernels.mend(patches)
    patches.wrap(torch.autograd, "_engine_run_backward", gradients.run_backward)
    rows.share_programs(patches)
    patches.wrap(torch._TorchCompileInductorWrapper, "__call__", _without_inductor)
    for optimizer in built_in_optimizers():
        patches.wrap(optimizer, "step", _unfused)
    # XLA cannot take a view of a tensor in inference mode.
    patches.set(torch.inference_mode, "__enter__", _enter_no_grad)
    patches.set(torch.inference_mode, "__exit__", lambda context, *_: context._no_grad.__exit__(*_))
    # torch_xla's replacement takes no packed sequence, and no CPU tensor.
    patches.set(torch.nn, "GRU", torch.nn.modules.rnn.GRU)
    patches.set(torch, "Generator", Generator)
    patches.add(torch, "xla", _device_module(torch_xla))
    patches.set(torch.random, "_seed_custom_device", lambda seed: torch_xla.manual_seed(seed % 2**63))


def _with_plain_indices(func: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Recompute integer indices first: straight from sort, topk or max, they abort the process."""

    def plain(value: Any) -> Any:
        return value + 0 if rules.holds_integers(value) and value.is_xla else value

    # The first argument is the one that is indexed, except for an embedding.
    first = 0 if func.__name__ == "embedding" else 1
    return func(
        *args[:first], *map(plain, args[first:]), **{key: plain(value) for key, value in kwargs.items()}
    )


def _packed_on_host(func: Callable[..., Any], padded: Any, *args: Any, **kwargs: Any) -> Any:
    """Pack a sequence on the CPU, since XLA returns batch sizes that no other function can read."""
    data, batch_sizes = func(padded.cpu(), *args, **kwargs)
    return data.to(padded.device), batch_sizes


def _on_host(func: Callable[..., Any], input: Any, *args: Any, **kwargs: Any) -> Any:
    """Run on the CPU a function whose derivative on XLA is wrong."""
    return func(input.cpu(), *args, **kwargs).to(input.device)


def _on_host_if_dilated(func: Callable[..., Any], input: Any, *args: Any, **kwargs: Any) -> Any:
    dilation = kwargs.get("dilation", args[3] if len(args) > 3 else 1)
    is_dilated = dilation != 1 if isinstance(dilation, int) else any(step != 1 for step in dilation)
    return _on_host(func, input, *args, **kwargs) if is_dilated else func(input, *args, **kwargs)


def _without_inductor(
    compile_graph: Callable[..., Any], backend: Any, graph: Any, inputs: Any, **rest: Any
) -> Any:
    """Skip the default backend for a graph on XLA, which it does not know and which compiles anyway."""
    values = [node.meta.get("example_value") for node in graph.graph.nodes]
    if any(isinstance(value, torch.Tensor) and value.device.type == "xla" for value in values):
        return graph.forward
    return compile_graph(backend, graph, inputs, **rest)


def _unfused(step: Callable[..., Any], optimizer: Any, *args: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True
    for group in optimizer.param_groups:
        if group.get("fused") and any(parameter.is_xla for parameter in group["params"]):
            group["fused"] = optimizer._step_supports_amp_scaling = False
    return step(optimizer, *args, **kwargs)


def _enter_no_grad(context: Any) -> None:
    context._no_grad = torch.no_grad() if context.mode else torch.enable_grad()
    context._no_grad.__enter__()


def _device_module(torch_xla: Any) -> Any:
    """Make `torch.xla`, where activation checkpointing looks for the random state that it must replay."""
    random = importlib.import_module("torch_xla.core.xla_model")
    return types.SimpleNamespace(
        _initialized=True,
        is_available=lambda: True,
        device_count=torch_xla.device_count,
        device=lambda index: contextlib.nullcontext(),
        get_rng_state=lambda device=None: random.get_rng_state(),
        set_rng_state=lambda state, device=None: random.set_rng_state(state),
    )


class _StandsForGenerator(type):
    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, torch._C.Generator)


class Generator(metaclass=_StandsForGenerator):
    """`torch.Generator`. XLA has none of its own, so the CPU's stands in, and the bridge moves its draws."""

    def __new__(cls, device: Any = "cpu") -> Any:
        return torch._C.Generator("cpu" if torch.device(device).type == "xla" else device)
