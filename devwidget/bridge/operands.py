"""The tensors among a call's arguments."""

from collections.abc import Callable, Iterable
from typing import Any

from torch import Tensor
from torch.nn.utils.rnn import PackedSequence

Args = tuple[Any, ...]
Kwargs = dict[str, Any]

HOST, DEVICE = 1, 2
MIXED = HOST | DEVICE
_NUMBERS = (int, float)
_LONG = 32
"""A longer list that ends in a number is data, and is not searched."""


def sides(values: Iterable[Any]) -> int:
    """Tell where the tensors among some values are: HOST, DEVICE, MIXED or 0. Runs for every operation."""
    flags = 0
    for value in values:
        if isinstance(value, Tensor):
            flags |= HOST if value.is_cpu else DEVICE
        elif isinstance(value, (list, tuple)) and (len(value) < _LONG or type(value[-1]) not in _NUMBERS):
            flags |= sides(value)
    return flags


def tensors(value: Any) -> list[Any]:
    if isinstance(value, Tensor):
        return [value]
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, (list, tuple)):
        return [tensor for part in value for tensor in tensors(part)]
    return []


def replaced(value: Any, change: Callable[[Any], Any]) -> Any:
    """`value` with each tensor changed. A container that holds none stays the same object."""
    if isinstance(value, Tensor):
        return change(value)
    if not tensors(value):
        return value
    if isinstance(value, dict):
        changed = value.copy()
        changed.update({key: replaced(part, change) for key, part in value.items()})
        return changed
    parts = [replaced(part, change) for part in value]
    if isinstance(value, PackedSequence):
        parts[1] = value.batch_sizes  # always on the host
    return type(value)(*parts) if hasattr(value, "_fields") else type(value)(parts)


def moved(value: Any, device: Any) -> Any:
    """Move each tensor in a value. The copies are differentiable, so gradients find their way back."""
    return replaced(value, lambda tensor: tensor.to(device))
