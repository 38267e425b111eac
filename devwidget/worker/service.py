"""A worker kernel's service to its host."""

import contextlib
import faulthandler
import os
import sys
import threading
from typing import Any

import msgspec

from ..core import debugger, environment, interrupts, protocol
from ..core.patches import Patches
from ..core.protocol import Json
from . import replies
from .agent import replace_agent
from .events import Event
from .handover import CellContext
from .ipykernel import hardening, internals
from .requests import AnyRequest
from .requests.base import WorkerRequest, Workspace


class Service:
    is_worker = True

    def __init__(self, shell: Any) -> None:
        self.agent = replace_agent(shell, self)
        self._kernel = kernel = shell.kernel
        self._workspace = Workspace(self.agent)
        self._last_cell: Json | None = None
        self._execute = kernel.shell_handlers["execute_request"]
        self._finish_metadata = kernel.finish_metadata
        kernel.shell_handlers[protocol.REQUEST] = kernel.control_handlers[protocol.REQUEST] = self._answer
        kernel.shell_handlers["execute_request"] = self._execute_request
        replies.guarantee(kernel)
        kernel.finish_metadata = self._add_handover
        self._history, kernel.do_history = kernel.do_history, self._numbered_history
        internals.skip_execute_sleep(kernel)
        internals.skip_announcements(kernel)
        internals.skip_unread_log(kernel)
        internals.skip_empty_flushes(hardening.wait_for_native_output, Patches())
        internals.keep_all_output(kernel)
        internals.protect_output_thread(kernel)
        internals.overlook_lasting_children(kernel)
        if sys.__stderr__ and not faulthandler.is_enabled():
            faulthandler.enable(sys.__stderr__, all_threads=False)

    def wants_state(self) -> bool:
        return True

    def wants_needs(self) -> bool:
        return not environment.spares_are_off(os.environ)

    def expect_switch(self) -> None:
        """A host with a worker does so already."""

    def tell(self, event: Event) -> None:
        kernel = self._kernel
        kernel.session.send(
            kernel.iopub_socket, protocol.EVENT, protocol.encode(event)[0], kernel.get_parent("shell")
        )

    @debugger.unseen()
    def _answer(self, stream: Any, ident: Any, message: Json) -> None:
        buffers: list[memoryview] = []
        try:
            request: WorkerRequest[object] = protocol.decode(
                AnyRequest, message["content"], message["buffers"]
            )
            if (
                request.is_unasked
                and self._last_cell
                and threading.current_thread() is threading.main_thread()
            ):
                self.agent.shell.set_parent(self._last_cell)
            reply, buffers = protocol.encode(request.perform(self._workspace))
            reply["status"] = "ok"
        except BaseException as error:
            reply = protocol.encode_error(error)
        self._kernel.session.send(stream, protocol.REPLY, reply, message, ident, buffers)
        if threading.current_thread() is threading.main_thread() and (hold := self._workspace.hold):
            self._workspace.hold = None
            stream.send_now()
            with contextlib.suppress(KeyboardInterrupt), interrupts.raised():  # the move is called off
                interrupts.wait(hold.wait)

    async def _execute_request(self, stream: Any, ident: Any, request: Json) -> None:
        context = msgspec.convert(request["metadata"].pop(protocol.METADATA, {}), CellContext)
        self.agent.from_host, handovers = context.status, self.agent.handovers
        self._last_cell = request
        try:
            with (
                handovers.resuming(context.resume, context.number)
                if context.resume
                else contextlib.nullcontext()
            ):
                await self._execute(stream, ident, request)
        except KeyboardInterrupt:
            interrupts.too_late()
            handovers.take()
            self._catch_up(context.number, request["content"]["code"])
            raise

    def _catch_up(self, number: int, code: str) -> None:
        """The host has counted this cell, even if an interrupt came before IPython did."""
        shell = self.agent.shell
        if len(shell.history_manager.input_hist_raw) == number:
            shell.history_manager.store_inputs(number, code)
        shell.execution_count = max(shell.execution_count, number + 1)

    def _numbered_history(self, *args: Any, **request: Any) -> Any:
        """IPython labels the current session 0 even when it is asked for by number, unlike the protocol."""
        reply = self._history(*args, **request)
        if isinstance(reply, dict) and (session := request.get("session") or 0) > 0:
            reply["history"] = [(session, *rest) for _, *rest in reply["history"]]
        return reply

    def _add_handover(self, request: Json, metadata: Json, reply: Json) -> Any:
        if threading.current_thread() is threading.main_thread() and (
            handover := self.agent.handovers.take()
        ):
            metadata[protocol.METADATA] = msgspec.to_builtins(handover)
        return self._finish_metadata(request, metadata, reply)
