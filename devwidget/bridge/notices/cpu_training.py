"""Telling whether the running cell trains on the CPU alone. Only its first optimizer step is looked at."""

import sys
from types import FrameType
from typing import Any

from ...core.patches import Patches
from ...core.target import device_type
from .. import tensor_search
from . import activity


class TrainingWatch:
    """A watch on optimizer steps and on the device's work, cell by cell."""

    def __init__(self, device: str, patches: Patches) -> None:
        self._device = device
        self._first_step_on_cpu: bool | None = None
        self._compiled_optimizer: Any = None
        self._graphs = activity.graph_count()
        self._work_before_cell = self._work_before_forward = activity.work_count(device)
        self._follow_steps(patches)

    def _follow_steps(self, patches: Patches) -> None:
        """Replace the empty method that every optimizer calls after a step. A switch would carry a hook."""
        torch, watch = sys.modules["torch"], self
        original = getattr(torch.optim.Optimizer, "_optimizer_step_code", None)
        if original is None:  # the sampling of the stack remains
            return

        # torch's profiler reads this function's `self`, so a general wrapper would not do.
        def after_step(self: Any) -> None:
            if torch.compiler.is_compiling():
                watch._compiled_optimizer = self  # anything more could break the user's graph
            elif watch._first_step_on_cpu is None:
                watch._note_step(self, sys._getframe())
            original(self)

        patches.set(torch.optim.Optimizer, "_optimizer_step_code", after_step)

    def _note_step(self, optimizer: Any, frame: FrameType | None) -> None:
        """Where the device does not count its work, the `frame` of the step has to show that it has none."""
        torch = sys.modules["torch"]
        groups = getattr(optimizer, "param_groups", ())
        parameters = [parameter for group in groups for parameter in group["params"]]
        with torch._C.DisableTorchFunction():
            is_on_cpu = bool(parameters) and all(parameter.is_cpu for parameter in parameters)
        if is_on_cpu and not activity.counts_work(self._device):
            is_on_cpu = frame is not None and not tensor_search.finds_tensor(
                tensor_search.users_locals(frame), self._shows_work
            )
        self._first_step_on_cpu = is_on_cpu

    def _shows_work(self, tensor: Any) -> bool:
        """Whether a tensor is a weight or a result on the device, and not just data that was left there."""
        is_of_model = tensor.requires_grad or issubclass(type(tensor), sys.modules["torch"].nn.Parameter)
        return bool(is_of_model and tensor.device.type == device_type(self._device))

    def has_stepped_on_cpu(self) -> bool:
        """Whether the running cell's first step was on the CPU.

        Any thread may ask, which also lets go of the optimizer that compiled code has left here.
        """
        optimizer, self._compiled_optimizer = self._compiled_optimizer, None
        if optimizer is not None and self._first_step_on_cpu is None:
            self._note_step(optimizer, None)
        return bool(self._first_step_on_cpu)

    def has_device_worked(self) -> bool:
        """Whether the device has computed since the running cell began."""
        return activity.work_count(self._device) != self._work_before_cell

    def end_cell(self) -> bool:
        """Return whether the cell has trained on the CPU alone, and start over for the next."""
        graphs, work = activity.graph_count(), activity.work_count(self._device)
        if graphs != self._graphs:  # otherwise a step belongs to the forward pass of an earlier cell
            self._work_before_forward = self._work_before_cell
        is_alone = self.has_stepped_on_cpu() and work == self._work_before_forward
        self._graphs, self._work_before_cell, self._first_step_on_cpu = graphs, work, None
        return is_alone
