"""How far this process has come with its part of a move. Another thread reads it for the progress bar."""

import contextlib
import sys
from collections.abc import Iterator

from msgspec import Struct


class Reading(Struct, frozen=True):
    task: int
    """A number that changes when the count starts again."""
    done: int
    total: int | None
    counts_modules: bool = False
    """Whether the count is of imported modules rather than bytes."""


class Meter:
    def __init__(self) -> None:
        self._task = self._done = 0
        self._goal: tuple[int | None, bool] | None = None

    @contextlib.contextmanager
    def counting(self, total: int | None, *, modules: bool = False) -> Iterator[None]:
        self._task += 1
        self._done = 0
        self._goal = (total, modules)
        try:
            yield
        finally:
            self._goal = None

    def add(self, nbytes: int) -> None:
        self._done += nbytes

    def read(self) -> Reading | None:
        if (goal := self._goal) is None:
            return None
        total, modules = goal
        done = len(sys.modules) if modules else self._done
        # What is read again after a failure counts twice.
        return Reading(self._task, min(done, total or done), total or None, modules)


METER = Meter()
