"""What stands for an autograd graph, which cannot move. Without it, `backward()` would train too little."""

import functools
from typing import Any

import torch

from ...core.errors import DeviceError
from ..carrier import rebuilder


class GraphLeftBehind(DeviceError, RuntimeError):
    pass


@functools.cache
def _node(name: str) -> Any:
    """It has the name of the old node, so that the tensor prints as it did."""

    def forward(context: Any, tensor: Any, anchor: Any) -> Any:
        context.mark_dirty(tensor)  # so that the result is no view, which could not be changed in place
        return tensor

    def backward(context: Any, gradient: Any) -> Any:
        raise GraphLeftBehind(
            "This gradient flows through a tensor whose autograd graph was left behind by a switch. "
            "Compute that tensor again, or cut it off with .detach()."
        )

    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    function: Any = type("LeftBehind", (torch.autograd.Function,), methods)
    function._backward_cls.__name__, function._backward_cls.is_left_behind = name, True
    return function


def is_left_behind(tensor: Any) -> bool:
    return hasattr(type(tensor.grad_fn), "is_left_behind")


@rebuilder("torch.without_graph")
def without_graph(name: str, rebuild: Any, data: tuple[Any, ...]) -> Any:
    tensor = rebuild(*data).detach()
    with torch.enable_grad():
        return _node(name).apply(tensor, torch.empty(0, device="cpu", requires_grad=True))
