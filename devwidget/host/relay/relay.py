"""The host kernel's message handlers, which pass requests on while there is a worker."""

import asyncio
import contextlib
import functools
import inspect
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from typing import Any, Protocol

from ...core import interrupts
from ...core.errors import DeviceError, WorkerDied
from ...core.patches import Patches
from ...core.platform import processes
from ...core.protocol import Json
from ...selection.commands import ShowDevices
from ...worker import background
from ...worker.agent import Agent
from ...worker.handover import Handover
from ...worker.ipykernel import internals
from ...worker.ipykernel.kernel_debugger import KernelDebugger
from ..processes.link import Message
from ..processes.worker import WorkerProcess
from ..session.session import Session
from ..session.states import InSnapshot
from ..storage.commands import StorageCommands
from ..storage.state import Storage
from ..templates.pool import TemplatePool
from ..view import WATCHING, View, announcement
from . import cell_text, comms
from .cell_run import CellRun, drive
from .choices import Choices
from .debugger import DebuggerSession
from .forwarding import Forwarder
from .idle import IdleWork
from .labels import Labels
from .output import CellOutput

_PASSED_ON = ("complete_request", "inspect_request", "is_complete_request", "history_request")
_ARRIVING_SECONDS = 0.005  # a busy cell may have kept the thread that reads requests from running


class Presenter(Protocol):
    """What draws the panel and the list of devices for the relay."""

    def show_panel(self, output: CellOutput) -> None: ...
    def show_devices(self, command: ShowDevices, output: CellOutput) -> None: ...


