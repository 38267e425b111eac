"""The tensors inside a native TorchScript module."""

import copy
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

_Path = tuple[str, ...]
TensorsByPath = list[tuple[_Path, Any]]
"""Not a dict, since one whose keys are tuples may be filled only at the end of a cycle."""


def tensors_in(value: object) -> list[Any]:
    """An RNN, for one, runs on a list of its parameters."""
    return [one for one in tree_leaves(value) if isinstance(one, torch.Tensor)]


def _parts(native: Any) -> Iterator[tuple[str, Any]]:
    """Of a native module, unless it saves itself in a way of its own."""
    if not native._has_method("__getstate__"):
        listed = torch._C._jit_debug_module_iterators(native)
        yield from listed["named_children"]
        yield from (entry for entry in listed["named_attributes"] if tensors_in(entry[1]))


def with_tensors(
    native: Any, change: Callable[[Any], Any], found: TensorsByPath | None = None, path: _Path = ()
) -> Any:
    """A copy of a native module with each tensor changed. The originals are put in `found`."""
    twin = copy.copy(native)
    for name, part in _parts(native):
        if not tensors_in(part):
            twin.setattr(name, with_tensors(part, change, found, (*path, name)))
            continue
        if found is not None:
            found.append(((*path, name), part))
        twin.setattr(name, tree_map_only(torch.Tensor, change, part))
    return twin
