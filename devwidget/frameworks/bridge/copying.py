"""The `copying` notice, for a line that makes the bridge copy again and again, or writes to a copy."""

import collections
import linecache
import sys
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from types import FrameType
from typing import Any

from ...compat import references
from ...core.modules import is_users
from ...core.notices import WHOLE_NOTEBOOK, Notice
from ...core.target import Target
from ...core.text import shortened

_TOO_OFTEN = 50
_WATCHED_ARRAYS, _WATCHED_BYTES = 16, 1 << 22  # each of them is read after each cell
Line = tuple[str, int]


@dataclass(frozen=True)
class _Converted:
    line: Line
    array: Any
    checksum: int
    source_is_gone: Callable[[], bool]


def _checksum(array: Any) -> int:
    return zlib.crc32(array.tobytes())


class CopyWatch:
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
        self._arrays: collections.deque[_Converted] = collections.deque(maxlen=_WATCHED_ARRAYS)
        self._is_users: dict[object, bool] = {}

    def copied(self, why: str) -> None:
        line = self._users_line()
        if line is None or line in self._told:
            return
        self._counts[line] += 1
        if self._counts[line] == _TOO_OFTEN:
            # The other lines of the same loop are about to get there, and one notice does for them all.
            lines = [one for one, count in self._counts.most_common() if count >= _TOO_OFTEN // 2]
            lines = [one for one in lines if one not in self._told]
            self._told.update(lines)
            self._say(self._notice(lines, why))

    def converted(self, array: Any, source_is_gone: Callable[[], bool]) -> None:
        is_view = array.ndim and array.base is not None  # with a new dtype, it is a copy on the CPU too
        if is_view and array.nbytes <= _WATCHED_BYTES and (line := self._users_line()):
            self._arrays.append(_Converted(line, array, _checksum(array), source_is_gone))

    def look_for_lost_writes(self) -> None:
        for _ in range(len(self._arrays)):
            one = self._arrays.popleft()
            if one.source_is_gone():
                continue
            if _checksum(one.array) != one.checksum:
                message = (
                    f"The array from {self._describe(one.line)} was changed, but its tensor was not: "
                    f"NumPy gets a copy of a tensor that is on {self._device}."
                )
                advice = "If the tensor was meant to change, add: tensor.data.copy_(torch.from_numpy(array))"
                self._say(Notice("copying", "numpy", message, advice))
            elif sys.getrefcount(one.array) > references.lone_count():
                self._arrays.append(one)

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
            advice = f'To draw the numbers on the device, pass device="{self._device}" and no CPU generator.'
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
