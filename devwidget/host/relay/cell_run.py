"""One cell's journey: the part before each switch, the switch, and the part after it."""

import asyncio
import contextlib
import sys
from collections.abc import Callable, Coroutine
from typing import Any, Protocol

import msgspec

from ...core import debugger, interrupts, protocol
from ...core.errors import DeviceError, Refused, WorkerDied
from ...core.protocol import Json
from ...core.status import Place
from ...selection.commands import Command, NameGroups, ShowDevices, Switch
from ...worker.agent import Agent
from ...worker.handover import CellContext, Handover, Resume
from ..session import summary
from ..session.session import Session
from ..session.states import State
from ..session.switch_plan import SwitchPlan
from ..storage.commands import StorageCommands
from ..storage.state import Storage
from . import cell_text
from .debugger import DebuggerSession
from .forwarding import Forwarder
from .output import CellOutput
from .visit_output import Leg

_WITHOUT_VARIABLES = (
    "The notebook is parked, and only a cell wakes it. This request runs without its variables.\n"
)
_NO_WORKER = "There is no worker, and only a cell starts one. This request has run without the variables."


class Surroundings(Protocol):
    """The relay, as a cell sees it."""

    agent: Agent
    kernel: Any
    session: Session
    storage: Storage
    storage_commands: StorageCommands
    debugger_session: DebuggerSession
    forwarder: Forwarder | None

    def interrupts_passed_on(self) -> contextlib.AbstractContextManager[None]: ...
    def show_devices(self, command: ShowDevices, output: CellOutput) -> None: ...


