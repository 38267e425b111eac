"""The `unused` notice, for a cell that computes on the CPU beside the accelerator that was selected.

An optimizer's step shows that at once. For other work a thread looks at the cell's stack a few times a
second, so torch's operations pay nothing.
"""

import functools
import sys
import threading
import time
from collections.abc import Callable
from typing import Protocol

from ...core.debugger import unseen, unseen_thread
from ...core.modules import current_shell
from ...core.notices import Notice, unused_device
from ...core.patches import Patches
from ...core.target import Target
from . import activity
from .cpu_training import TrainingWatch

_PAUSE_SECONDS = 0.2
# Not every look at a training loop finds it inside torch, so this is reached after about ten seconds.
_ENOUGH_SECONDS = 8
_TRAINING_SECONDS = 2  # for the device to join in, unless the cell ends sooner


class RunningCell(Protocol):
    number: int


class UnusedWatch:
    def __init__(
        self, target: Target, running_cell: Callable[[], RunningCell | None], say: Callable[[Notice], None]
    ) -> None:
        self._target, self._running_cell, self._say = target, running_cell, say
        self._device = target.device("torch")
        self._is_over, self._lock, self._patches = threading.Event(), threading.Lock(), Patches()
        self._training = TrainingWatch(self._device, self._patches)
        if shell := current_shell():
            shell.events.register("post_execute", self._after_cell)
            self._patches.later(functools.partial(shell.events.unregister, "post_execute", self._after_cell))
        unseen_thread("devwidget unused", self._watch)

    def stop(self) -> None:
        with self._lock:
            self._is_over.set()
            self._patches.undo()

    @unseen()
    def _after_cell(self) -> None:
        if (cell := self._running_cell()) and self._training.end_cell():
            self._tell(self._training_notice(cell))

    def _watch(self) -> None:
        judged = None
        while not self._is_over.wait(_PAUSE_SECONDS):
            self._training.has_stepped_on_cpu()  # so that no optimizer is held for long
            cell = self._running_cell()
            if cell is not None and cell is not judged:
                judged = cell
                if notice := self._judge(cell):
                    self._tell(notice)

    def _judge(self, cell: RunningCell) -> Notice | None:
        """Watch a cell until it is clear whether it leaves the device unused, or until it ends."""
        work_count = activity.work_count(self._device)
        computing = training = 0.0  # seconds
        while computing < _ENOUGH_SECONDS:
            wall, busy = time.monotonic(), time.process_time()
            if self._is_over.wait(_PAUSE_SECONDS) or self._running_cell() is not cell:
                return None
            wall, busy = time.monotonic() - wall, time.process_time() - busy
            work = _work_of_other_threads()
            if activity.work_count(self._device) != work_count or "device" in work:
                return None
            if "cpu" in work and busy > wall / 10:
                computing += wall
            if self._training.has_stepped_on_cpu():
                training += wall
            if training >= _TRAINING_SECONDS and not self._training.has_device_worked():
                return self._training_notice(cell)
        return self._computing_notice(cell)

    def _tell(self, notice: Notice) -> None:
        """Give the notice once, whichever thread comes first."""
        with self._lock:
            if self._is_over.is_set():
                return
            self._is_over.set()
        self.stop()
        self._say(notice)

    def _training_notice(self, cell: RunningCell) -> Notice:
        message = (
            f"Cell {cell.number} trains on the CPU: its optimizer has only CPU parameters, "
            f"and {self._target.name} has done none of the work."
        )
        advice = (
            "Where the code chooses its device, write: import devwidget; device = devwidget.infer_device()\n"
            "Then run again from there, with .to(device) on the model and its data. "
            "Or, to move what exists now"
        )
        return unused_device(self._target, message, advice)

    def _computing_notice(self, cell: RunningCell) -> Notice:
        message = (
            f"Cell {cell.number} has been computing in torch on the CPU for about ten seconds, "
            f"while {self._target.name} has done none of the work."
        )
        advice = f'Move the model and its data there with .to("{self._device}")'
        if self._target.default_device:
            advice += ": the default device does not apply to tensors from NumPy, from files or from .cpu()"
        return unused_device(self._target, message, f"{advice}. Or, with no code change")


def _work_of_other_threads() -> set[str | None]:
    frames = sys._current_frames()
    del frames[threading.get_ident()]  # it holds `frames`, and the cycle would keep the cell's tensors alive
    return set(map(activity.work_in, frames.values()))
