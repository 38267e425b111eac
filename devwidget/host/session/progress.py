"""Showing a switch in its cell and in the view."""

from typing import Protocol

from ...core import protocol
from ...core.notices import Notice
from ...core.protocol import Json
from ...core.text import MimeBundle
from ...worker.events import Event, NoticeRaised
from ..processes.executor import Progress
from ..processes.link import Message
from ..view import View

_OUTPUT = ("stream", "display_data", "update_display_data", "comm_msg")


class Output(Protocol):
    """A cell's."""

    @property
    def has_cell(self) -> bool: ...
    def publish(self, kind: str, content: Json) -> None: ...
    def display(self, bundle: MimeBundle) -> None: ...
    def step(self, name: str, text: str) -> None: ...
    def conclude(self, text: str) -> None: ...


class SwitchProgress(Progress):
    def __init__(self, spec: str, doing: str, output: Output, view: View) -> None:
        self._spec, self._doing, self._output, self._view = spec, doing, output, view
        self.notices: list[Notice] = []
        """The new worker's, which the view gets if that becomes the notebook's."""

    def step(self, name: str, figures: str = "") -> None:
        detail = f"{name}, {figures}" if figures else name
        self._output.step(name, f"{self._doing}: {detail}\u2026")
        chosen = self._view.data["switching"]  # as a list has it, with its options
        spec = chosen["spec"] if chosen else self._spec
        self._view.update(switching={"spec": spec, "step": name, "doing": self._doing})

    def show(self, message: Message) -> None:
        if message.kind in _OUTPUT:
            self._output.publish(message.kind, message.content)
        elif message.kind == protocol.EVENT and isinstance(
            event := protocol.decode(Event, message.content), NoticeRaised
        ):
            self.notices.append(event.notice)
