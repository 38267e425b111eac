"""Ending a worker on another machine when its host has gone, so that it does not hold a device for ever."""

import threading
import time

import psutil


class Lease:
    """A countdown to this process's end, which runs from its first renewal."""

    def __init__(self) -> None:
        self._seconds_left: float | None = None

    def renew(self, seconds: float) -> None:
        is_first, self._seconds_left = self._seconds_left is None, seconds
        if is_first:
            threading.Thread(target=self._run_out, name="devwidget lease", daemon=True).start()

    def _run_out(self) -> None:
        # Counted, not read from a clock: while a cell holds the GIL, no renewal can be read either.
        while self._seconds_left and self._seconds_left > 0:
            time.sleep(1)
            self._seconds_left -= 1
        try:
            for child in psutil.Process().children(recursive=True):
                child.terminate()
        finally:
            psutil.Process().kill()
