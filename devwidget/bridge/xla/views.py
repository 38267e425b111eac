"""How a tensor on XLA lies in its base. XLA has no memory layout, so that has to be worked out."""

from typing import Any

import torch


def locate(tensor: Any) -> tuple[Any, Any]:
    """The tensor that holds a tensor's values, and a meta tensor with its layout in that one.

    A view's layout comes from replaying it on a stand-in for its base. If that does not give the view as it
    is now, as after `unsqueeze_` or an assignment to `.data`, the view holds its own values.
    """
    base = tensor._base
    if base is not None and base.dtype == tensor.dtype and _storage_id(base) == _storage_id(tensor):
        try:
            layout = tensor._view_func_unsafe(_stand_in(base))
        except (RuntimeError, IndexError):  # XLA makes views where memory would have to be copied
            layout = None
        if layout is not None and layout.shape == tensor.shape and _is_unturned(tensor, base, layout):
            return base, layout
    return tensor, _stand_in(tensor)


def are_aliases(first: Any, second: Any) -> bool:
    """Whether two tensors of one storage both are all of it. A detached part does not tell where it lies."""
    if first is second:
        return True
    return is_whole(first) and first.dtype == second.dtype and _are_equal(first, second)


def is_whole(tensor: Any) -> bool:
    """Whether a tensor is as large as its storage."""
    return bool(tensor.numel() * tensor.element_size() == tensor.untyped_storage().nbytes())


def _is_unturned(view: Any, base: Any, layout: Any) -> bool:
    """Whether no `transpose_` has outdated the layout. With axes of equal length, only the values tell."""
    long_axes = ([length for length in tensor.shape if length > 1] for tensor in (view, base))
    if not view._version or all(len(set(lengths)) == len(lengths) for lengths in long_axes):
        return True
    on_cpu = base.detach().cpu().contiguous()
    replayed = on_cpu.as_strided(layout.shape, layout.stride(), layout.storage_offset())
    return _are_equal(replayed.conj() if layout.is_conj() else replayed, view)


def _are_equal(first: Any, second: Any) -> bool:
    """Whether two tensors have the same bits, which also NaNs do."""
    return bool(first.shape == second.shape and _bits(first).equal(_bits(second)))


def _bits(tensor: Any) -> Any:
    values = tensor.detach().cpu().clone(memory_format=torch.contiguous_format)
    return values.as_strided((values.numel(),), (1,)).view(torch.uint8)


def _stand_in(tensor: Any) -> Any:
    return torch.empty(tensor.shape, dtype=tensor.dtype, device="meta")


def _storage_id(tensor: Any) -> int:
    return int(tensor.untyped_storage()._cdata)
