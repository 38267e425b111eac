"""A worker kernel's service to its host."""

import faulthandler
import sys
import threading
from typing import Any

from ..core import interrupts, protocol
from . import internals, replies
from .agent import Agent
from .operations import Operations


class Service:
    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self._kernel = kernel = agent.shell.kernel
        self._operations = Operations(agent)
        self._execute = kernel.shell_handlers["execute_request"]
        self._finish_metadata = kernel.finish_metadata
        agent.is_worker, agent.emit = True, self._emit
        kernel.shell_handlers[protocol.REQUEST] = kernel.control_handlers[protocol.REQUEST] = self._answer
        kernel.shell_handlers["execute_request"] = self._execute_request
        replies.guarantee(kernel)
        kernel.finish_metadata = self._add_handoff
        self._history, kernel.do_history = kernel.do_history, self._numbered_history
        internals.skip_execute_sleep(kernel)
        internals.skip_announcements(kernel)
        internals.protect_output_thread(kernel)
        internals.overlook_dead_children(kernel)
        if sys.__stderr__ and not faulthandler.is_enabled():
            faulthandler.enable(sys.__stderr__, all_threads=False)

    def _emit(self, kind: str, data: dict[str, Any]) -> None:
        content = {"kind": kind, "data": self._agent.state() if kind == "state" else data}
        if kind == "panel":
            sys.stdout.flush()
        self._kernel.session.send(
            self._kernel.iopub_socket, protocol.EVENT, content, self._kernel.get_parent("shell")
        )

    def _answer(self, stream: Any, ident: Any, request: dict[str, Any]) -> None:
        content, buffers = request["content"], []
        try:
            arguments = content["arguments"]
            if request["buffers"]:
                if protocol.checksum(request["buffers"]) != content["checksum"]:
                    raise ValueError("the data did not arrive as it was sent")
                arguments["data"] = request["buffers"][0]
            result = getattr(self._operations, content["operation"])(**arguments)
            buffers = [result.pop("data")] if "data" in result else []
            reply = {"status": "ok", "result": result, "checksum": protocol.checksum(buffers)}
        except BaseException as error:
            reply = protocol.encode_error(error)
        self._kernel.session.send(stream, protocol.REPLY, reply, request, ident, buffers)

    async def _execute_request(self, stream: Any, ident: Any, request: dict[str, Any]) -> None:
        extra = request["metadata"].pop(protocol.METADATA, {})
        self._agent.spare = extra.get("spare")
        try:
            if extra.get("resume") is None:
                await self._execute(stream, ident, request)
            else:
                with self._agent.handoffs.resuming(extra["resume"], extra["number"]):
                    await self._execute(stream, ident, request)
        except KeyboardInterrupt:
            interrupts.too_late()
            self._agent.handoffs.take()
            self._catch_up(extra.get("number", 0), request["content"]["code"])
            raise

    def _catch_up(self, number: int, code: str) -> None:
        """The host has counted this cell, even if an interrupt came before IPython did."""
        shell = self._agent.shell
        if len(shell.history_manager.input_hist_raw) == number:
            shell.history_manager.store_inputs(number, code)
        shell.execution_count = max(shell.execution_count, number + 1)

    def _numbered_history(self, *args: Any, **request: Any) -> Any:
        """IPython labels the current session 0 even when it is asked for by number, unlike the protocol."""
        reply = self._history(*args, **request)
        if isinstance(reply, dict) and (session := request.get("session") or 0) > 0:
            reply["history"] = [(session, *rest) for _, *rest in reply["history"]]
        return reply

    def _add_handoff(self, request: dict[str, Any], metadata: dict[str, Any], reply: dict[str, Any]) -> Any:
        if threading.current_thread() is threading.main_thread() and (handoff := self._agent.handoffs.take()):
            metadata[protocol.METADATA] = handoff
        return self._finish_metadata(request, metadata, reply)
