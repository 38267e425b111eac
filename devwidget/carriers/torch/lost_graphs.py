"""Stand-ins for autograd graphs, which cannot move. Without them, `backward()` would train too little."""

import functools
from typing import Any

import torch

from ...carry.api import LOADING
from ...core.errors import DeviceError
from ...frameworks.torch.autograd_graphs import nodes_behind

INVALID = "Invalid"
"""What torch prints for a view whose node it can no longer work out, since its base has been changed."""


class GraphLeftBehind(DeviceError, RuntimeError):
    pass


@functools.cache
def _node(name: str, occasion: str) -> Any:
    """Return a function that refuses `backward()`. It has the old node's name, so tensors print alike."""

    def forward(context: Any, tensor: Any, anchor: Any) -> Any:
        context.mark_dirty(tensor)  # so that the result is no view, which could not be changed in place
        return tensor

    def backward(context: Any, gradient: Any) -> Any:
        raise GraphLeftBehind(
            f"This gradient flows through a tensor whose autograd graph was left behind by {occasion}. "
            "Compute that tensor again, or cut it off with .detach()."
        )

    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    function: Any = type("LeftBehind", (torch.autograd.Function,), methods)
    function._backward_cls.__name__, function._backward_cls.is_left_behind = name, True
    return function


def node_name(tensor: Any) -> str | None:
    """Return the name of the node that has computed a tensor, or None for a leaf."""
    try:
        node = tensor.grad_fn
    except RuntimeError:
        return INVALID
    return None if node is None else type(node).__name__


def is_left_behind(tensor: Any) -> bool:
    return hasattr(type(tensor.grad_fn), "is_left_behind")


def is_usable(tensor: Any) -> bool:
    """Whether `backward()` could still run through a tensor's graph, which an earlier call frees."""
    return not any(
        hasattr(type(node), "is_left_behind") or _is_freed(node) for node in nodes_behind([tensor])
    )


def _is_freed(node: Any) -> bool:
    try:
        for name in (attribute for attribute in dir(node) if attribute.startswith("_raw_saved_")):
            saved = getattr(node, name)
            # Behind a hook, reading it would compute it again.
            if type(saved) is not tuple and getattr(saved, "unpack_hook", None) is None:
                getattr(node, name.removeprefix("_raw"))
    except RuntimeError:
        return True
    return False


def attach(name: str, tensor: Any) -> Any:
    """Make a tensor the result of a node with this name, through which no gradient can flow."""
    occasion = LOADING.get().occasion if LOADING.get().purpose.lasts else "a switch"
    with torch.enable_grad():
        return _node(name, occasion).apply(tensor, torch.empty(0, device="cpu", requires_grad=True))
