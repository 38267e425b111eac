"""Checking a target before anyone has asked for it."""

import contextlib
import threading
from collections.abc import Callable

from ..core import debugger, interrupts
from ..core.errors import DeviceError
from ..core.platform import processes
from .verify import Verification


class CheckAhead:
    """A verification that runs in the background.

    A success goes into the cache. A failure is found again, and told, by the switch that meets it.
    """

    def __init__(self, verification: Verification, on_end: Callable[[], object], *, is_on_cpu: bool) -> None:
        self._verification, self.keys = verification, verification.open_keys
        self.is_done = threading.Event()
        self._is_on_cpu, self._is_paused = is_on_cpu, False
        verification.begin()
        self._set_background(True)
        debugger.unseen_thread("devwidget check", self._collect, on_end)

    def _collect(self, on_end: Callable[[], object]) -> None:
        try:
            with contextlib.suppress(DeviceError):
                self._verification.failures()
        finally:
            self.is_done.set()
            on_end()

    def _set_background(self, background: bool) -> None:
        for group in self._verification.groups:
            processes.set_background(group, background)

    def pause(self, pause: bool) -> None:
        """Pause or resume the probes, but not on a card, which they would hold while the cell runs."""
        for group in self._verification.groups if pause != self._is_paused and self._is_on_cpu else ():
            processes.pause_group(group, pause)
        self._is_paused = pause

    def hurry(self) -> None:
        """Let the probes run at full speed, since a switch is about to need their answer."""
        self.pause(False)
        self._set_background(False)

    def wait(self) -> None:
        interrupts.wait(self.is_done.wait)

    def cancel(self) -> None:
        for group in self._verification.groups:
            processes.kill_group(group)
        self.is_done.wait()
