"""The strides that a tensor on XLA would have on the CPU.

XLA calls every tensor contiguous, so `contiguous` and `reshape` give an alias where the CPU gives a copy. So
each view, and each tensor with its axes in another order, has a meta twin that goes through the same calls.
"""

import contextlib
from collections.abc import Callable
from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

from ..bridge.operands import Args, Kwargs, replaced, tensors
from ..bridge.rules import is_torchs_own

_twins = WeakIdKeyDictionary()
_CHANGING_AXES = frozenset(("t_", "transpose_", "swapaxes_", "swapdims_"))


def note(tensor: Any, twin: Any) -> None:
    if tensor._is_view() or twin.storage_offset() or not twin.is_contiguous():
        _twins[tensor] = twin
    else:
        _twins.pop(tensor, None)


def note_arrival(tensor: Any, shape: tuple[int, ...], stride: tuple[int, ...], offset: int) -> None:
    size = offset + 1 + sum((length - 1) * step for length, step in zip(shape, stride, strict=True))
    memory = torch.empty(max(size, offset), dtype=tensor.dtype, device="meta")
    note(tensor, memory.as_strided(shape, stride, offset))


def twin_of(tensor: Any) -> Any:
    twin = _twins.get(tensor) if tensor.is_xla else None
    if twin is not None and twin.shape == tensor.shape and twin.dtype == tensor.dtype:
        return twin
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")


def follow(func: Any, args: Args, kwargs: Kwargs, result: Any) -> Any:
    """Note the layouts of a call's results, and copy those that would be no alias on the CPU."""
    made = [tensor for tensor in tensors(result) if tensor.is_xla]
    if not made or (name := func.__name__) == "__deepcopy__" or not is_torchs_own(func):
        return result
    given = tensors((args, kwargs))
    if not (name in _CHANGING_AXES or any(map(_is_laid_out, given)) or any(map(_is_part, made, given[:1]))):
        return result
    source, twins = given[0], None
    with contextlib.suppress(Exception), torch.no_grad():  # as when a shape depends on the values
        twin_args, twin_kwargs = replaced((args, kwargs), twin_of)
        source_twin = tensors((twin_args, twin_kwargs))[0]
        twins = tensors(_on_meta(name, func, twin_args, twin_kwargs, is_same=result is source))
    if twins is None or [twin.shape for twin in twins] != [tensor.shape for tensor in tensors(result)]:
        return result
    remaining = iter(twins)

    def settled(tensor: Any) -> Any:
        twin = next(remaining)
        if torch._C._is_alias_of(tensor, source) and not torch._C._is_alias_of(twin, source_twin):
            tensor = tensor.clone()
        note(tensor, twin)
        return tensor

    return replaced(result, settled)


def _is_laid_out(tensor: Any) -> bool:
    if tensor.is_xla:
        return (twin := _twins.get(tensor)) is not None and not twin.is_contiguous()
    return tensor.layout is torch.strided and not tensor.is_contiguous()


def _is_part(tensor: Any, source: Any) -> bool:
    return bool(tensor._is_view() and torch._C._is_alias_of(tensor, source))


def _on_meta(name: str, func: Any, args: Args, kwargs: Kwargs, *, is_same: bool) -> Any:
    if name == "to":  # which would leave the meta device
        layout = kwargs.get("memory_format", torch.preserve_format)
        return args[0].to(memory_format=layout, copy=not is_same)
    return func(*args, **kwargs)


def ask_twin(func: Callable[..., Any], tensor: Any, *args: Any, **kwargs: Any) -> Any:
    return func(twin_of(tensor) if tensor.is_xla else tensor, *args, **kwargs)


def as_strided(
    func: Callable[..., Any], input: Any, size: Any, stride: Any, storage_offset: Any = None
) -> Any:
    """XLA counts in the tensor's own elements, where the CPU counts in the memory of its base."""
    if not input.is_xla:
        return func(input, size, stride, storage_offset)
    base = input if input._base is None else input._base
    layout = twin_of(base)
    in_memory = base.permute(sorted(range(base.dim()), key=layout.stride, reverse=True)).reshape(-1)
    offset = twin_of(input).storage_offset() if storage_offset is None else storage_offset
    return func(in_memory, size, stride, offset - layout.storage_offset())
