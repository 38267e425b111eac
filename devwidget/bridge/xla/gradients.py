"""Gradients that own their values.

Autograd keeps an incoming gradient as `.grad` if it looks contiguous, as all do on XLA. That of `w.sum()` is
one number, expanded, and each later write to it would count once for every element.
"""

from collections.abc import Callable, Iterator
from typing import Any

import torch

from ...frameworks.torch.autograd_graphs import nodes_behind
from ..operands import tensors


def run_backward(run: Callable[..., Any], outputs: Any, *args: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True
    with torch._C.DisableTorchFunction():
        leaves = _leaves(outputs) if kwargs.get("accumulate_grad") else ()
        without_gradient = [leaf for leaf in leaves if leaf.is_xla and leaf.grad is None]
    result = run(outputs, *args, **kwargs)
    with torch._C.DisableTorchFunction():
        for leaf in without_gradient:
            if (gradient := leaf.grad) is not None and not torch._is_functional_tensor_base(gradient):
                leaf.grad = gradient.clone()
    return result


def _leaves(outputs: Any) -> Iterator[Any]:
    nodes = nodes_behind(tensors(outputs))
    return (node.variable for node in nodes if type(node) is torch._C._functions.AccumulateGrad)
