"""Ending the steps of a training loop that knows nothing of XLA.

XLA only records operations until it is told to run them. A loop that never tells it would compile and run
its whole past again for each number that it prints.
"""

import collections
import sys
from collections.abc import Callable
from typing import Any

import torch

# torch_xla's cache can take one small step for another of its shape, so one-off passes are left alone.
_PASSES_OF_A_LOOP = 3


class StepEnder:
    """Ends a step after its optimizer, or else after its backward pass, unless the loop does so itself."""

    def __init__(self, torch_xla: Any) -> None:
        self._torch_xla, self._count = torch_xla, torch_xla._XLAC._xla_counter_value
        self._passes: collections.Counter[tuple[str, int]] = collections.Counter()
        self._tensors, self._steps = self._count("CreateXlaTensor"), self._count("MarkStep") or 0
        self._is_needed = self._optimizer_ended_one = False

    def backward(self, run: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        result = run(*args, **kwargs)
        if self._count("CreateXlaTensor") == self._tensors:
            self._is_needed = False
        elif not _inside_a_step():
            self._passes[line := _calling_line()] += 1
            steps = self._count("MarkStep") or 0
            self._is_needed = self._passes[line] >= _PASSES_OF_A_LOOP and steps == self._steps
            self._tensors, self._steps = self._count("CreateXlaTensor"), steps
            if self._is_needed and not self._optimizer_ended_one:
                self._end()
            self._optimizer_ended_one = False
        return result

    def optimize(self, step: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        result = step(*args, **kwargs)
        if not torch.compiler.is_compiling() and self._is_needed and not _inside_a_step():
            self._end()
            self._optimizer_ended_one = True
        return result

    def _end(self) -> None:
        self._torch_xla.sync(reset_scope=False)
        self._steps += 1


def _inside_a_step() -> bool:
    """In another backward pass, in a function transform, or being compiled."""
    in_backward = torch._C._current_graph_task_id() != -1
    in_transform = torch._C._are_functorch_transforms_active()
    return in_backward or in_transform or torch._guards.TracingContext.try_get() is not None


def _calling_line() -> tuple[str, int]:
    frame = sys._getframe()
    while frame.f_back and str(frame.f_globals.get("__name__")).startswith(("torch.", "devwidget.")):
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno
