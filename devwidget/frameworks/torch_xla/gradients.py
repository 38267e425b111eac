"""Gradients that own their values.

Autograd keeps an incoming gradient as `.grad` if it looks contiguous, as all do on XLA. That of `w.sum()` is
one number, expanded, and each later write to it would count once for every element.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch

from ..bridge.operands import tensors


def run_backward(run: Callable[..., Any], outputs: Any, *args: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True
    with contextlib.ExitStack() as hooks:
        with torch._C.DisableTorchFunction():
            for node in _leaf_nodes(outputs) if kwargs.get("accumulate_grad") else ():
                if node.variable.is_xla and node.variable.grad is None:
                    hooks.callback(node.register_prehook(_owned).remove)
        return run(outputs, *args, **kwargs)


def _leaf_nodes(outputs: Any) -> Iterator[Any]:
    waiting = [
        torch.autograd.graph.get_gradient_edge(end).node for end in tensors(outputs) if end.requires_grad
    ]
    seen = set(waiting)
    while waiting:
        node = waiting.pop()
        if type(node) is torch._C._functions.AccumulateGrad:
            yield node
        for earlier, _ in node.next_functions:
            if earlier is not None and earlier not in seen:
                seen.add(earlier)
                waiting.append(earlier)


def _owned(gradients: tuple[Any]) -> tuple[Any] | None:
    with torch._C.DisableTorchFunction():
        return None if gradients[0] is None else (gradients[0].clone(),)
