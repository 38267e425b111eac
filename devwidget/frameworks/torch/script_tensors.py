"""The tensors inside a native TorchScript module."""

import copy
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

_Path = tuple[str, ...]
TensorsByPath = list[tuple[_Path, Any]]
"""Tensors with their paths. Not a dict: one with tuples as keys may be filled only at a cycle's end."""


def tensors_in(value: object) -> list[Any]:
    """Return the tensors in an attribute, which may be a container: an RNN lists its parameters."""
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, torch.Tensor)]


def _parts(native: Any) -> Iterator[tuple[str, Any]]:
    """Yield a native module's children and its attributes with tensors, unless it has `__getstate__`."""
    if not native._has_method("__getstate__"):
        listed = torch._C._jit_debug_module_iterators(native)
        yield from listed["named_children"]
        yield from (entry for entry in listed["named_attributes"] if tensors_in(entry[1]))


def with_tensors(
    native: Any, change: Callable[[Any], Any], originals: TensorsByPath | None = None, path: _Path = ()
) -> Any:
    """Return a copy of a native module with each tensor changed. The originals are put in `originals`."""
    twin = copy.copy(native)
    for name, part in _parts(native):
        if not tensors_in(part):
            twin.setattr(name, with_tensors(part, change, originals, (*path, name)))
            continue
        if originals is not None:
            originals.append(((*path, name), part))
        twin.setattr(name, tree_map_only(torch.Tensor, change, part))
    return twin
