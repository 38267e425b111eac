"""Walking the nodes of an autograd graph."""

from collections.abc import Iterable, Iterator
from typing import Any

from ...core.walk import walk


def nodes_behind(tensors: Iterable[Any]) -> Iterator[Any]:
    """Yield each node that a backward pass from these tensors would run."""
    # A node is its own identity, since torch makes a new wrapper for one that nobody holds.
    return walk((tensor.grad_fn for tensor in tensors), _earlier_nodes, identity=lambda node: node)


def _earlier_nodes(node: Any) -> list[Any]:
    return [earlier for earlier, _ in node.next_functions]
