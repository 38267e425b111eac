"""Comms, some of which live in the host and some in the worker."""

import sys
from collections.abc import Callable, Mapping
from typing import Any

from ...carriers.ipython import widgets
from ...core.protocol import Json
from ..processes.link import Message
from ..view import TARGET

KINDS = ("comm_open", "comm_msg", "comm_close")
_WIDGET, _WIDGET_CONTROL = widgets.TARGET, "jupyter.widget.control"


class Comms:
    """Routes each comm message to the process that has the comm."""

    def __init__(self, kernel: Any) -> None:
        self._kernel = kernel
        self.in_worker: dict[str, str] = {}
        """The target of each comm that the worker has open."""
        self._goes_to_worker: dict[str, bool] = {}
        self._unanswered: dict[str, Json] = {}
        self.is_parked = False
        self._held: list[Json] = []
        """The messages for a parked notebook's widgets."""

    def _is_for_worker(self, request: Json) -> bool:
        content = request["content"]
        if request["msg_type"] != "comm_open":
            return content.get("comm_id") in self.in_worker
        if self.is_parked:
            return False
        if content.get("target_name") == _WIDGET_CONTROL:
            return _WIDGET in self.in_worker.values()
        return bool(content.get("target_name") != TARGET)

    def is_notebooks_widget(self, request: Json) -> bool:
        comm_id = request.get("content", {}).get("comm_id", "")
        return self.in_worker.get(comm_id) == _WIDGET or widgets.is_notebooks(comm_id)

    def is_use_of_widget(self, request: Json) -> bool:
        """Whether a message is the user's use of a widget, and no mere request for its state."""
        data = request["content"].get("data")
        is_change = isinstance(data, dict) and data.get("method") in ("update", "custom")
        return is_change and self.is_notebooks_widget(request)

    def besides_widgets(self) -> set[str]:
        return set(self.in_worker.values()) - {_WIDGET, _WIDGET_CONTROL}

    @property
    def is_answering(self) -> bool:
        return bool(self._unanswered)

    def allow_status(self, state: str, request: Json, has_worker: bool) -> bool:
        """Whether the host publishes this status.

        A message that the worker handles gets the worker's busy and idle, which enclose its output.
        """
        if request.get("msg_type") not in KINDS:
            return True
        if state == "busy":
            self._goes_to_worker[request["msg_id"]] = (has_worker or self.is_parked) and self._is_for_worker(
                request
            )
            return not self._goes_to_worker[request["msg_id"]]
        return not self._goes_to_worker.pop(request["msg_id"], False)

    def handle(
        self, request: Json, forward: Callable[[Json], None] | None, local: Callable[[], None]
    ) -> None:
        if self.is_parked and self._goes_to_worker.get(request["msg_id"], self._is_for_worker(request)):
            self._held.append(request)
            return
        if forward and self._goes_to_worker.get(request["msg_id"], self._is_for_worker(request)):
            content = request["content"]
            if request["msg_type"] == "comm_open":
                self.in_worker[content["comm_id"]] = content["target_name"]
            elif request["msg_type"] == "comm_close":
                self.in_worker.pop(content["comm_id"], None)
            self._unanswered[request["msg_id"]] = request["header"]
            forward(request)
            return
        if self._goes_to_worker.get(request["msg_id"]):
            self._goes_to_worker[request["msg_id"]] = False  # the worker has just died
        local()
        if request["msg_id"] not in self._goes_to_worker:
            # ipykernel 7 sends no idle for a message handled during a cell, and a widget waits for one.
            self._idle(request["header"])

    def observe(self, message: Message) -> Json | None:
        """Follow what the worker publishes. Return other content for a message that needs it."""
        if message.kind == "status" and message.content["execution_state"] == "idle":
            self._unanswered.pop(message.parent.get("msg_id", ""), None)
        elif message.kind == "comm_open":
            self.in_worker[message.content["comm_id"]] = message.content["target_name"]
        elif message.kind == "comm_close":
            self.in_worker.pop(message.content["comm_id"], None)
        elif message.kind == "comm_msg":
            comm_id = b"".join(message.topics).decode().removeprefix("comm-")
            if self.in_worker.get(comm_id) == _WIDGET_CONTROL and "ipywidgets" in sys.modules:
                return _with_hosts_widgets(message)
        return None

    def hand_over(self, carried: Mapping[str, str] | None, forward: Callable[[Json], None] | None) -> None:
        """Close the old worker's comms, but for those `carried`, which the next process answers.

        None parks the widgets. `forward` sends to the next worker, if there is one.
        """
        self.is_parked = carried is None
        if carried is None:
            carried = {comm_id: target for comm_id, target in self.in_worker.items() if target == _WIDGET}
        comms, self.in_worker = self.in_worker, dict(carried) if forward or self.is_parked else {}
        for comm_id in comms.keys() - carried.keys():
            self._kernel.session.send(
                self._kernel.iopub_socket, "comm_close", {"comm_id": comm_id, "data": {}}
            )
        unanswered, self._unanswered = self._unanswered, {}
        for header in unanswered.values():
            self._idle(header)
        held, self._held = self._held, []
        for request in held:
            if forward and self._is_for_worker(request):
                self.handle(request, forward, lambda: None)
            else:
                self._idle(request["header"])

    def _idle(self, header: Json) -> None:
        self._kernel.session.send(self._kernel.iopub_socket, "status", {"execution_state": "idle"}, header)

    def info(self, target: str | None) -> Json:
        in_host = {
            comm_id: comm.target_name for comm_id, comm in list(self._kernel.comm_manager.comms.items())
        }
        everything = {**in_host, **self.in_worker}
        return {
            comm_id: {"target_name": name} for comm_id, name in everything.items() if target in (None, name)
        }


def _with_hosts_widgets(message: Message) -> Json:
    """Add the host's widgets to the worker's states.

    After a page reload, the front end asks one process for the state of every widget.
    """
    from ipywidgets.widgets import widget as module

    states = {
        widget.model_id: {
            "model_name": widget._model_name,
            "model_module": widget._model_module,
            "model_module_version": widget._model_module_version,
            "state": widget.get_state(),
        }
        for widget in widgets.open_widgets()
    }
    states, paths, buffers = module._remove_buffers(states)
    data = message.content["data"]
    data["states"].update(states)
    data["buffer_paths"] += paths
    message.frames += buffers
    return message.content
