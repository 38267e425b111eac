"""The comm that the JupyterLab extension talks to. docs/development.md describes its messages."""

import asyncio
from typing import Any

from ..core.errors import DeviceError
from ..core.protocol import Json
from ..host.relay.choices import Choices
from ..host.view import VERSION, View

_AFTER_IDLE_SECONDS = 0.02


def serve(comm: Any, opening: Json, choices: Choices, view: View) -> None:
    data = opening["content"].get("data")
    if not isinstance(data, dict) or data.get("version") != VERSION:
        raise DeviceError(
            "The JupyterLab extension and the kernel have different versions of devwidget. "
            "Install the same in both."
        )

    def push(state: Json) -> None:
        comm.send({"version": VERSION, "state": state})

    def closed(message: Json) -> None:
        if push in view.listeners:
            view.listeners.remove(push)

    def received(message: Json) -> None:
        data = message["content"].get("data")
        _act(data, choices, view)
        if data == {"action": "refresh"}:
            push(view.data)  # a front end that was offline has missed changes
        _stay_busy(message, choices)

    comm.on_msg(received)
    comm.on_close(closed)
    choices.refresh()
    view.listeners.append(push)
    push(view.data)
    _stay_busy(opening, choices)


def _stay_busy(message: Json, choices: Choices) -> None:
    """Front ends take a subshell's idle for the kernel's, and would show a running cell as finished."""
    if message["header"].get("subshell_id"):
        asyncio.get_running_loop().call_later(_AFTER_IDLE_SECONDS, choices.repeat_busy)


def _act(data: object, choices: Choices, view: View) -> None:
    """Anything but what the extension offers is ignored."""
    match data:
        case {"action": "switch", "spec": str(spec)} if len(spec) <= 200:
            choices.choose(spec)
        case {"action": "apply" | "restart" as action}:
            choices.choose(str(action))
        case {"action": "dismiss", "id": int() | None as notice_id}:
            view.dismiss(notice_id)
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
        case {"action": "refresh"}:
            choices.refresh()
