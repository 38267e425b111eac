"""The `copying` notice, for a line that makes the bridge copy again and again, or writes to a copy."""

import collections
import linecache
import sys
import weakref
from collections.abc import Callable
from types import FrameType
from typing import Any

from ...core.modules import is_users
from ...core.notices import WHOLE_NOTEBOOK, Notice
from ...core.target import Target
from ...core.text import shortened
from .. import array_copies
from ..array_copies import ArrayCopy

_TOO_OFTEN = 50
Line = tuple[str, int]


class CopyWatch:
    """The bridge's listener, which counts copies by line and watches the arrays from `.numpy()`."""

    def __init__(
        self,
        shell: Any,
        say: Callable[[Notice], None],
        device: str,
        target: Target | None,
        is_in_background: Callable[[], bool],
    ) -> None:
        self._is_in_background = is_in_background
        self._shell, self._say, self._device, self._target = shell, say, device, target
        self._counts: collections.Counter[Line] = collections.Counter()
        self._told: set[Line] = set()
        self._watched: dict[ArrayCopy, tuple[Line, weakref.finalize[..., Any]]] = {}
        self._writes: dict[Line, bool] = {}
        """For each line whose array was written to, whether that has reached the tensor, if late."""
        self._is_users: dict[object, bool] = {}

    def copied(self, why: str) -> None:
        line = self._users_line()
        if line is None or line in self._told:
            return
        self._counts[line] += 1
        if self._counts[line] == _TOO_OFTEN:
            # The other lines of the same loop are about to get there, and one notice does for them all.
            lines = [frequent for frequent, count in self._counts.most_common() if count >= _TOO_OFTEN // 2]
            lines = [frequent for frequent in lines if frequent not in self._told]
            self._told.update(lines)
            self._say(self._notice(lines, why))

    def converted(self, array: Any, copy: ArrayCopy) -> None:
        if line := self._users_line():
            finalizer = weakref.finalize(array, self._let_go, copy)
            finalizer.atexit = False
            self._watched[copy] = (line, finalizer)

    def _let_go(self, copy: ArrayCopy) -> None:
        if watched := self._watched.pop(copy, None):
            self._pass_on(copy, watched[0], is_in_time=self._users_line() == watched[0])

    def _pass_on(self, copy: ArrayCopy, line: Line, *, is_in_time: bool) -> bool:
        """Write a changed array back to its tensor. Returns whether the two still belong together."""
        if not copy.is_written():
            return not copy.source_is_gone()
        has_arrived = copy.write_back()
        if not (has_arrived and is_in_time):
            self._writes[line] = has_arrived and self._writes.get(line, True)
        return has_arrived

    def pass_on_writes(self) -> None:
        for copy, (line, finalizer) in list(self._watched.items()):
            if not self._pass_on(copy, line, is_in_time=False):
                finalizer.detach()
                self._watched.pop(copy, None)
        array_copies.forget_tensors()
        writes, self._writes = self._writes, {}
        for line, has_arrived in writes.items():
            outcome = "has only now followed" if has_arrived else "was not"
            message = (
                f"The array from {self._describe(line)} was changed, but its tensor {outcome}: "
                f"NumPy gets a copy of a tensor that is on {self._device}."
            )
            advice = "To change the tensor at once, add: tensor.data.copy_(torch.from_numpy(array))"
            self._say(Notice("copying", "numpy", message, advice))

    def _users_line(self) -> Line | None:
        frame: FrameType | None = None if self._is_in_background() else sys._getframe()
        while frame:
            module = frame.f_globals.get("__name__")
            if module not in self._is_users:
                self._is_users[module] = is_users(module)
            if self._is_users[module]:
                return frame.f_code.co_filename, frame.f_lineno
            frame = frame.f_back
        return None

    def _notice(self, lines: list[Line], why: str) -> Notice:
        message = (
            f"Tensors keep being copied between the CPU and {self._device} in {self._describe(lines[0])}"
        )
        message += "".join(f", and in {self._describe(line)}" for line in lines[1:3])
        cure = None
        if why == "host":
            advice = "That call works only on the CPU. To copy less, call .cpu() once, outside the loop."
        elif why == "random":
            advice = "The CPU draws these numbers, so that a seed gives what it gave there. "
            advice += "To draw on the device, pass no CPU generator, and run: %device restart --strict"
        else:
            advice = f'To copy less, move the tensor or the model there with .to("{self._device}").'
            if (target := self._target) and not target.default_device:
                advice += f" To put the whole notebook there, run: %device {target.label} --default-device"
                cure = WHOLE_NOTEBOOK
        message += ". The results are right, but it costs time."
        return Notice("copying", "bridging", message, advice, cure=cure)

    def _describe(self, line: Line) -> str:
        file, number = line
        cell = getattr(getattr(self._shell, "compile", None), "_filename_map", {}).get(file)
        source = linecache.getline(file, number).strip()
        where = f"{file if cell is None else f'cell {cell}'}, line {number}"
        return f"{where} ({shortened(source)})" if source else where
