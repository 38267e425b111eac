"""Rows and batches of a long axis, taken with their positions as data.

XLA makes a position part of the program, so a loop over a dataset would compile anew for each row.
"""

from collections.abc import Callable
from typing import Any

import torch

from ...core.patches import Patches
from . import kernels

_MANY = 16
"""An axis with room for fewer parts than this gets XLA's own slices, which are quicker once compiled."""


def share_programs(patches: Patches) -> None:
    kernels.wrap({"select_copy.int": _select, "unbind_copy.int": _unbind}, patches)
    kernels.wrap({"slice_copy.Tensor": _slice, "split_copy.Tensor": _split}, patches)


def _take(tensor: Any, dim: int, positions: range) -> Any:
    index = torch.arange(positions.start, positions.stop, positions.step, device="cpu")
    return torch.index_select(tensor, dim, kernels.upload(index, tensor.device))


def _row(tensor: Any, dim: int, index: int) -> Any:
    return torch.squeeze_copy(_take(tensor, dim, range(index, index + 1)), dim)


def _select(kernel: Callable[..., Any], tensor: Any, dim: int, index: int) -> Any:
    length = tensor.size(dim)
    if length < _MANY or not -length <= index < length:
        return kernel(tensor, dim, index)
    return _row(tensor, dim, index % length)


def _slice(
    kernel: Callable[..., Any], tensor: Any, dim: int = 0, start: Any = None, end: Any = None, step: int = 1
) -> Any:
    positions = range(tensor.size(dim))[start:end:step]
    if positions and len(positions) * _MANY <= tensor.size(dim):
        return _take(tensor, dim, positions)
    return kernel(tensor, dim, start, end, step)


def _unbind(kernel: Callable[..., Any], tensor: Any, dim: int = 0) -> Any:
    if tensor.size(dim) < _MANY:
        return kernel(tensor, dim)
    return [_row(tensor, dim, index) for index in range(tensor.size(dim))]


def _split(kernel: Callable[..., Any], tensor: Any, size: int, dim: int = 0) -> Any:
    positions = range(tensor.size(dim))
    if not 0 < size * _MANY <= len(positions):
        return kernel(tensor, size, dim)
    return [_take(tensor, dim, positions[start : start + size]) for start in positions[::size]]
