"""The comm that the JupyterLab extension talks to. docs/development.md describes its messages."""

from typing import Any

from ..core.errors import DeviceError
from ..host.choices import Choices
from ..host.view import VERSION, Json, View


def serve(comm: Any, opening: Json, choices: Choices, view: View) -> None:
    data = opening["content"].get("data")
    if not isinstance(data, dict) or data.get("version") != VERSION:
        raise DeviceError(
            "The JupyterLab extension and the kernel have different versions of devwidget. Install the same in both."
        )

    def push(state: Json) -> None:
        comm.send({"version": VERSION, "state": state})

    def closed(message: Json) -> None:
        if push in view.listeners:
            view.listeners.remove(push)

    comm.on_msg(lambda message: _act(message["content"].get("data"), choices, view))
    comm.on_close(closed)
    choices.refresh()
    view.listeners.append(push)
    push(view.data)


def _act(data: object, choices: Choices, view: View) -> None:
    """Anything but what the extension offers is ignored."""
    match data:
        case {"action": "switch", "spec": str(spec)} if len(spec) <= 200:
            choices.choose(spec)
        case {"action": "apply" | "restart" as action}:
            choices.choose(str(action))
        case {"action": "dismiss", "id": int() | None as notice_id}:
            view.dismiss(notice_id)
        case {"action": "refresh"}:
            choices.refresh()
