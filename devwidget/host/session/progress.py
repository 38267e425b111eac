"""Showing a switch in its cell and in the view."""

import contextlib
import threading
import time
from collections.abc import Iterator
from typing import Protocol

from ...core import debugger, protocol
from ...core.notices import Notice
from ...core.protocol import Json
from ...core.text import MimeBundle, progress_bar
from ...worker.events import Event, NoticeRaised
from ..processes.link import Message
from ..processes.progress import Metered, Progress
from ..view import Activity, View
from .gauge import Gauge

_OUTPUT = ("stream", "display_data", "update_display_data", "comm_msg")
_BAR_AFTER_SECONDS, _REDRAW_SECONDS = 1, 0.25


class Output(Protocol):
    """A cell's output."""

    @property
    def has_cell(self) -> bool: ...
    def publish(self, kind: str, content: Json) -> None: ...
    def display(self, bundle: MimeBundle) -> None: ...
    def step(self, name: str, text: str) -> None: ...
    def conclude(self, text: str) -> None: ...


class SwitchProgress(Progress):
    """A move's progress.

    A step that brings no figures of its own gets them from the process that has the work.
    """

    def __init__(self, spec: str, activity: Activity, goal: str, output: Output, view: View) -> None:
        self._spec, self._output, self._view = spec, output, view
        self._activity, self._doing = activity, activity.doing(goal)
        self.notices: list[Notice] = []
        """The new worker's notices, which the view gets if that becomes the notebook's."""
        self._lock = threading.RLock()
        self._gauge = Gauge()
        self._step_to_gauge: str | None = None

    def step(self, name: str, figures: str = "", fraction: float | None = None) -> None:
        with self._lock:
            self._step_to_gauge = None if figures else name
            self._draw(name, figures, fraction)

    def _draw(self, name: str, figures: str, fraction: float | None) -> None:
        bar = "" if fraction is None else f"{progress_bar(fraction)} "
        detail = f"{name}, {bar}{figures}" if figures else name
        self._output.step(name, f"{self._doing}: {detail}\u2026")
        chosen = self._view.data["switching"]  # as a list has it, with its options
        switching: Json = {
            "spec": chosen["spec"] if chosen else self._spec,
            "step": name,
            "activity": self._activity.value,
            "doing": self._doing,
        }
        if fraction is not None:
            switching["progress"] = {"fraction": round(fraction, 2), "figures": figures}
        self._view.update(switching=switching)

    def follow(self, process: Metered) -> None:
        self._gauge.follow(process)

    def expect(self, nbytes: int) -> None:
        self._gauge.nbytes = nbytes

    @contextlib.contextmanager
    def with_bar(self) -> Iterator[None]:
        """Draw a bar within this context. Another thread draws it, since this one may be doing the work."""
        is_over, shown_from = threading.Event(), time.monotonic() + _BAR_AFTER_SECONDS

        def redraw() -> None:
            while not is_over.wait(_REDRAW_SECONDS):
                self._gauge.look()
                with self._lock:
                    if self._step_to_gauge and time.monotonic() > shown_from and not is_over.is_set():
                        self._draw(self._step_to_gauge, *self._gauge.figures())

        debugger.unseen_thread("devwidget progress", redraw)
        try:
            yield
        finally:
            with self._lock:
                is_over.set()

    def show(self, message: Message) -> None:
        if message.kind in _OUTPUT:
            self._output.publish(message.kind, message.content)
        elif message.kind == protocol.EVENT and isinstance(
            event := protocol.decode(Event, message.content), NoticeRaised
        ):
            self.notices.append(event.notice)
