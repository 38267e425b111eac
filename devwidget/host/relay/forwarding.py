"""Passing messages between the front end and one worker, as if they were one kernel's."""

import json
from concurrent.futures import Future
from typing import Any

from jupyter_client.session import DELIM

from ...core.protocol import Json
from ..processes.link import Message
from ..processes.worker import WorkerProcess
from ..session.stdin import discard_late
from .comms import KINDS, Comms

_NOT_PASSED_ON = ("iopub_welcome", "shutdown_reply", "execute_input")


class Forwarder:
    def __init__(self, kernel: Any, worker: WorkerProcess, comms: Comms) -> None:
        self._kernel, self.worker, self._comms = kernel, worker, comms
        self.is_debugged = False
        """Whether the front end's debugger has arrived in the worker."""
        self._subshells: dict[str, str] = {}
        self._asking: dict[str, Any] = {}

    def detach(self) -> None:
        """Stop passing on the worker's requests for input."""
        self._asking.clear()

    def request(self, channel: str, request: Json, ident: Any = None, **changes: Json) -> Future[Message]:
        """Pass a request on.

        `changes` replace parts of the message. With `ident`, the request may ask that client for input.
        """
        message = self._translated({**request, **changes})
        # Before it is sent, or a quick worker's question would find nobody to ask.
        self._asking[request["msg_id"]] = ident
        reply = self.worker.link.request(channel, message, needs_idle=channel == "shell")
        reply.add_done_callback(lambda _: self._stop_asking(request["msg_id"]))
        return reply

    def send(self, request: Json) -> None:
        self.worker.link.send("shell", self._translated(request), request["buffers"])

    def _translated(self, request: Json) -> Json:
        header, link = dict(request["header"]), self.worker.link
        if subshell := header.get("subshell_id"):
            if subshell not in self._subshells:
                created = link.request("control", link.session.msg("create_subshell_request", {})).result(10)
                self._subshells[subshell] = created.content["subshell_id"]
            header["subshell_id"] = self._subshells[subshell]
        return {**request, "header": header}

    def forget_subshell(self, subshell: str) -> None:
        if twin := self._subshells.pop(subshell, None):
            link = self.worker.link
            link.send("control", link.session.msg("delete_subshell_request", {"subshell_id": twin}))

    def pass_on(self, message: Message) -> None:
        kind = message.kind
        if kind == "input_request":
            self._ask_for_input(message)
        elif kind not in _NOT_PASSED_ON:
            if kind == "debug_event" and not (self.is_debugged and self.worker.alive):
                return  # the front end must not see one debugger end and another begin
            if kind == "status" and message.parent.get("msg_type") not in KINDS:
                return  # the host publishes its own around every other request
            if content := self._comms.observe(message):
                message.frames[3], message.prepared = self._kernel.session.pack(content), None
            frames = (message.prepared and message.prepared.result()) or self.for_publishing(message)
            self._kernel.iopub_socket.send_multipart(frames, copy=False)

    def for_publishing(self, message: Message) -> list[Any]:
        return self._as_hosts(message, message.topics)

    def _as_hosts(self, message: Message, prefix: list[bytes]) -> list[Any]:
        """Sign a message as the host's, leaving its content undecoded.

        JupyterLab drops messages from any session but the kernel's.
        """
        session, parts = self._kernel.session, list(message.frames)
        parts[0] = json.dumps({**message.header, "session": session.session}).encode()
        if twin := message.parent.get("subshell_id"):
            in_host = next((name for name, in_worker in self._subshells.items() if in_worker == twin), None)
            parts[1] = json.dumps({**message.parent, "subshell_id": in_host}).encode()
        return [*prefix, DELIM, session.sign(parts[:4]), *parts]

    def _ask_for_input(self, question: Message) -> None:
        """Pass on an input request, on the link's thread, which also reads the answer."""
        if (ident := self._asking.get(question.parent.get("msg_id", ""))) is not None:
            discard_late(self._kernel.stdin_socket)  # answers to questions that were interrupted
            self._kernel.stdin_socket.send_multipart(self._as_hosts(question, list(ident)))

    def _stop_asking(self, request_id: str) -> None:
        self._asking.pop(request_id, None)