class CellRun:
    """The run of one cell.

    With `blocking`, its coroutines never yield, so that code outside the event loop can drive them.
    """

    def __init__(self, relay: Surroundings, request: Json, ident: Any, *, blocking: bool) -> None:
        self._relay, self._request, self._ident, self._blocking = relay, request, ident, blocking
        self._session, self._shell = relay.session, relay.kernel.shell
        self.output = CellOutput(relay.kernel, request)
        self._number = self._shell.execution_count - 1
        self._is_background = cell_text.is_background(request["content"])
        self._payloads: list[Json] = []
        self._origins: list[State] = []
        """Where each visit under way began, the outermost first."""

    async def reply(self, journey: Coroutine[Any, Any, Json]) -> Json:
        """Return the content of the cell's reply, whatever is raised."""
        try:
            reply = await journey
        except (Exception, KeyboardInterrupt) as error:
            reply = self.output.fail(error)
        if not cell_text.is_hidden(self._request["content"]) and (news := self._relay.storage.take_news()):
            self.output.warn(*news)
        return {
            **reply,
            "execution_count": self._number,
            "payload": [*self._payloads, *reply.get("payload", [])],
        }

    async def from_start(self) -> Json:
        """Run the whole cell from the worker."""
        content, shell, session = self._request["content"], self._shell, self._session
        code, silent = content["code"], content.get("silent", False)
        if not silent:
            self.output.publish("execute_input", {"code": code, "execution_count": shell.execution_count})
            if not self._is_background and (loss := session.take_loss()):
                self.output.warn("Worker lost", loss)
        # There is no point in reviving a worker for a cell that begins by leaving it.
        preferences, is_parked = session.process.preferences, session.is_parked
        leaving = None if session.worker else cell_text.opening_move(code, preferences, is_parked=is_parked)
        try:
            if is_parked and not leaving:
                self._wake_for(code, None)
            elif not (session.worker or leaving or self._is_background):
                session.revive(self.output)
        finally:
            if code.strip() and content.get("store_history", True) and not silent:
                shell.execution_count += 1
                shell.history_manager.input_hist_raw.append(code.rstrip("\n"))
            self._number = shell.execution_count - 1
        if leaving:
            return await self.go_on({"status": "ok"}, leaving, code)
        return await self.go_on(*await self._run_part(code, None), code)

    def _wake_for(self, code: str, resume: Resume | None) -> None:
        """Wake the notebook if the code needs it.

        Do so before the cell is counted, since a new worker takes over the count.
        """
        if not (
            cell_text.only_looks(code, resume)
            or (resume is None and cell_text.is_hidden(self._request["content"]))
        ):
            self._relay.storage_commands.wake(self.output)

    async def go_on(self, reply: Json, handover: Handover | None, code: str) -> Json:
        """Carry out a handover, and all that follows it in the cell."""
        while handover and reply["status"] == "ok":
            self._payloads += reply.get("payload", [])
            reply, resume = {**reply, "payload": []}, handover.resume
            try:
                if handover.body is not None and isinstance(handover.command, Switch):
                    reply = await self._visit(handover.command, handover.body, handover.place)
                else:
                    self._carry_out(handover.command, handover.place)
            except Refused as error:
                if not handover.is_in_try:
                    raise
                self.output.conclude("")
                resume = msgspec.structs.replace(resume, error=str(error))
            if reply["status"] != "ok" or not (handover.has_more or resume.error):
                break
            reply, handover = await self._run_part(code, resume)
        return reply

    @debugger.unseen()
    def _carry_out(self, command: Command, place: Place | None) -> None:
        if isinstance(command, ShowDevices):
            self._relay.show_devices(command, self.output)
        elif isinstance(command, NameGroups):
            self._session.name_groups(command, self.output, place)
        elif isinstance(command, Switch):
            self._session.switch(command, self.output, place)
        else:
            self._relay.storage_commands.carry_out(command, self.output, place)

    async def _visit(self, command: Switch, body: str, place: Place | None) -> Json:
        """Run a `%%device` cell: go there, run its body, and come back whatever has happened."""
        back, origin = self._session.way_back(), self._session.state
        there = Leg(self.output)
        self._session.switch(command, there, place, is_visit=True)
        line, visited = self.output.set_aside(), self._session.state
        line.write(there.summary)
        # With a debugger on, IPython keeps blank lines, and would overlook a cell magic after them.
        if not body.startswith("%%"):
            cell = self._request["content"]["code"]
            body = cell_text.in_place(body, cell)
            self._relay.debugger_session.place_body(cell, body)
        self._origins.append(origin)
        try:
            reply = await self.go_on(*await self._run_part(body, Resume()), body)
        except DeviceError as error:
            reply = self.output.fail(error)
        finally:
            self._origins.pop()
        if there.is_routine and self._session.state is visited:
            self._go_back_in_line(back, place, line, there, has_left=visited is not origin)
        else:
            self._session.go_back(back, self.output, place)
        return reply

    def _go_back_in_line(
        self, back: SwitchPlan, place: Place | None, line: CellOutput, there: Leg, *, has_left: bool
    ) -> None:
        """Go back, with one `line` for both ways unless the way back has something to report.

        An output can be replaced but not removed, so the progress must not begin a second one.
        """
        visited, home, text = self._session.state.target, Leg(line), there.summary
        try:
            self._session.go_back(back, home, place)
            if home.is_routine:
                seconds = there.seconds + home.seconds
                text = summary.visit(visited, self._session.state.target, seconds, has_left=has_left)
            else:
                self.output.conclude(home.summary)
        finally:
            line.conclude(text)

    async def _run_part(self, code: str, resume: Resume | None) -> tuple[Json, Handover | None]:
        content, session = {**self._request["content"], "code": code, "stop_on_error": False}, self._session
        if resume:
            content["store_history"] = False
        if resume and session.is_parked:
            self._wake_for(code, resume)
        if session.is_parked or (self._is_background and not (session.worker or session.runs_in_host)):
            return await self._run_part_without_worker(content, resume or Resume())
        if session.runs_in_host:
            return await self._run_part_in_host(content, resume or Resume())
        forwarder, target = self._relay.forwarder, session.state.target
        if forwarder is None or target is None:
            raise WorkerDied(session.take_loss() or "The worker has ended.")
        context = CellContext(self._number, session.own_status(), resume)
        metadata = {**self._request["metadata"], protocol.METADATA: msgspec.to_builtins(context)}
        try:
            with self._relay.interrupts_passed_on():
                asked = forwarder.request(
                    "shell", self._request, self._ident, content=content, metadata=metadata
                )
                answer = asked.result() if self._blocking else await asyncio.wrap_future(asked)
        except WorkerDied as death:
            session.died(forwarder.worker, death)
            if not self._is_background:  # whose error nobody sees
                session.take_loss()
            goes_on = self._origins[0].target if self._origins else target
            raise WorkerDied(summary.death(death, goes_on, session.advice)) from None
        handover = answer.metadata.get(protocol.METADATA)
        return answer.content, msgspec.convert(handover, Handover) if handover else None

    async def _run_part_without_worker(self, content: Json, resume: Resume) -> tuple[Json, Handover | None]:
        """Run the code in the host, and forget the variables that it makes."""
        notebook = self._relay.agent.notebook
        before, self._relay.agent.from_host = set(notebook.variables()), self._session.own_status()
        needs_variables = not (content.get("silent") or cell_text.only_looks(content["code"], resume))
        if needs_variables and not self._is_background:
            self.output.publish("stream", {"name": "stderr", "text": _WITHOUT_VARIABLES})
        try:
            return await self._run_part_in_host(content, resume)
        finally:
            for name in notebook.variables().keys() - before:
                del self._shell.user_ns[name]
            if needs_variables and self._is_background:  # a front end takes the first output for the answer
                self.output.display({"text/plain": _NO_WORKER})

    async def _run_part_in_host(self, content: Json, resume: Resume) -> tuple[Json, Handover | None]:
        handovers = self._relay.agent.handovers
        options = {name: content[name] for name in ("user_expressions", "allow_stdin") if name in content}
        with handovers.resuming(resume, self._number), interrupts.raised():
            reply = await self._relay.kernel.do_execute(
                content["code"], content.get("silent", False), False, **options
            )
        for stream in (sys.stdout, sys.stderr):  # or what the next switch says would overtake it
            stream.flush()
        return reply, handovers.take()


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
