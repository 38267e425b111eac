"""The host's own output in a cell."""

import time
import uuid
from typing import Any

from ...core.errors import as_device_error
from ...core.notices import banner
from ...core.protocol import Json
from ...core.text import MimeBundle, paragraph

_REDRAW_SECONDS = 0.1


class CellOutput:
    """A cell's output, published under its request's header from any thread.

    Without a request, nothing is published.
    """

    def __init__(self, kernel: Any, request: Json | None) -> None:
        self._kernel, self._request = kernel, request
        self._line: str | None = None
        self._last = ("", 0.0)

    @property
    def has_cell(self) -> bool:
        return bool(self._request)

    def publish(self, kind: str, content: Json) -> None:
        if self._request:
            self._kernel.session.send(self._kernel.iopub_socket, kind, content, self._request["header"])

    def display(self, bundle: MimeBundle) -> None:
        self.publish("display_data", {"data": bundle, "metadata": {}, "transient": {}})

    def warn(self, title: str, text: str) -> None:
        self.display({"text/plain": text, "text/html": banner(title, text)})

    def step(self, name: str, text: str) -> None:
        """Replace the progress line, unless only its figures have changed a moment ago."""
        now = time.monotonic()
        if name != self._last[0] or now - self._last[1] > _REDRAW_SECONDS:
            self._last = (name, now)
            self.write(text)

    def conclude(self, text: str) -> None:
        """Leave `text` in the place of the progress line."""
        if text or self._line:
            self.write(text)
        self._line = None

    def set_aside(self) -> "CellOutput":
        """Return an output that goes on with the progress line. The next line of this one is a new one."""
        aside = CellOutput(self._kernel, self._request)
        aside._line, self._line = self._line, None
        return aside

    def write(self, text: str) -> None:
        """Put `text` in the progress line, where it can still be replaced."""
        kind = "update_display_data" if self._line else "display_data"
        self._line = self._line or uuid.uuid4().hex
        data = {"text/plain": text, "text/html": paragraph(text)}
        self.publish(kind, {"data": data, "metadata": {}, "transient": {"display_id": self._line}})

    def fail(self, cause: BaseException) -> Json:
        """Show an error, and return the content of the cell's reply."""
        self.conclude("")
        error = as_device_error(cause)
        content = {
            "ename": error.shown_name,
            "evalue": str(error),
            "traceback": error._render_traceback_(),
        }
        self.publish("error", content)
        return {"status": "error", **content, "user_expressions": {}}