class Relay:
    def __init__(self, agent: Agent, view: View, presenter: Presenter, templates: TemplatePool) -> None:
        self.agent, self.kernel, self._presenter = agent, agent.shell.kernel, presenter
        internals.check_relay_support(self.kernel)
        self.storage = Storage(agent.shell, view, lambda: self.session.show_status())
        self.session: Session = Session(agent, view, self, self.storage, templates)
        self.storage_commands = StorageCommands(self.session, self.storage)
        self.forwarder: Forwarder | None = None
        self._comms = comms.Comms(self.kernel)
        self._idle = IdleWork(self.session, self.storage_commands, self._comms, self.kernel, self._is_busy)
        self.choices = Choices(
            self.session, self.storage_commands, self._idle, view, self.kernel, self._cell_is_running
        )
        self._labels = Labels(self.session, agent.shell)
        self._in_subshells: set[str] = set()
        self._own_debugger = KernelDebugger(self.kernel)
        self.debugger_session = DebuggerSession(self._own_debugger, lambda: self.forwarder)
        self._running = False
        self._last_request: Json | None = None

    def install(self, patches: Patches) -> None:
        kernel = self.kernel
        shell_handlers: dict[str, Callable[..., Any]] = {
            "execute_request": self._execute,
            **dict.fromkeys(_PASSED_ON, self._ask_worker),
            **dict.fromkeys(comms.KINDS, self._comm),
            "comm_info_request": self._comm_info,
        }
        control_handlers: dict[str, Callable[..., Any]] = {
            "debug_request": self._debug,
            "delete_subshell_request": self._delete_subshell,
            "shutdown_request": self._shut_down,
        }
        for table, handlers in (
            (kernel.shell_handlers, shell_handlers),
            (kernel.control_handlers, control_handlers),
        ):
            for kind in handlers.keys() & table.keys():
                patches.set(table, kind, functools.partial(handlers[kind], table[kind]))
        internals.filter_status(kernel, self._allow_status, patches)
        self.debugger_session.install(patches)
        patches.set(
            kernel, "pre_handler_hook", functools.partial(self._before_handler, kernel.pre_handler_hook)
        )
        patches.set(
            kernel, "post_handler_hook", functools.partial(self._after_handler, kernel.post_handler_hook)
        )
        internals.skip_empty_flushes(lambda: bool(self.forwarder), patches)
        patches.later(processes.wake_for_signals(kernel.io_loop))
        self.session.show_status()

    def _cell_is_running(self) -> bool:
        return self._running or self.agent.cells.current is not None

    def _is_busy(self) -> bool:
        return self._cell_is_running() or bool(self._in_subshells) or self._comms.is_answering

    def _allow_status(self, state: str, request: Json) -> bool:
        is_in_subshell = threading.current_thread() is not threading.main_thread()
        if state == "busy" and is_in_subshell and self._comms.is_notebooks_widget(request):
            self.session.at_rest.wait()  # the old process's widget would take the change with it
        return self._comms.allow_status(state, request, bool(self.forwarder))

    def _before_handler(self, original: Callable[[], None]) -> None:
        if self.forwarder:
            interrupts.give_to(self._interrupt_worker)
        else:
            original()

    def _after_handler(self, original: Callable[[], None]) -> None:
        original()
        # An interrupt that reached the event loop would end the host, and is meant for the worker anyway.
        interrupts.give_to(self._interrupt_worker)

    def _interrupt_worker(self, number: int, frame: object) -> None:
        if self.forwarder:
            self.forwarder.worker.interrupt()

    def interrupts_passed_on(self) -> contextlib.AbstractContextManager[None]:
        return interrupts.handled_by(self._interrupt_worker)

    def connect(self, worker: WorkerProcess | None, carried_comms: Mapping[str, str] | None) -> None:
        if self.forwarder:
            self.forwarder.detach()
        internals.queue_more_output(self.kernel)
        forwarder = Forwarder(self.kernel, worker, self._comms) if worker else None
        self.forwarder = forwarder
        self._comms.hand_over(carried_comms, forwarder.send if forwarder else None)
        self.debugger_session.follow(runs_in_host=self.session.runs_in_host)
        self._labels.hand_over()

    def pass_on(self, message: Message) -> None:
        if forwarder := self.forwarder:
            forwarder.pass_on(message)

    def prepare(self, message: Message) -> list[Any] | None:
        return forwarder.for_publishing(message) if (forwarder := self.forwarder) else None

    def worker_lost(self, text: str) -> None:
        if not self._running:
            CellOutput(self.kernel, self._last_request).warn("Worker lost", text)

    def show_panel(self, request: Json) -> None:
        self._presenter.show_panel(CellOutput(self.kernel, request))

    def show_devices(self, command: ShowDevices, output: CellOutput) -> None:
        self._presenter.show_devices(command, output)

    def finish_host_cell(self, request: Json, reply: Json, handover: Handover) -> None:
        """Finish a cell that began in the host and has reached a switch.

        Its unsent reply is changed in place.
        """
        run = CellRun(self, request, internals.requester(self.kernel), blocking=True)
        with interrupts.handled_by(interrupts.ignore):
            final = drive(
                run.reply(run.go_on(dict(reply), handover, request["content"]["code"])), run.output.fail
            )
        reply.update(final)
        self._last_request = request
        self.session.after_cell()
        self._idle.note_activity()
        self._idle.after_request()
        self._follow_exit(reply)

    def end_host_cell(self, request: Json, reply: Json) -> None:
        """Follow up a request that has run in the host. Its unsent reply may be changed in place."""
        if reply["status"] == "aborted":
            return
        self._checkpoint_after(request, reply)
        if not cell_text.is_hidden(request["content"]) and (news := self.storage.take_news()):
            CellOutput(self.kernel, request).warn(*news)

    def _checkpoint_after(self, request: Json, reply: Json) -> None:
        """Write a checkpoint before the cell's reply, if the notebook would not be idle in time for one."""
        is_main = threading.current_thread() is threading.main_thread()
        if cell_text.is_hidden(request["content"]) or not is_main or self._in_subshells:
            return
        checkpoints = self.storage.checkpoints
        seconds = checkpoints.turn_after_cell(lambda: reply["status"] == "ok" and self._has_queued_request())
        if seconds is None:
            return
        checkpoints.wait()
        try:
            self.storage_commands.checkpoint(seconds)
        except KeyboardInterrupt:  # which is meant for the queued cells too
            error = DeviceError("The cell has run to its end, but the checkpoint after it was interrupted.")
            reply.update(CellOutput(self.kernel, request).fail(error) if reply["status"] == "ok" else {})

    def _has_queued_request(self) -> bool:
        # ipykernel 7 may have made a task for it, which has not begun yet.
        coroutines = filter(inspect.iscoroutine, (task.get_coro() for task in asyncio.all_tasks()))
        if inspect.CORO_CREATED in map(inspect.getcoroutinestate, coroutines):
            return True
        with internals.watching_requests(self.kernel) as has_come:
            return has_come(_ARRIVING_SECONDS)

    async def _execute(self, original: Any, stream: Any, ident: Any, request: Json) -> None:
        content = request["content"]
        is_watching = content.get("silent") and content.get("code", "").startswith(WATCHING)
        if is_watching or self._own_debugger.has_sent(request):
            await original(stream, ident, request)  # it is meant for the host, wherever the cells run
            return
        if background.is_front_ends(content):
            request["metadata"][background.MARK] = True
            self._labels.note(content.get("code", ""))
        is_background = cell_text.is_background(content)
        is_work = not (
            is_background or content.get("silent") or cell_text.only_looks(content.get("code", ""))
        )
        is_cell = is_work and not cell_text.is_hidden(content)
        on_main_shell = threading.current_thread() is threading.main_thread()
        failure = self.choices.apply() if on_main_shell and not is_background else None
        if failure and not cell_text.is_hidden(content):
            error = DeviceError(f"{failure}\nThis cell has not run, nor have those queued after it.")
            self._refuse(error, stream, ident, request)
            return
        is_listed = is_cell and not cell_text.only_looks_or_stores(content.get("code", ""))
        if on_main_shell:
            self.storage.checkpoints.note_cell_start(is_work=is_listed)
        if is_work:
            self.storage.checkpoints.note_change(self.kernel.shell.execution_count if is_listed else None)
        try:
            if on_main_shell:
                await self._execute_on_main(original, stream, ident, request)
            else:
                await self._execute_in_subshell(original, stream, ident, request, is_cell=is_cell)
        finally:
            if is_cell:
                self._idle.note_activity()
            self._idle.after_request(is_background=is_background)

    def _refuse(self, error: DeviceError, stream: Any, ident: Any, request: Json) -> None:
        """Reply with an error to a cell that has not run, and so has no number."""
        reply = {**CellOutput(self.kernel, request).fail(error), "execution_count": None}
        self.kernel.session.send(stream, "execute_reply", reply, request, ident)

    async def _execute_in_subshell(
        self, original: Any, stream: Any, ident: Any, request: Json, *, is_cell: bool
    ) -> None:
        self._in_subshells.add(request["msg_id"])
        try:
            if is_cell and (self.session.is_parked or not self.session.at_rest.is_set()):
                await asyncio.wrap_future(self.choices.wake())
            if is_cell and self.session.is_parked:
                error = DeviceError(
                    "The notebook is parked, and could not wake. To see why, run a cell of its own."
                )
                self._refuse(error, stream, ident, request)
            else:
                await self._execute_once(original, stream, ident, request)
        finally:
            self._in_subshells.discard(request["msg_id"])

    async def _execute_on_main(self, original: Any, stream: Any, ident: Any, request: Json) -> None:
        self._running = True
        self.session.before_cell()
        try:
            with interrupts.raised() if self.session.runs_in_host else self.interrupts_passed_on():
                await self._execute_once(original, stream, ident, request)
        finally:
            self._running = False
            self.session.after_cell()
            self.choices.after_cell()

    async def _execute_once(self, original: Any, stream: Any, ident: Any, request: Json) -> None:
        kernel, content = self.kernel, request["content"]
        subshell = request["header"].get("subshell_id")
        if self.session.runs_in_host or "code" not in content or (subshell and not self.forwarder):
            await original(stream, ident, request)
            return
        if not background.is_front_ends(content):
            self._last_request = request
        metadata = kernel.init_metadata(request)
        run = CellRun(self, request, ident, blocking=False)
        reply = await run.reply(run.from_start())
        self._checkpoint_after(request, reply)
        kernel.session.send(
            stream, "execute_reply", reply, request, ident, metadata={**metadata, "status": reply["status"]}
        )
        if reply["status"] == "error" and content.get("stop_on_error", True) and not content.get("silent"):
            internals.abort_queued_cells(kernel, subshell)
        self._follow_exit(reply)

    def _follow_exit(self, reply: Json) -> None:
        exits = any(
            payload.get("source") == "ask_exit" and not payload.get("keepkernel")
            for payload in reply.get("payload", ())
        )
        if exits and (worker := self.session.worker):
            worker.expect_exit()
            self.kernel.shell.exit_now = True

    async def _reply_with(self, answer: Future[Message], stream: Any, ident: Any, request: Json) -> None:
        reply = await asyncio.wrap_future(answer)
        self.kernel.session.send(stream, reply.kind, reply.content, request, ident, metadata=reply.metadata)

    async def _ask_worker(self, original: Any, stream: Any, ident: Any, request: Json) -> None:
        if forwarder := self.forwarder:
            with contextlib.suppress(WorkerDied):
                await self._reply_with(forwarder.request("shell", request), stream, ident, request)
                return
        names, namespace = Patches(), self.kernel.shell.user_ns
        if request["msg_type"] == "complete_request" and isinstance(state := self.session.state, InSnapshot):
            for name in set(state.snapshot.saved.variables) - namespace.keys():
                names.set(namespace, name, object())  # the names are all that the host knows of them
            names.set(self.agent.guard, "preferences", self.session.process.preferences)  # for its groups
        try:
            await internals.finish(original(stream, ident, request))
        finally:
            names.undo()

    async def _debug(self, original: Any, stream: Any, ident: Any, request: Json) -> None:
        async def answer(forwarder: Forwarder | None) -> None:
            if forwarder:
                await self._reply_with(forwarder.request("control", request), stream, ident, request)
            else:
                await internals.finish(original(stream, ident, request))

        await self.debugger_session.handle(request["content"], answer)

    def _comm(self, original: Any, stream: Any, ident: Any, request: Json) -> None:
        forwarder, is_use = self.forwarder, self._comms.is_use_of_widget(request)
        self._comms.handle(
            request, forwarder.send if forwarder else None, lambda: original(stream, ident, request)
        )
        if is_use:
            self.storage.checkpoints.note_change()
            self._idle.note_activity()
            self._idle.after_request()
            if self.session.is_parked:
                self.choices.wake()

    def _comm_info(self, original: Any, stream: Any, ident: Any, request: Json) -> None:
        target = request["content"].get("target_name")
        reply = {"status": "ok", "comms": self._comms.info(target), **announcement(target)}
        self.kernel.session.send(stream, "comm_info_reply", reply, request, ident)

    async def _delete_subshell(self, original: Any, stream: Any, ident: Any, request: Json) -> None:
        if self.forwarder:
            self.forwarder.forget_subshell(request["content"].get("subshell_id", ""))
        await internals.finish(original(stream, ident, request))

    async def _shut_down(self, original: Any, stream: Any, ident: Any, request: Json) -> None:
        self.session.shut_down()
        await internals.finish(original(stream, ident, request))
