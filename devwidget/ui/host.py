"""devwidget in a host kernel. The relay, which is slow to import, is set up when first needed."""

import json
import sys
import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ..core.errors import DeviceError
from ..core.patches import Patches
from ..host.view import TARGET, announcement
from ..worker.agent import Agent

if TYPE_CHECKING:
    from ..host.output import CellOutput
    from ..host.relay import Relay
    from .panel import Panel


class Host:
    def __init__(self, agent: Agent) -> None:
        self._agent, self._kernel = agent, agent.shell.kernel
        self._patches = Patches()
        self._relay: Relay | None = None
        self._panel: Panel | None = None
        self._early_notices: list[dict[str, Any]] = []
        self._lock = threading.RLock()

    def install(self) -> None:
        kernel, patches = self._kernel, self._patches
        finish_metadata, comm_info = kernel.finish_metadata, kernel.shell_handlers["comm_info_request"]

        def finish(request: dict[str, Any], metadata: dict[str, Any], reply: dict[str, Any]) -> Any:
            # The last stop before a reply is sent, and the only one that the cell loading devwidget passes.
            if threading.current_thread() is threading.main_thread() and (
                handoff := self._agent.handoffs.take()
            ):
                self.relay.finish_host_cell(request, reply, handoff)
            return finish_metadata(request, metadata, reply)

        async def announce(stream: Any, ident: Any, request: dict[str, Any]) -> None:
            if extra := announcement(request["content"].get("target_name")):
                kernel.session.send(
                    stream, "comm_info_reply", {"status": "ok", "comms": {}, **extra}, request, ident
                )
            else:
                await comm_info(stream, ident, request)

        patches.set(kernel, "finish_metadata", finish)
        patches.set(kernel.shell_handlers, "comm_info_request", announce)
        patches.set(kernel.comm_manager.targets, TARGET, self._open_lab_comm)
        patches.set(self._agent, "emit", self._emit)
        if self._relay:
            self._relay.install(patches)

    def uninstall(self) -> None:
        self._patches.undo()

    @property
    def relay(self) -> "Relay":
        with self._lock:
            if self._relay is None:
                from ..host.relay import Relay

                relay = Relay(self._agent)
                relay.show_panel = self._show_panel
                relay.controller.list_devices = self._list_devices
                relay.install(self._patches)
                for notice in self._early_notices:
                    relay.view.add_notice(notice)
                self._relay = relay
            return self._relay

    def _emit(self, kind: str, data: dict[str, Any]) -> None:
        if kind == "panel":
            sys.stdout.flush()
            self.relay.event(kind, data, self._kernel.get_parent("shell"))
        elif self._relay is None:
            self._early_notices = (
                [*self._early_notices[-9:], data] if kind == "notice" else self._early_notices
            )
        elif kind == "notice" or not self._relay.controller.target:
            self._relay.event(kind, self._agent.state() if kind == "state" else data, {})

    def _show_panel(self, output: "CellOutput") -> None:
        from .panel import Panel

        self._panel = self._panel or Panel(self.relay.choices, self.relay.controller)
        output.display(self._panel.bundle())

    def _list_devices(self, words: Sequence[str], output: "CellOutput") -> None:
        """For a worker in another kernel. `words` are a kernelspec's name, and perhaps --json."""
        from ..calls.listing import devices
        from . import render

        try:
            with self.relay.interrupts_raised():
                found = devices(words[0])
        except KeyboardInterrupt:
            raise DeviceError(f"Cannot list the devices of {words[0]}: it was interrupted.") from None
        if "--json" in words:
            text = json.dumps([device.to_dict() for device in found])
            output.publish("stream", {"name": "stdout", "text": text + "\n"})
        else:
            output.display(render.device_table(found))

    def _open_lab_comm(self, comm: Any, message: dict[str, Any]) -> None:
        from .lab import serve

        try:
            serve(comm, message, self.relay.choices, self.relay.view)
        except DeviceError as error:
            comm.close({"error": str(error)})
