"""One cell's journey: the part before each switch, the switch, and the part after it."""

import asyncio
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any

from ..core import protocol
from ..core.errors import DeviceError, WorkerDied
from . import intent, summary
from .link import Json, Message
from .output import CellOutput

if TYPE_CHECKING:
    from .relay import Relay


class CellRun:
    """With `blocking`, its coroutines never yield, so that code outside the event loop can drive them."""

    def __init__(self, relay: "Relay", request: Json, ident: Any, *, blocking: bool) -> None:
        self._relay, self._request, self._ident, self._blocking = relay, request, ident, blocking
        self._controller, self._shell = relay.controller, relay.kernel.shell
        self.output = CellOutput(relay.kernel, request)
        self._number = self._shell.execution_count - 1
        self._payloads: list[Json] = []

    async def start(self) -> Json:
        """Run the whole cell from the worker. Returns the content of its reply."""
        content, shell = self._request["content"], self._shell
        code, silent = content["code"], content.get("silent", False)
        if not silent:
            self.output.publish("execute_input", {"code": code, "execution_count": shell.execution_count})
            if loss := self._take_loss():
                self.output.warn("Worker lost", loss)
        # There is no point in reviving a worker for a cell that begins by leaving it.
        leaving = None if self._controller.worker else intent.opening_switch(code)
        try:
            if self._controller.worker is None and not leaving:
                self._controller.revive(self.output)
        except DeviceError as error:
            return self._finished(self.output.fail(error))
        finally:
            if code.strip() and content.get("store_history", True) and not silent:
                shell.execution_count += 1
                shell.history_manager.input_hist_raw.append(code.rstrip("\n"))
            self._number = shell.execution_count - 1
        if leaving:
            handoff = {"words": leaving, "body": None, "resume": 1, "place": None}
            return await self.go_on({"status": "ok"}, handoff)
        return await self.go_on(*await self._part(code, None))

    async def go_on(self, reply: Json, handoff: Json | None, code: str | None = None) -> Json:
        """Carry out a handoff, and all that follows it in the cell."""
        code = self._request["content"]["code"] if code is None else code
        while handoff and reply["status"] == "ok":
            self._payloads += reply.get("payload", [])
            reply = {**reply, "payload": []}
            try:
                if handoff["body"] is not None:
                    return self._finished(await self._visit(handoff))
                self._controller.command(handoff["words"], self.output, handoff["place"])
            except DeviceError as error:
                return self._finished(self.output.fail(error))
            if handoff["resume"] is None:
                break
            reply, handoff = await self._part(code, handoff["resume"])
        return self._finished(reply)

    async def _visit(self, handoff: Json) -> Json:
        """`%%device`: there, the cell's body, and back again whatever has happened."""
        controller = self._controller
        back = controller.way_back()
        controller.command(handoff["words"], self.output, handoff["place"])
        body = "\n" + handoff["body"]  # in the place of the magic's line
        reply = await self.go_on(*await self._part(body, 0), body)
        self._payloads = []
        controller.go_back(back, self.output, handoff["place"])
        return reply

    def _finished(self, reply: Json) -> Json:
        return {
            **reply,
            "execution_count": self._number,
            "payload": [*self._payloads, *reply.get("payload", [])],
        }

    async def _part(self, code: str, resume: int | None) -> tuple[Json, Json | None]:
        content = {**self._request["content"], "code": code, "stop_on_error": False}
        if resume is not None:
            content["store_history"] = False
        forwarder = self._relay.forwarder
        if forwarder is None:
            if self._controller.target:
                return self.output.fail(WorkerDied(self._take_loss() or "The worker has ended.")), None
            return await self._part_in_host(content, resume or 0)
        extra = {"resume": resume, "number": self._number, "spare": self._controller.spares.describe()}
        metadata = {**self._request["metadata"], protocol.METADATA: extra}
        try:
            with self._relay.interrupts_passed_on():
                answer = await self._wait(
                    forwarder.request("shell", self._request, self._ident, content=content, metadata=metadata)
                )
        except WorkerDied as death:
            self._controller.worker_died(forwarder.worker, death)
            self._take_loss()
            return self.output.fail(WorkerDied(summary.death(death, self._controller.target))), None
        return answer.content, answer.metadata.get(protocol.METADATA)

    def _take_loss(self) -> str | None:
        loss, self._controller.loss = self._controller.loss, None
        return loss

    async def _part_in_host(self, content: Json, resume: int) -> tuple[Json, Json | None]:
        handoffs = self._relay.agent.handoffs
        options = {name: content[name] for name in ("user_expressions", "allow_stdin") if name in content}
        with handoffs.resuming(resume, self._number), self._relay.interrupts_raised():
            reply = await self._relay.kernel.do_execute(
                content["code"], content.get("silent", False), False, **options
            )
        return reply, handoffs.take()

    async def _wait(self, reply: Future[Message]) -> Message:
        return reply.result() if self._blocking else await asyncio.wrap_future(reply)


def drive(journey: Coroutine[Any, Any, Json], fail: Callable[[DeviceError], Json]) -> Json:
    """Run a blocking CellRun's coroutine to its end."""
    try:
        journey.send(None)
    except StopIteration as end:
        reply: Json = end.value
        return reply
    journey.close()
    return fail(
        DeviceError("A cell cannot await after leaving the host kernel and coming back. Split it in two.")
    )
