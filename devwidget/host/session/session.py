"""The one owner of where the notebook is."""

import contextlib
import os
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Protocol

import msgspec

from ...core import environment, interrupts, protocol
from ...core.errors import DeviceError, Refused, WorkerDied
from ...core.notices import Notice
from ...core.protocol import Json
from ...core.status import Place
from ...selection.commands import Apply, NameGroups, Off, Restart, Select, Switch
from ...selection.request import Request
from ...worker.agent import Agent
from ...worker.events import Event, NoticeRaised, PanelRequested, ProcessState, StateChanged
from ...worker.history import ShellHistory
from ...worker.requests.devices import SetGroups
from ...worker.requests.incoming import TakeBack
from ...worker.requests.looking import GetState, ListVariables
from ..processes.executor import Executor, HostExecutor, Progress
from ..processes.link import Message
from ..processes.spare import SparePool
from ..processes.worker import WorkerEvents, WorkerProcess
from ..view import View
from . import requests, summary
from .destinations import BackToHost, Context, Destination, NewWorker
from .move import Failed, Origin
from .plan import SwitchPlan
from .progress import Output, SwitchProgress
from .states import InHost, Lost, Parked, Running, State

_ANSWER_SECONDS = 60


class FrontEnd(Protocol):
    """The relay, as the session sees it. Any thread may call."""

    def connect(self, worker: WorkerProcess | None, kept: Mapping[str, str]) -> None:
        """Cells run in this worker from now on, or in none. The `kept` comms have come along."""

    def pass_on(self, message: Message) -> None: ...
    def prepare(self, message: Message) -> list[Any] | None: ...
    def show_panel(self, request: Json) -> None: ...
    def worker_lost(self, text: str) -> None: ...


