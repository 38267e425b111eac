"""Keeping a debugger, and its breakpoints, across a switch."""

import contextlib
from typing import Any

from ...core.errors import DeviceError
from ...core.protocol import Json
from ...worker import internals
from ..processes.worker import WorkerProcess

_START: tuple[tuple[str, Json], ...] = (
    (
        "initialize",
        {
            "clientID": "devwidget",
            "adapterID": "python",
            "pathFormat": "path",
            "linesStartAt1": True,
            "columnsStartAt1": True,
        },
    ),
    ("attach", {}),
)


class DebuggerSession:
    """Notes the requests that set a debugger up, to repeat them to each new worker."""

    def __init__(self, kernel: Any) -> None:
        self._requests: dict[tuple[str, str], Json] = {}
        started, breakpoints = internals.debugger_state(kernel)
        for command, arguments in _START if started else ():
            self.note({"command": command, "arguments": arguments})
        for path, points in breakpoints.items():
            self.note(
                {"command": "setBreakpoints", "arguments": {"source": {"path": path}, "breakpoints": points}}
            )

    def note(self, request: Json) -> None:
        command, arguments = request.get("command", ""), request.get("arguments") or {}
        if command == "disconnect":
            self._requests.clear()
        elif command in ("initialize", "attach", "setExceptionBreakpoints", "dumpCell", "setBreakpoints"):
            subject = arguments.get("code") or arguments.get("source", {}).get("path", "")
            self._requests[command, subject] = dict(arguments)

    def replay(self, worker: WorkerProcess) -> None:
        if ("initialize", "") not in self._requests:
            return
        requests = [*self._requests.items(), (("configurationDone", ""), {})]
        with contextlib.suppress(DeviceError, TimeoutError):  # the front end can start it again
            for number, ((command, _), arguments) in enumerate(requests):
                content = {
                    "type": "request",
                    "seq": 10**6 + number,
                    "command": command,
                    "arguments": arguments,
                }
                worker.link.request("control", worker.link.session.msg("debug_request", content)).result(60)
