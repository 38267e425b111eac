"""Keeping a few chunks of a snapshot under way, and showing how far they have come."""

import collections
import time
from collections.abc import Callable
from typing import Generic, TypeVar

from ...core.text import size, time_left
from .progress import Progress
from .worker import Reply

R = TypeVar("R")
# Enough under way to fill the link, and all of the snapshot that the host's memory holds.
CHUNK, _IN_FLIGHT = 4 << 20, 4


class Window(Generic[R]):
    """The chunks of one transfer that are under way. `ask` sends the request for the chunk at an offset."""

    def __init__(self, step: str, total: int, progress: Progress, ask: Callable[[int], Reply[R]]) -> None:
        self._step, self._total, self._progress, self._ask = step, total, progress, ask
        self._replies: collections.deque[Reply[R]] = collections.deque()
        self._done, self._start = 0, time.monotonic()
        self._show()

    def oldest(self) -> Reply[R] | None:
        """Fill the window, and return the reply for the oldest chunk, or None when all are done."""
        offsets = range(self._done, self._total, CHUNK)
        self._replies.extend(map(self._ask, offsets[len(self._replies) : _IN_FLIGHT]))
        return self._replies[0] if self._replies else None

    def advance(self) -> None:
        self._replies.popleft()
        self._done = min(self._done + CHUNK, self._total)
        self._show()

    def forget_requests(self) -> None:
        self._replies.clear()

    def _show(self) -> None:
        figures = f"{size(self._done)} of {size(self._total)}"
        if rate := self._done and self._done / (time.monotonic() - self._start):
            figures += f" at {size(rate)}/s, {time_left((self._total - self._done) / rate)}"
        self._progress.step(self._step, figures, self._done / self._total)