class Session(WorkerEvents):
    def __init__(self, agent: Agent, view: View, front_end: FrontEnd) -> None:
        self._shell, self._view, self._front_end = agent.shell, view, front_end
        self._host = HostExecutor(agent)
        self.spares = SparePool(self)
        self.state: State = InHost()
        self.process = agent.state()
        """Of the process that last ran the cells."""
        self._refused_env: environment.Changes = {}
        self.at_rest = threading.Event()
        """Set while no move is under way."""
        self.at_rest.set()
        self._lock = threading.RLock()

    @property
    def worker(self) -> WorkerProcess | None:
        state = self.state
        return state.worker if isinstance(state, Running) else None

    @property
    def executor(self) -> Executor:
        return self.worker or self._host

    @property
    def runs_in_host(self) -> bool:
        return isinstance(self.state, InHost | Parked)

    # Commands. They block, and raise DeviceError if they fail.

    def switch(
        self, command: Switch, output: Output, place: Place | None = None, magic: str = "%device"
    ) -> None:
        self._refresh()
        if isinstance(command, Apply) and not self.process.status.pending:
            output.conclude("Nothing to apply: no setting came too late.")
            return
        request = requests.request_of(command, self.state.target, self.process)
        request = requests.with_secrets(request, self._refused_env, self.process.preferences.lasting_env())
        self._go(SwitchPlan(command, request, magic), output, place)

    def name_groups(self, command: NameGroups, output: Output, place: Place | None) -> None:
        self.switch(command.switch, output, place)
        self.executor.ask(SetGroups(command.groups, command.default))
        self._refresh()

    def revive(self, output: Output) -> None:
        """Start a worker in the place of one that died. If that fails, cells run in the host."""
        request = replace(requests.repeat(self.state.target, self.process), fresh=True)
        self._go(SwitchPlan(Restart(Request()), request), output, None)

    def way_back(self) -> SwitchPlan:
        """To where the cells run now, for the end of a visit. Nothing that the visit leaves can stop it."""
        if isinstance(self.state, InHost):
            return SwitchPlan(Off(Request()), Request(), leaves_failures=True)
        request = requests.repeat(self.state.target, self.process)
        return SwitchPlan(Select(request), request, leaves_failures=True)

    def go_back(self, plan: SwitchPlan, output: Output, place: Place | None) -> None:
        self._refresh()
        self._go(plan, output, place)

    def _go(self, plan: SwitchPlan, output: Output, place: Place | None) -> None:
        if plan.is_to_host and isinstance(self.state, InHost):
            output.conclude("There is no worker: cells already run in the host kernel.")
            return
        if environment.working_folder() is None:  # jupyter_client cannot launch from a deleted one
            os.chdir("/")
        progress = SwitchProgress(
            "off" if plan.is_to_host else plan.request.spec, plan.destination, output, self._view
        )
        with self._moving():
            started, origin = time.monotonic(), Origin(self.state, self._host, self.process)
            destination = self._destination(plan, progress, place)
            outcome = plan.carry_out(origin, destination)
            if isinstance(outcome, str):
                output.conclude(outcome)
            elif isinstance(outcome, Failed):
                raise self._after_failure(plan, outcome, origin.state, progress)
            else:
                self._refused_env = {}
                self._enter(outcome.state, progress.notices, outcome.comms)
                text = summary.success(
                    outcome, time.monotonic() - started, bridging=self.process.status.bridging
                )
                output.conclude(text)
                self._view.update(summary=text, error=None)

    @contextlib.contextmanager
    def _moving(self) -> Iterator[None]:
        """Meanwhile a worker's death is the move's business."""
        with self._lock:
            self.at_rest.clear()
        try:
            with interrupts.handled_by(interrupts.ignore):
                yield
        finally:
            with self._lock:
                self.at_rest.set()
            self._view.update(switching=None)
            if (worker := self.worker) and worker.death:
                self.died(worker, worker.death)

    def _destination(self, plan: SwitchPlan, progress: Progress, place: Place | None) -> Destination:
        process, carries = self.process, not (plan.request.fresh or isinstance(self.state, Lost))
        context = Context(
            process.preferences,
            process.folder,
            progress,
            events=self,
            history=ShellHistory.of(self._shell),
            place=place,
            too_late=process.status.pending,
            take_spare=lambda env: self.spares.take(env, process if carries else None),
        )
        return (
            BackToHost(plan.request, context, self._host)
            if plan.is_to_host
            else NewWorker(plan.request, context)
        )

    def _after_failure(
        self, plan: SwitchPlan, failed: Failed, before: State, progress: SwitchProgress
    ) -> DeviceError:
        self._refused_env, state = {**self._refused_env, **plan.request.env}, failed.state
        if isinstance(before, Lost):  # trying again at each cell would be a loop
            state = InHost()
        if state is not before:
            if isinstance(state, InHost | Parked):
                path = state.snapshot.saved.setup.path if isinstance(state, Parked) else None
                self._host.ask(TakeBack(self.process.preferences, self.process.folder, path))
            self._enter(state, progress.notices, failed.way_back.comms if failed.way_back else {})
        is_interrupt, count = isinstance(failed.error, KeyboardInterrupt), 0
        if state is before and not is_interrupt:
            with contextlib.suppress(DeviceError):
                count = len(self.executor.ask(ListVariables(), _ANSWER_SECONDS))
        afterwards = summary.whereabouts(failed, before, count) + failed.advice
        text = summary.failure(plan.destination, failed.error, afterwards, plan.retry_line)
        self._view.update(error=text)
        can_go_on = isinstance(state, InHost | Running) and not (is_interrupt or isinstance(before, Lost))
        return Refused(text) if can_go_on else DeviceError(text)

    def _enter(self, state: State, notices: Sequence[Notice] = (), comms: Mapping[str, str] = {}) -> None:
        self.state, worker = state, state.worker if isinstance(state, Running) else None
        if isinstance(state, Running) and state.target.kernel:
            self.spares.close("it is for workers in the host's own environment")
        elif isinstance(state, InHost | Parked):
            self.spares.close()
        self._front_end.connect(worker, comms)
        if isinstance(state, Lost):
            self._note(self.process.without_process())
        else:
            self._refresh()
        if worker:
            self._view.update(notices=[])
            for notice in notices:
                self._view.add_notice(notice)

    # News of the process that runs the cells.

    def _refresh(self) -> None:
        if not isinstance(self.state, Lost):
            with contextlib.suppress(WorkerDied):
                self._note(self.executor.ask(GetState(), _ANSWER_SECONDS))

    def _note(self, process: ProcessState) -> None:
        state = self.state
        if isinstance(state, Running) and state.target.kernel:
            merged = self.process.preferences.merged_with_foreign(process.preferences)
            process = msgspec.structs.replace(process, preferences=merged)
        self.process = process
        self.show_status()

    def show_status(self) -> None:
        target = None if self.runs_in_host else self.state.target
        # The worker hears of the spare only with each cell, so a live view of it would be out of date.
        status = replace(self.process.status, spare=None).to_dict()
        self._view.update(status=status, spec=target.label if target and target.is_selected else None)

    def hear(self, event: Event, request: Json) -> None:
        match event:
            case StateChanged(process):
                self._note(process)
            case NoticeRaised(notice):
                self._view.add_notice(notice)
            case PanelRequested():
                self._front_end.show_panel(request)

    def published(self, worker: WorkerProcess, message: Message) -> None:
        if worker is self.worker and message.kind == protocol.EVENT:
            self.hear(protocol.decode(Event, message.content), {"header": message.parent})
        elif worker is self.worker:
            self._front_end.pass_on(message)

    def prepare(self, worker: WorkerProcess, message: Message) -> list[Any] | None:
        return self._front_end.prepare(message) if worker is self.worker else None

    def died(self, worker: WorkerProcess, death: WorkerDied) -> None:
        with self._lock:
            state = self.state
            if isinstance(state, Running) and state.worker is worker and self.at_rest.is_set():
                text = summary.death(death, state.target)
                self._enter(Lost(state.target, text))
                self._view.update(error=text)
                self._front_end.worker_lost(text)

    def take_loss(self) -> str | None:
        """Why the variables are gone, once."""
        with self._lock:
            if not isinstance(state := self.state, Lost):
                return None
            self.state = Lost(state.target)
            return state.why

    def after_cell(self) -> None:
        state = self.state
        if isinstance(state, Running) and not state.target.kernel:
            preferences = self.process.preferences
            self.spares.idle(preferences.seeded(preferences.worker_env(state.target.env)), self.process)

    def shut_down(self) -> None:
        self.spares.close()
        if worker := self.worker:
            worker.stop()
