"""The strides that a tensor on XLA would have on the CPU.

XLA calls every tensor contiguous, so `contiguous` and `reshape` give an alias where the CPU gives a copy. So
each view, and each tensor with its axes in another order, has a meta twin that goes through the same calls.
"""

import contextlib
from collections.abc import Callable
from typing import Any

import torch
from torch.compiler import is_compiling
from torch.utils.weak import WeakIdKeyDictionary

from ..operands import Args, Kwargs, replaced, tensors
from ..repairs import Repairs
from ..rules import is_torchs_own
from .views import is_whole

_twins = WeakIdKeyDictionary()
_CHANGING_AXES = ("t_", "transpose_", "swapaxes_", "swapdims_", "squeeze_", "unsqueeze_")
_NOT_REPEATED = frozenset((*_CHANGING_AXES, "__deepcopy__"))


def note(tensor: Any, twin: Any) -> None:
    if is_whole(twin) and twin.is_contiguous():
        _twins.pop(tensor, None)
    else:
        _twins[tensor] = twin


def is_known(tensor: Any) -> bool:
    """Whether `twin_of` says where a tensor lies in its memory."""
    return twin_of(tensor) is _twins.get(tensor) or is_whole(tensor)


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
    name = func.__name__
    results = [tensor for tensor in tensors(result) if tensor.is_xla]
    if name == "__set__" and func.__self__.__name__ == "data" and args[0].is_xla:
        note(args[0], twin_of(args[1]))
    if not results or name in _NOT_REPEATED or not is_torchs_own(func):
        return result
    operands = tensors((args, kwargs))
    if not operands or not (
        _is_part(results[0], operands[0]) or "memory_format" in kwargs or any(map(_is_laid_out, operands))
    ):
        return result
    source, twins = operands[0], None
    # The call fails if a shape depends on values. The user's dispatch modes must not count it twice.
    with contextlib.suppress(Exception), torch.no_grad(), torch._C._DisableTorchDispatch():
        twin_args, twin_kwargs = replaced((args, kwargs), twin_of)
        source_twin = tensors((twin_args, twin_kwargs))[0]
        if name == "to":  # which would leave the meta device
            layout = kwargs.get("memory_format", torch.preserve_format)
            twins = [source_twin.to(result.dtype, memory_format=layout, copy=result is not source)]
        else:
            twins = tensors(func(*twin_args, **twin_kwargs))
    if twins is None or [twin.shape for twin in twins] != [tensor.shape for tensor in tensors(result)]:
        return result
    remaining = iter(twins)

    def settled(tensor: Any) -> Any:
        twin = next(remaining)
        if torch._C._is_alias_of(tensor, source) and not torch._C._is_alias_of(twin, source_twin):
            with torch._C._EnableTorchFunction():  # which keeps a subclass
                tensor = tensor.clone()
        note(tensor, twin)
        return tensor

    return replaced(result, settled)


def _is_laid_out(tensor: Any) -> bool:
    if tensor.is_xla:
        return (twin := _twins.get(tensor)) is not None and not twin.is_contiguous()
    return tensor.layout is torch.strided and not tensor.is_contiguous()


def _is_part(tensor: Any, source: Any) -> bool:
    is_view = tensor is not source and (tensor._is_view() or source in _twins)  # a detached part is no view
    return bool(is_view and torch._C._is_alias_of(tensor, source))


def _change_axes(func: Callable[..., Any], tensor: Any, *args: Any, **kwargs: Any) -> Any:
    """Change the axes of a tensor and of its twin together, so that the two keep the same shape."""
    if tensor.is_xla and not is_compiling():
        note(tensor, func(twin_of(tensor).detach(), *args, **kwargs))
    return func(tensor, *args, **kwargs)


def _ask_twin(func: Callable[..., Any], tensor: Any, *args: Any, **kwargs: Any) -> Any:
    return func(twin_of(tensor) if tensor.is_xla and not is_compiling() else tensor, *args, **kwargs)


def _as_strided(
    func: Callable[..., Any], input: Any, size: Any, stride: Any, storage_offset: Any = None
) -> Any:
    """Count strides in the memory of the tensor's base, as the CPU does, and not in its own elements."""
    if not input.is_xla or is_compiling():
        return func(input, size, stride, storage_offset)
    base = input if input._base is None else input._base
    layout = twin_of(base)
    in_memory = base.permute(sorted(range(base.dim()), key=layout.stride, reverse=True)).reshape(-1)
    offset = twin_of(input).storage_offset() if storage_offset is None else storage_offset
    return func(in_memory, size, stride, offset - layout.storage_offset())


REPAIRS: Repairs = {
    "as_strided": _as_strided,
    "is_contiguous": _ask_twin,
    "stride": _ask_twin,
    "storage_offset": _ask_twin,
    **Repairs.fromkeys(_CHANGING_AXES, _change_axes),
}
