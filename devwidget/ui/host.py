"""devwidget in a host kernel. The relay, which is slow to import, is set up when first needed."""

import contextlib
import functools
import json
import os
import threading
from typing import TYPE_CHECKING, Any

from .. import hardware
from ..core import debugger, interrupts, secret_values
from ..core.environment import spares_are_off
from ..core.errors import DeviceError
from ..host.storage.notebook_place import CHECKPOINTS, place_of
from ..host.view import TARGET, View, announcement
from ..selection.commands import ShowDevices
from ..worker import background
from ..worker.agent import replace_agent
from ..worker.events import Event, Needs, NoticeRaised

if TYPE_CHECKING:
    from ..host.relay.output import CellOutput
    from ..host.relay.relay import Relay
    from ..host.templates.pool import TemplatePool
    from .lab import Lab
    from .panel import Panel

_AFTER_CELL_SECONDS = 0.2


class Host:
    is_worker = False

    def __init__(self, shell: Any) -> None:
        self.agent = replace_agent(shell, self)
        self._kernel = shell.kernel
        self._view = View()
        self._relay: Relay | None = None
        self._templates: TemplatePool | None = None
        self._panel: Panel | None = None
        self._lab: Lab | None = None
        self._lock = threading.RLock()
        self._has_looked = self._expects_switch = False

    def install(self) -> None:
        kernel, patches = self._kernel, self.agent.patches
        finish_metadata = kernel.finish_metadata

        def finish(request: dict[str, Any], metadata: dict[str, Any], reply: dict[str, Any]) -> Any:
            # The last stop before a reply is sent, and the only one that the cell loading devwidget passes.
            if threading.current_thread() is threading.main_thread() and (
                handover := self.agent.handovers.take()
            ):
                self._look_for_earlier_work()
                self.relay.finish_host_cell(request, reply, handover)
            if not background.is_front_ends(request["content"]):  # which may have yet to name the notebook
                self._look_for_earlier_work()
            if self._relay:
                self._relay.end_host_cell(request, reply)
            return finish_metadata(request, metadata, reply)

        async def announce(comm_info: Any, stream: Any, ident: Any, request: dict[str, Any]) -> None:
            if extra := announcement(request["content"].get("target_name")):
                kernel.session.send(
                    stream, "comm_info_reply", {"status": "ok", "comms": {}, **extra}, request, ident
                )
            else:
                await comm_info(stream, ident, request)

        def note_password(ask: Any, *args: Any, **options: Any) -> Any:
            __tracebackhide__ = True
            answer = ask(*args, **options)
            if options.get("password"):
                secret_values.TYPED.add(str(answer))
            return answer

        patches.set(kernel, "finish_metadata", finish)
        if hasattr(kernel, "_input_request"):  # `getpass` itself may have been imported by name already
            patches.wrap(kernel, "_input_request", note_password)
        for table in (kernel.shell_handlers, kernel.control_handlers):
            patches.set(table, "comm_info_request", functools.partial(announce, table["comm_info_request"]))
        for kind in ("comm_open", "comm_msg"):
            patches.set(kernel.control_handlers, kind, self._on_control)
        patches.set(kernel.comm_manager.targets, TARGET, self._open_lab_comm)
        patches.later(lambda: self._lab.close() if self._lab else None)
        patches.later(self._stop_expecting)
        if self._relay:
            self._relay.install(patches)

    @property
    def relay(self) -> "Relay":
        with self._lock, debugger.unseen():
            if self._relay is None:
                from ..host.relay.relay import Relay

                relay = Relay(self.agent, self._view, self, self._pool())
                relay.install(self.agent.patches)
                self._relay = relay
            return self._relay

    def _pool(self) -> "TemplatePool":
        with self._lock, debugger.unseen():
            if self._templates is None:
                from ..host.templates.pool import TemplatePool

                self._templates = TemplatePool()
                self.agent.templates_folder = lambda: self._pool().folder
            return self._templates

    def _stop_expecting(self) -> None:
        self._expects_switch = False
        if self._templates and not (self._relay and self._relay.session.state.target):
            self._templates.stop()

    def wants_needs(self) -> bool:
        return bool(self._templates and self._templates.is_expecting)

    def expect_switch(self) -> None:
        """Prepare for a switch once the cell has ended. A line in IPython's configuration has no request."""
        if self._kernel.get_parent("shell") and not self._expects_switch:
            self._expects_switch = True
            if not spares_are_off(os.environ):  # at once, since this very cell may import the libraries
                pool = self._pool()
                pool.set_busy(True)
                pool.note_needs(self.agent.needs())
                pool.expect()
            self._kernel.io_loop.call_later(_AFTER_CELL_SECONDS, self._prepare_for_switch)

    def _prepare_for_switch(self) -> None:
        self._expects_switch = self.agent.installed and not spares_are_off(os.environ)
        if self._templates:
            self._templates.set_busy(False)
        if self._expects_switch:
            with contextlib.suppress(DeviceError):  # this kernel cannot switch
                self.relay.choices.expect()

    def get_ready(self) -> None:
        hardware.USUAL.import_bindings()
        self._served_lab()

    def _served_lab(self) -> "Lab":
        with self._lock:
            if self._lab is None:
                from .lab import Lab

                self._lab = Lab(self.relay.choices, self._view)
            return self._lab

    def _look_for_earlier_work(self) -> None:
        """Offer an earlier checkpoint, once. Nothing is ever loaded unasked."""
        if not self._has_looked:
            self._has_looked = True
            with contextlib.suppress(DeviceError, OSError):  # this kernel cannot recover
                if os.path.isdir(place_of(self.agent.shell).folder(os.environ) / CHECKPOINTS):
                    self.relay.storage_commands.offer_earlier_checkpoint()

    def wants_state(self) -> bool:
        return self._relay is not None and self._relay.session.runs_in_host

    def tell(self, event: Event) -> None:
        if isinstance(event, Needs):
            self._pool().note_needs(event)
        elif isinstance(event, NoticeRaised):
            self._view.add_notice(event.notice)
        else:
            self.relay.session.hear(event, self._kernel.get_parent("shell"))

    def show_panel(self, output: "CellOutput") -> None:
        from ..carriers.ipython.widgets import staying_in_host
        from .panel import Panel

        if self._panel is None:
            with staying_in_host():
                self._panel = Panel(self.relay.choices, self.relay.session, self._view)
        output.display(self._panel.bundle())

    def show_devices(self, command: ShowDevices, output: "CellOutput") -> None:
        from ..calls.listing import devices_of
        from . import render

        try:
            with interrupts.raised():
                devices = devices_of(command.kernel, self.relay.session.process.preferences)
        except KeyboardInterrupt:
            raise DeviceError(f"Cannot list the devices of {command.kernel}: it was interrupted.") from None
        if command.as_json:
            text = json.dumps([device.to_dict() for device in devices])
            output.publish("stream", {"name": "stdout", "text": text + "\n"})
        else:
            output.display(render.device_table(devices))

    def _open_lab_comm(self, comm: Any, message: dict[str, Any]) -> None:
        try:
            self._look_for_earlier_work()
            self._served_lab().serve(comm, message)
        except DeviceError as error:
            comm.close({"error": str(error)})

    def _on_control(self, stream: Any, ident: Any, message: dict[str, Any]) -> None:
        """Serve the extension's comm, and no other, on the control channel."""
        if message["msg_type"] == "comm_open" and message["content"].get("target_name") == TARGET:
            self._kernel.comm_manager.comm_open(stream, ident, message)
        elif message["msg_type"] == "comm_msg" and self._lab:
            self._lab.receive(message)  # the comm itself would fire IPython's events in the middle of a cell
