"""The comm that the JupyterLab extension talks to. docs/internals/formats.md describes its messages."""

import asyncio
import threading
from dataclasses import dataclass
from typing import Any

from ..core.errors import DeviceError
from ..core.protocol import Json
from ..core.status import Status
from ..host.relay.choices import Choices
from ..host.view import VERSION, View
from . import render

_AFTER_IDLE_SECONDS = 0.02
_LONGEST_SPEC = 200


@dataclass(frozen=True)
class _Window:
    comm: Any

    def push(self, state: Json) -> None:
        table = render.status_table(Status.from_dict(state["status"]), lasts=True) if state["panel"] else None
        self.comm.send({"version": VERSION, "state": {**state, "panel_table": table}})


class Lab:
    """The kernel's end of the comm, for every window that has the notebook open."""

    def __init__(self, choices: Choices, view: View) -> None:
        self._choices, self._view = choices, view
        self._windows: dict[str, _Window] = {}
        """Each window by the id of its comm."""
        self._tickets: set[str] = set()
        self._lock = threading.Lock()

    def serve(self, comm: Any, opening: Json) -> None:
        data = opening["content"].get("data")
        if not isinstance(data, dict) or data.get("version") != VERSION:
            raise DeviceError(
                "The JupyterLab extension and the kernel have different versions of devwidget. "
                "To use the toolbar, update devwidget in both environments, then restart JupyterLab."
            )
        comm.on_msg(self.receive)
        comm.on_close(lambda _: self._forget(comm.comm_id))
        self._choices.refresh()
        window = self._windows[comm.comm_id] = _Window(comm)
        self._view.listeners.append(window.push)
        self._view.tell(window.push)
        self._stay_busy()

    def close(self) -> None:
        """Close every window's comm, so that no toolbar claims that the kernel is still watched."""
        for comm_id, window in list(self._windows.items()):
            self._forget(comm_id)
            window.comm.close()

    def _forget(self, comm_id: str) -> None:
        """Stop updating a window. Without a listener, no memory is measured after a cell."""
        if window := self._windows.pop(comm_id, None):
            self._view.listeners.remove(window.push)

    def receive(self, message: Json) -> None:
        """Take a message from the shell channel, or from the control channel, which is read during a cell."""
        window, data = self._windows.get(message["content"].get("comm_id")), message["content"].get("data")
        if window and isinstance(data, dict):
            with self._lock:  # or the next cell could begin before the choice is queued
                if self._is_new(data.get("ticket")):
                    self._act(data)
            if data.get("action") == "refresh":  # a front end that was offline has missed changes
                self._view.tell(window.push)
            self._stay_busy()

    def _is_new(self, ticket: object) -> bool:
        """Whether a choice comes for the first time.

        Each comes by both channels: one overtakes the queued cells, the other precedes later ones.
        """
        if not isinstance(ticket, str):
            return True
        is_new = ticket not in self._tickets
        self._tickets.add(ticket)
        return is_new

    def _stay_busy(self) -> None:
        """Repeat the busy status: front ends take any thread's idle for the end of the running cell."""
        if threading.current_thread() is not threading.main_thread():
            asyncio.get_running_loop().call_later(_AFTER_IDLE_SECONDS, self._choices.repeat_busy)

    def _act(self, data: Json) -> None:
        """Carry out an action. Anything but what the extension offers is ignored."""
        choices = self._choices
        match data:
            case {"action": "switch", "spec": str(spec)} if len(spec) <= _LONGEST_SPEC:
                settings = data.get("settings")
                choices.choose(spec, settings if isinstance(settings, dict) else {})
            case {"action": "apply" | "restart" as action}:
                choices.choose(str(action))
            case {"action": "retry"}:
                choices.retry()
            case {"action": "dismiss", "id": int() | None as notice_id}:
                self._view.dismiss(notice_id)
            case {"action": "dismiss_caveats"}:
                self._view.update(caveats=None)
            case {"action": "recover"}:
                choices.recover()
            case {"action": "dismiss_recovery"}:
                choices.dismiss_recovery()
            case {"action": "park"}:
                choices.park()
            case {"action": "wake"}:
                choices.wake()
            case {"action": "autosave", "on": bool(on)}:
                choices.follow_setting(on)
            case {"action": "expect", "spec": str(spec)} if len(spec) <= _LONGEST_SPEC:
                choices.expect(spec)
            case {"action": "expect"}:
                choices.expect()
            case {"action": "refresh"}:
                choices.refresh()
