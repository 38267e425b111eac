"""What a `%%device` cell says of its two switches: one line, unless either has something to report."""

import time

from ...core.protocol import Json
from ...core.text import MimeBundle
from ..processes.executor import Routine
from .output import CellOutput


class Leg:
    """The output of one of the two switches. It is written in `line`, and its summary is held back."""

    def __init__(self, line: CellOutput) -> None:
        self._line, self._started = line, time.monotonic()
        self.summary, self.seconds = "", 0.0

    @property
    def is_routine(self) -> bool:
        return isinstance(self.summary, Routine)

    @property
    def has_cell(self) -> bool:
        return self._line.has_cell

    def publish(self, kind: str, content: Json) -> None:
        self._line.publish(kind, content)

    def display(self, bundle: MimeBundle) -> None:
        self._line.display(bundle)

    def step(self, name: str, text: str) -> None:
        self._line.step(name, text)

    def conclude(self, text: str) -> None:
        self.summary, self.seconds = text, time.monotonic() - self._started
