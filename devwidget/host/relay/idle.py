"""What is done while the notebook is idle: templates, checkpoints, and at last parking."""

import time
from collections.abc import Callable
from typing import Any

from ...core.errors import DeviceError, describe
from ...core.text import some
from ..session.session import Session
from ..storage.commands import StorageCommands
from .comms import Comms
from .output import CellOutput

_LOOK_AGAIN_SECONDS, _RETRY_SECONDS = 0.25, 60
_AFTER_REQUEST_SECONDS = 0.01  # by then its reply is on its way


class IdleWork:
    def __init__(
        self,
        session: Session,
        storage_commands: StorageCommands,
        comms: Comms,
        kernel: Any,
        is_busy: Callable[[], bool],
    ) -> None:
        self._session, self._comms, self._kernel, self._is_busy = session, comms, kernel, is_busy
        self._storage_commands, self._storage = storage_commands, storage_commands.storage
        self._active_at = time.monotonic()
        self._retry_at: float | None = 0
        """When parking may next be tried. None if only a cell can remove what is in the way."""
        self._timer: object = None

    def note_activity(self) -> None:
        """Note, from any thread, that the user has done something."""
        self._active_at, self._retry_at = time.monotonic(), 0
        self._storage.show_why_not_parked(None)

    def after_request(self, *, is_background: bool = False) -> None:
        """Review the idle work soon, from any thread.

        A front end that keeps asking must not put off the checkpoint for good.
        """
        if not is_background:
            self._storage.checkpoints.note_idle()
        self._kernel.io_loop.add_callback(self._review_in, _AFTER_REQUEST_SECONDS)

    def _review_in(self, seconds: float | None) -> None:
        loop = self._kernel.io_loop
        if self._timer:
            loop.remove_timeout(self._timer)
        self._timer = None if seconds is None else loop.call_later(seconds, self._review)

    def _review(self) -> None:
        if self._is_busy() or self._storage.checkpoints.is_writing:
            waits = [_LOOK_AGAIN_SECONDS] if self._waits() else []
        else:
            self._do_what_is_due()
            waits = self._waits()
        self._review_in(max(min(waits), _AFTER_REQUEST_SECONDS) if waits else None)

    def _waits(self) -> list[float]:
        due = (self._session.templates.idle_in(), self._storage.checkpoints.due_in(), self._parking_in())
        return [seconds for seconds in due if seconds is not None]

    def _do_what_is_due(self) -> None:
        session = self._session
        # First, since a checkpoint would give way to its request.
        if (wait := session.templates.idle_in()) is not None and wait <= 0:
            session.templates.note_idle()
            session.review_templates()
        if (wait := self._storage.checkpoints.due_in()) is not None and wait <= 0:
            self._storage_commands.checkpoint()
        elif (wait := self._parking_in()) is not None and wait <= 0:
            self._park()

    def _limit(self) -> float:
        try:
            return self._storage.idle_seconds(self._session.process.preferences.worker_env())
        except DeviceError:  # the status says so
            return 0

    def _parking_in(self) -> float | None:
        if not (self._session.worker and self._retry_at is not None and (limit := self._limit())):
            return None
        return max(self._active_at + limit, self._retry_at) - time.monotonic()

    def _park(self) -> None:
        limit, self._retry_at = self._limit(), None
        try:
            closing = [
                f"the front end's connection {target} would close" for target in self._comms.besides_widgets()
            ]
            if obstacles := [*self._storage_commands.obstacles_to_parking(), *closing]:
                self._retry_at = time.monotonic() + min(limit, _RETRY_SECONDS)  # a thread may end by itself
                raise DeviceError(some(obstacles))
            self._storage_commands.park_unasked(limit, CellOutput(self._kernel, None))
            self._session.after_cell()
        except Exception as error:
            self._storage.show_why_not_parked(describe(error))
