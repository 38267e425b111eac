"""A front end's own requests, as for its view of the variables. Nobody reads their output."""

import threading
import weakref
from typing import Any

from ..carry import front_end_names
from ..core.notices import Notice
from ..core.protocol import Json

MARK = "devwidget_background"
"""The mark of such a request in its metadata, since the host changes the flags that tell it."""


def is_front_ends(content: Json) -> bool:
    """Whether a request is a front end's own.

    Work that a program merely keeps out of the history still stops the queue if it fails.
    """
    is_aside = not content.get("store_history", True) and not content.get("stop_on_error", True)
    return bool(content.get("silent") or is_aside)


class Background:
    """Tells the code that such requests run from the user's, and keeps notices from getting lost in them."""

    def __init__(self, shell: Any, *, is_worker: bool) -> None:
        self._shell, self._is_worker = shell, is_worker
        self.is_latest = False
        """Whether the latest request was a front end's own, which then gets the output until the next."""
        self._earlier_threads: set[threading.Thread] | None = None
        self._users_names: set[str] = set()
        self._threads = weakref.WeakSet[threading.Thread]()
        self._held: dict[tuple[str, str], Notice] = {}

    def begin(self) -> None:
        """Note the start of any request that runs code."""
        self.is_latest = self._is_request_front_ends() is True
        self._earlier_threads = set(threading.enumerate()) if self.is_latest else None
        self._users_names = front_end_names.private_variables(self._shell) if self.is_latest else set()

    def _request(self) -> Json:
        kernel: Any = getattr(self._shell, "kernel", None)
        return kernel.get_parent("shell") if hasattr(kernel, "get_parent") else {}

    def _is_request_front_ends(self) -> bool | None:
        """Whether the request in hand is a front end's own, or None if it runs no code."""
        request = self._request()
        if request.get("msg_type") != "execute_request":
            return None
        return MARK in request["metadata"] if self._is_worker else is_front_ends(request["content"])

    def end(self) -> None:
        """Note the end of a request, and the threads that it has started: it may answer later from one."""
        earlier, self._earlier_threads = self._earlier_threads, None
        if earlier is not None:
            self._threads.update(set(threading.enumerate()) - earlier)
            code = self._request().get("content", {}).get("code", "")
            front_end_names.hide_made_by(self._shell, code, self._users_names)

    @property
    def is_running(self) -> bool:
        return self._earlier_threads is not None or threading.current_thread() in self._threads

    @property
    def is_working(self) -> bool:
        """Whether a front end's own request runs, or evaluates its `user_expressions` afterwards."""
        is_main = threading.current_thread() is threading.main_thread()
        return self.is_running or (self.is_latest and is_main and self._is_request_front_ends() is True)

    def holds(self, notice: Notice) -> bool:
        """Hold a notice for the next cell if nobody would read it now. Return whether it is held."""
        is_unread = self.is_running or (self.is_latest and self._is_request_front_ends() is not False)
        if is_unread:
            self._held[notice.kind, notice.setting] = notice
        return is_unread

    def take_notices(self) -> list[Notice]:
        held, self._held = self._held, {}
        return list(held.values())
