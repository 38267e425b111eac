"""How far the process that has a move's work in hand has come, and how long it will take."""

import time

from ...core.meter import Reading
from ...core.text import duration, size, time_left
from ..processes.progress import Metered


class Gauge:
    """The figures for a move's progress bar. Any thread may use it."""

    def __init__(self) -> None:
        self.nbytes = 0
        """The size of the variables, once that is known."""
        self._began = time.monotonic()
        self._process: Metered | None = None
        self._asked: Metered | None = None
        self._readings: list[tuple[float, Reading]] = []
        """The first and the latest reading of the present task."""

    def follow(self, process: Metered) -> None:
        if process is not self._process:
            self._process, self._readings = process, []

    def look(self) -> None:
        """Ask for a new reading. Do not wait for the answer, which native code may hold up."""
        process = self._process

        def note(reading: Reading | None) -> None:
            if process is self._process:
                first = [
                    earlier for earlier in self._readings[:1] if reading and earlier[1].task == reading.task
                ]
                self._asked = None
                self._readings = [*first, (time.monotonic(), reading)] if reading else []

        if process and process.alive and process is not self._asked:
            self._asked = process
            process.read_progress(note)

    def figures(self) -> tuple[str, float]:
        """Return the progress in words, and as the fraction that is done."""
        readings, so_far = self._readings, f"{duration(time.monotonic() - self._began)} so far"
        if not readings:
            return f"{size(self.nbytes)} to move, {so_far}" if self.nbytes else so_far, 0
        (start, first), (now, last) = readings[0], readings[-1]
        if last.total is None:
            return f"{size(last.done)} in {so_far}", 0
        amount = f"{size(last.done)} of {size(last.total)}"
        if last.counts_modules:
            amount = f"{last.done:,} of {last.total:,}, before {size(self.nbytes)} of variables"
        rate = (last.done - first.done) / (now - start) if now > start else 0
        return (
            f"{amount}, {time_left((last.total - last.done) / rate) if rate else so_far}",
            last.done / last.total,
        )
