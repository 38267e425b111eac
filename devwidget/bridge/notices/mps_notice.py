"""The notice for work on Apple's GPU, which no setting can hide, while another device is selected.

MPS is never asked: even reading its memory makes its allocator, which then fixes its settings. So this looks
at tensors, in the running cell's stack a few times a second, and in the variables afterwards.
"""

import sys
import threading
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from ...core.debugger import unseen_thread
from ...core.notices import Cure, Notice
from ...core.target import Target
from .. import tensor_search
from . import activity
from .unused import RunningCell

_KIND = "mps"
_PAUSE_SECONDS = 0.2


def is_possible(torch: Any, target: Target) -> bool:
    return target.hardware != _KIND and torch.backends.mps.is_built()


class MpsWatch:
    def __init__(
        self,
        target: Target,
        running_cell: Callable[[], RunningCell | None],
        on_found: Callable[[str, Notice], None],
    ) -> None:
        """`on_found` gets the device and the notice, once."""
        self._target, self._running_cell, self._on_found = target, running_cell, on_found
        self._stopped, self._lock = threading.Event(), threading.Lock()
        unseen_thread("devwidget stray", self._watch)

    def stop(self) -> None:
        self._stopped.set()

    def after_cell(self, namespace: Mapping[str, object]) -> None:
        cell = self._running_cell()
        if cell and not self._stopped.is_set() and _holds_mps_tensor(reversed(list(namespace.values()))):
            self._tell(cell)

    def _watch(self) -> None:
        while not self._stopped.wait(_PAUSE_SECONDS):
            if (cell := self._running_cell()) and _holds_mps_tensor(_values_in_use()):
                self._tell(cell)

    def _tell(self, cell: RunningCell) -> None:
        with self._lock:
            if self._stopped.is_set():
                return
            self._stopped.set()
        target = self._target
        message = (
            f"torch has put work on {_KIND} in cell {cell.number}, although {target.name} is selected: "
            "Apple's GPU cannot be hidden, so code that asks for it gets it."
        )
        advice = (
            f'To stay on {target.name}, ask for devwidget.infer_device() in the place of "{_KIND}". '
            f"To use the GPU, run: %device {_KIND}"
        )
        cure = Cure("Move the notebook to Apple's GPU", _KIND)
        self._on_found(f"{_KIND}:0", Notice("fallback", _KIND, message, advice, cure=cure))


def _values_in_use() -> list[object]:
    """Return the operands of what the main thread computes, and the locals of the user's functions."""
    top = sys._current_frames()[threading.main_thread().ident or 0]
    return [*(activity.operands(top) or ()), *tensor_search.users_locals(top)]


def _holds_mps_tensor(values: Iterable[object]) -> bool:
    return tensor_search.finds_tensor(values, lambda tensor: tensor.is_mps)
