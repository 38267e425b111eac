"""Choices made in the panel or the toolbar, which wait for the gap between two cells."""

import threading
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ..core.errors import DeviceError
from ..core.preferences import PREFERENCES
from ..core.request import Request, parse_request, split_words
from . import intent
from .controller import Controller
from .output import CellOutput

_SETTLE_SECONDS = 0.05  # lets a burst of choices, or a queued cell, arrive first
_MEMORY_DELAY_SECONDS = 0.3


class Choices:
    def __init__(self, controller: Controller, kernel: Any, cell_is_running: Callable[[], bool]) -> None:
        self._controller, self._view, self._kernel = controller, controller.view, kernel
        self._cell_is_running = cell_is_running
        self._lock = threading.Lock()
        self._waiting: list[str] | None = None
        self._measuring = False
        self.after_measuring: list[Callable[[], None]] = []
        """For what a cell may change without changing the view."""
        self._listed_for: object = None
        self._kernels: dict[str, None] = {}

    def choose(self, text: str) -> None:
        """From any thread. The last choice wins. It may name a device, never settings or variables."""
        try:
            words = split_words(text)
            request = parse_request(words)
            if not request.spec or replace(request, count=None, kernel=None) != Request(request.spec):
                raise DeviceError(
                    "Only a device, --count and --kernel can be chosen here. For the rest, use %device."
                )
            if request.kernel and request.kernel not in (*self._offered_kernels(), intent.OWN_ENVIRONMENT):
                raise DeviceError(f"Use the kernel {request.kernel} from a cell first: %device {text}")
        except DeviceError as error:
            self._view.update(error=str(error))
            return
        with self._lock:
            self._waiting = words
            self._view.update(queued=" ".join(words), error=None)
        self._soon(_SETTLE_SECONDS, self._apply_if_idle)

    def _soon(self, seconds: float, callback: Callable[[], None]) -> None:
        loop = self._kernel.io_loop
        loop.add_callback(loop.call_later, seconds, callback)

    def _apply_if_idle(self) -> None:
        if self._waiting and not self._cell_is_running():
            self._publish_state("busy")
            try:
                self.apply(None)
            finally:
                self._publish_state("idle")
            self._controller.after_cell()
            self.after_cell()

    def repeat_busy(self) -> None:
        """From any thread: say again that the kernel is busy, if it is."""
        if self._is_busy():
            self._publish_state("busy")
            if not self._is_busy():  # the real idle may have gone out just before
                self._publish_state("idle")

    def _is_busy(self) -> bool:
        return self._cell_is_running() or self._view.data["switching"] is not None

    def _publish_state(self, state: str) -> None:
        self._kernel.session.send(self._kernel.iopub_socket, "status", {"execution_state": state})

    def apply(self, next_cell: CellOutput | None) -> None:
        while words := self._take():
            try:
                self._controller.command(words, CellOutput(self._kernel, None))
            except DeviceError as error:
                self._view.update(error=str(error))
                if next_cell:
                    next_cell.warn("Not switched", str(error))
            finally:
                self._view.update(switching=None)

    def _take(self) -> list[str] | None:
        with self._lock:
            words, self._waiting = self._waiting, None
            if words:
                self._view.update(queued=None, switching={"spec": " ".join(words), "step": "starting"})
        return words

    def after_cell(self) -> None:
        if self._waiting:
            self._soon(_SETTLE_SECONDS, self._apply_if_idle)
        if self._view.listeners and not self._measuring:
            self._measuring = True
            self._soon(_MEMORY_DELAY_SECONDS, self._measure)

    def _measure(self) -> None:
        self._measuring = False
        self._controller.ask("memory", lambda memory: self._view.update(memory=memory))
        self._view.update(kernels=self._offered_kernels())
        if self._listed_for != self._listing_key():
            self.refresh()
        for callback in self.after_measuring:
            callback()

    def _listing_key(self) -> object:
        return self._controller.target, dict(PREFERENCES.plugins), dict(PREFERENCES.groups)

    def refresh(self) -> None:
        """Read the devices and their memory again. Nothing here waits for a framework."""
        self._listed_for = self._listing_key()
        self._controller.ask(
            "offers", lambda offers: self._view.update(**offers, kernels=self._offered_kernels())
        )

    def _offered_kernels(self) -> list[str]:
        target = self._controller.target
        configured = PREFERENCES.worker_env().get("DEVWIDGET_KERNELS", "").replace(",", " ").split()
        self._kernels.update(
            dict.fromkeys([*configured, *([target.kernel] if target and target.kernel else [])])
        )
        return list(self._kernels)
