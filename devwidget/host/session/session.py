"""The one owner of where the notebook is."""

import contextlib
import os
import symtable
import threading
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Protocol

import msgspec

from ...core import debugger, environment, interrupts, protocol
from ...core.errors import DeviceError, Refused, ShortOfMemory, WorkerDied
from ...core.notices import Notice
from ...core.protocol import Json
from ...core.status import Place
from ...selection.commands import Apply, NameGroups, Off, Restart, Select, Switch
from ...selection.remembered import to_remember
from ...selection.request import OWN_ENVIRONMENT, Request
from ...worker.agent import Agent
from ...worker.events import (
    Event,
    NamesChanged,
    Needs,
    NoticeRaised,
    PanelRequested,
    ProcessState,
    StateChanged,
)
from ...worker.history import ShellHistory
from ...worker.requests.devices import SetGroups
from ...worker.requests.incoming import OpenWidgets, TakeBack
from ...worker.requests.libraries import ListNeeds
from ...worker.requests.queries import GetState, ListVariables
from ...worker.template.messages import Imports
from ..processes.executor import Executor, HostExecutor
from ..processes.link import Message
from ..processes.progress import Progress
from ..processes.worker import WorkerEvents, WorkerProcess
from ..templates.pool import TemplatePool
from ..view import View
from . import exclusive_devices, requests, summary
from .destinations import Context
from .move import Failed, Origin
from .plan import Outcome, Plan, Retry, Stayed
from .progress import Output, SwitchProgress
from .states import InHost, Lost, Parked, Running, State, Stranded
from .stdin import Answers, may_be_question
from .switch_plan import SwitchPlan, WayBack

_ANSWER_SECONDS = 60


class FrontEnd(Protocol):
    """The relay, as the session sees it. Any thread may call."""

    def connect(self, worker: WorkerProcess | None, carried_comms: Mapping[str, str] | None) -> None:
        """Send cells to this worker from now on, or to none.

        `carried_comms` gives the target of each comm that has come along. With None, the notebook is parked,
        and its widgets wait.
        """

    def pass_on(self, message: Message) -> None: ...
    def prepare(self, message: Message) -> list[Any] | None: ...
    def show_panel(self, request: Json) -> None: ...
    def worker_lost(self, text: str) -> None: ...


class StorageHooks(Protocol):
    """The checkpoints and parking, as the session sees them."""

    def status(self, state: State, process: ProcessState) -> Json: ...

    def before_move(self) -> None:
        """Return once no checkpoint needs the process that runs the cells."""

    def after_state_change(self) -> None: ...
    def after_failed_runtime(self) -> None: ...

    def after_loss(self) -> str:
        """Offer the last checkpoint of the lost variables. Return the advice for the user."""

    def explain_lost(self, names: Collection[str], cause: str) -> dict[str, str]:
        """Return what the NameError of each lost variable is to add."""


class Session(WorkerEvents):
    def __init__(
        self, agent: Agent, view: View, front_end: FrontEnd, storage: StorageHooks, templates: TemplatePool
    ) -> None:
        self._shell, self._view, self._front_end = agent.shell, view, front_end
        self._agent, self._host = agent, HostExecutor(agent)
        self._storage = storage
        self._names: list[str] = []
        """The names of the worker's variables."""
        self._answers = Answers(agent.shell.kernel)
        self.templates = templates
        self.state: State = InHost()
        self.process = agent.state()
        """The state of the process that last ran the cells."""
        self.advice = ""
        """What can be done about the last crash."""
        self.retry: Retry | None = None
        """The way on after the last refusal."""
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
        return isinstance(self.state, InHost | Stranded)

    @property
    def is_parked(self) -> bool:
        return isinstance(self.state, Parked)

    @property
    def origin(self) -> Origin:
        return Origin(self.state, self._host, self.process, held_by_host=self._agent.guard.timeline.holders())

    @property
    def has_failed_runtime(self) -> bool:
        return any(framework.state == "failed" for framework in self.process.status.frameworks.values())

    def names(self) -> set[str]:
        """Return the names of the public variables, without waiting for a worker."""
        names = self._names if self.worker else self._host.ask(ListVariables())
        return {name for name in names if not name.startswith("_")}

    # Commands. They block, and raise DeviceError if they fail.

    def switch(
        self, command: Switch, output: Output, place: Place | None = None, *, is_visit: bool = False
    ) -> None:
        self.refresh()
        if isinstance(command, Apply) and not self.process.status.pending:
            output.conclude(summary.nothing_to_apply(self.process.unseen))
            return
        request = requests.request_of(command, self.state.target, self.process)
        request = requests.with_secrets(request, self._refused_env, self.process.preferences.lasting_env())
        self.go(SwitchPlan(command, request, is_visit), output, place)

    def name_groups(self, command: NameGroups, output: Output, place: Place | None) -> None:
        self.switch(command.switch, output, place)
        self.executor.ask(SetGroups(command.groups, command.default))
        self.refresh()

    def revive(self, output: Output) -> None:
        """Start a worker in the place of one that died. If that fails, cells run in the host."""
        request = replace(requests.repeat(self.state.target, self.process), fresh=True)
        self.go(SwitchPlan(Restart(Request()), request), output, None)

    def way_back(self) -> SwitchPlan:
        """Return the plan that leads back to where the cells run now, for the end of a visit."""
        if isinstance(self.state, InHost):
            return WayBack(Off(Request()), Request(is_return=True))
        request = requests.repeat(self.state.target, self.process)
        return WayBack(Select(request), replace(request, is_return=True))

    def go_back(self, plan: SwitchPlan, output: Output, place: Place | None) -> None:
        self.refresh()
        if self.state.target and self.state.target.kernel and not (plan.request.kernel or plan.is_to_host):
            # In a line that is suggested, no kernel would mean that of the visit.
            plan = replace(plan, command=Select(replace(plan.command.request, kernel=OWN_ENVIRONMENT)))
        self.go(plan, output, place)

    def go(self, plan: Plan, output: Output, place: Place | None) -> None:
        """Carry out a plan, enter the state that it reaches, and show the outcome."""
        if plan.is_to_host and isinstance(self.state, InHost):
            output.conclude(summary.ALREADY_IN_HOST)
            return
        if environment.working_folder() is None:  # jupyter_client cannot launch from a deleted one
            os.chdir("/")
        spec = "off" if plan.is_to_host else plan.request.spec or plan.command.word
        progress = SwitchProgress(
            spec, plan.activity, plan.goal, output, View() if plan.is_unasked else self._view
        )
        self._storage.before_move()
        with self._moving():
            started, origin = time.monotonic(), self.origin
            with progress.with_bar():
                outcome = self._carry_out(plan, origin, self._context(progress, place))
            if isinstance(outcome, Stayed):
                self._stay(outcome, output)
            elif isinstance(outcome, Failed):
                raise self._after_failure(plan, outcome, origin.state, progress)
            else:
                if outcome.state is not origin.state:
                    self._refused_env = {}
                    self._enter(outcome.state, progress.notices, outcome.comms)
                    outcome.remarks.extend(summary.late_for_host(self.state, self.process.status.pending))
                seconds, bridging = time.monotonic() - started, self.process.status.bridging
                text = plan.conclusion(origin, outcome, seconds, bridging=bridging)
                output.conclude(text)
                # What was asked for with a click has no cell to say them in.
                news = None if output.has_cell or plan.is_unasked else summary.caveats(outcome)
                earlier = None if plan.replaces_caveats else self._view.data["caveats"]
                self._view.update(summary=text, error=None, caveats=news or earlier)

    def _stay(self, stayed: Stayed, output: Output) -> None:
        output.conclude(stayed.text)
        if stayed.notice:
            self._view.add_notice(stayed.notice)
        elif not output.has_cell:
            self._view.update(summary=stayed.text)

    def _carry_out(self, plan: Plan, origin: Origin, context: Context) -> Outcome:
        outcome = plan.carry_out(origin, plan.destination(origin, context))
        unchanged = outcome if isinstance(outcome, Failed) and outcome.state is origin.state else None
        if unchanged and isinstance(unchanged.error, ShortOfMemory) and self.templates.give_way():
            return plan.carry_out(origin, plan.destination(origin, context))
        return outcome

    @contextlib.contextmanager
    def _moving(self) -> Iterator[None]:
        """Mark a move as under way. Meanwhile a worker's death is the move's business."""
        with self._lock:
            self.at_rest.clear()
        try:
            with interrupts.handled_by(interrupts.ignore), debugger.unseen(), self.templates.during_move():
                self._answers.direct_to(None)  # a setup cell may ask, in the host or in the next worker
                try:
                    yield
                finally:
                    self._answers.direct_to(self.worker)
        finally:
            with self._lock:
                self.at_rest.set()
            self._view.update(switching=None)
            if (worker := self.worker) and worker.death:
                self.died(worker, worker.death)

    def _context(self, progress: Progress, place: Place | None) -> Context:
        process = self.process
        return Context(
            process.preferences,
            process.folder,
            progress,
            events=self,
            history=ShellHistory.of(self._shell),
            place=place,
            too_late=process.status.pending,
            templates=self.templates,
            gone=self.state.gone if isinstance(self.state, Lost) else {},
        )

    def _after_failure(
        self, plan: Plan, failed: Failed, before: State, progress: SwitchProgress
    ) -> DeviceError:
        """Enter the state that a failed move has left, and return the error for the user."""
        self._refused_env = {**self._refused_env, **plan.request.env}
        state, advice = failed.state, failed.advice
        if isinstance(before, Lost):
            state = InHost() if plan.gives_up_on_loss else before
        elif isinstance(state, Lost):
            advice += "\n" + self._storage.after_loss()
            state = replace(state, gone=self._storage.explain_lost(self._names, "the worker died"))
        if state is not before:
            if isinstance(state, InHost | Stranded):
                path = state.snapshot.saved.setup.path if isinstance(state, Stranded) else None
                self._host.ask(TakeBack(self.process.preferences, self.process.folder, path))
            self._enter(state, progress.notices, failed.way_back.comms if failed.way_back else {})
        is_interrupt, count = isinstance(failed.error, KeyboardInterrupt), 0
        if state is before and not is_interrupt:
            with contextlib.suppress(DeviceError):
                count = len(self.executor.ask(ListVariables(), _ANSWER_SECONDS))
        text = plan.failure(
            failed.error, summary.whereabouts(replace(failed, state=state), before, count) + advice
        )
        if not plan.is_unasked or state is not before:
            self.retry = plan.retry(failed.error, self._shell.execution_count)
            self._view.update(error=text, retry=self.retry and self.retry.label)
        can_go_on = isinstance(state, InHost | Running) and not (is_interrupt or isinstance(before, Lost))
        return Refused(text) if can_go_on else DeviceError(text)

    def _enter(self, state: State, notices: Sequence[Notice] = (), comms: Mapping[str, str] = {}) -> None:
        left, reached = self.state.target, state.target
        if left and left.is_selected and not (reached and reached.same_place(left)):
            self.templates.note(elsewhere=left)
        self.templates.note(target=reached)
        self.templates.expect()
        self.state = state
        worker = state.worker if isinstance(state, Running) else None
        self._agent.parked_status = None
        self._storage.after_state_change()
        self._view.update(summary=None, memory=None)  # they were of the last process
        self._answers.direct_to(worker)
        self._front_end.connect(worker, None if self.is_parked else comms)
        if isinstance(state, Lost) or self.is_parked:
            self._note(self.process.without_process())
        else:
            self.refresh()
        self._note_needs_after_move()
        if worker:
            with contextlib.suppress(WorkerDied):
                self._names = worker.ask(ListVariables())
                worker.submit(OpenWidgets(), listener=self._front_end.pass_on)
            self._view.update(notices=[])
            for notice in notices:
                self._view.add_notice(notice)

    # News of the process that runs the cells.

    def refresh(self) -> None:
        if self.worker or self.runs_in_host:
            with contextlib.suppress(WorkerDied):
                self._note(self.executor.ask(GetState(), _ANSWER_SECONDS))

    def _note(self, process: ProcessState) -> None:
        state = self.state
        if isinstance(state, Running) and state.target.kernel:
            merged = self.process.preferences.merged_with_foreign(process.preferences)
            process = msgspec.structs.replace(process, preferences=merged)
        had_failed, self.process = self.has_failed_runtime, process
        is_on_card = not state.target.on_cpu if state.target else process.status.frozen
        self.templates.note(is_on_card=is_on_card)
        self.templates.amend_needs(preferences=process.preferences, folder=process.folder)
        if self.has_failed_runtime and not had_failed:
            self._storage.after_failed_runtime()
        self.show_status()

    def own_status(self) -> Json:
        """Return the parts of the status that the process which runs the cells cannot know."""
        spare = self.templates.describe() if self.templates.is_expecting else None
        if spare and (worker := self.worker):
            spare["worker_from"] = worker.template_pid
        if self.runs_in_host and environment.spares_are_off(os.environ):
            spare = None
        held = (
            None
            if self.runs_in_host
            else exclusive_devices.held_by_host(self._agent.guard.timeline.holders())
        )
        of_storage = self._storage.status(self.state, self.process)
        return {"spare": spare, "parked": self.is_parked, "held_by_host": held, **of_storage}

    def show_status(self) -> None:
        target = None if self.runs_in_host else self.state.target
        # The worker hears of the template only with each cell, so a live view of it would be out of date.
        from_host: Json = {**self.own_status(), "spare": None}
        self._agent.from_host = from_host
        self._agent.parked_status = self.process.status if self.is_parked else None
        status = replace(self.process.status, **from_host).to_dict()
        spec = target.label if target and target.is_selected else None
        settings = to_remember({**self.process.preferences.lasting_env(), **self.process.in_force})
        remember = {"flags": target.flags, "settings": settings} if target else None
        self._view.update(status=status, spec=spec, remember=remember)

    def hear(self, event: Event, request: Json) -> None:
        match event:
            case StateChanged(process):
                self._note(process)
            case Needs():
                self.templates.note_needs(event)
            case NamesChanged(names):
                self._names = names
            case NoticeRaised(notice):
                self._view.add_notice(notice)
            case PanelRequested():
                self._front_end.show_panel(request)

    def published(self, worker: WorkerProcess, message: Message) -> None:
        if worker is self.worker and message.kind == protocol.EVENT:
            self.hear(protocol.decode(Event, message.content), {"header": message.parent})
        elif worker is self.worker:
            self._front_end.pass_on(message)
        elif not self.at_rest.is_set() and may_be_question(message):
            self._answers.ask_for(worker, message)

    def prepare(self, worker: WorkerProcess, message: Message) -> list[Any] | None:
        return self._front_end.prepare(message) if worker is self.worker else None

    def died(self, worker: WorkerProcess, death: WorkerDied) -> None:
        with self._lock:
            state = self.state
            if isinstance(state, Running) and state.worker is worker and self.at_rest.is_set():
                self.advice = self._storage.after_loss()
                text = summary.death(death, state.target, self.advice)
                cause = f"{death.what}, in or after cell {self._shell.execution_count - 1}"
                gone = self._storage.explain_lost([*self._names, *_assigned_by_last_cell(self._shell)], cause)
                self._enter(Lost(state.target, text, gone))
                self._view.update(error=text)
                self._front_end.worker_lost(text)

    def take_loss(self) -> str | None:
        """Return why the variables are gone, only once."""
        with self._lock:
            if not isinstance(state := self.state, Lost):
                return None
            self.state = replace(state, why=None)
            return state.why

    def before_cell(self) -> None:
        self.templates.set_busy(True)
        if self.runs_in_host and self.templates.is_expecting:  # as a worker hears of it with each cell
            self._agent.from_host = self.own_status()

    def after_cell(self) -> None:
        self.templates.set_busy(False)

    def _note_needs_after_move(self) -> None:
        state, process = self.state, self.process
        if isinstance(state, Parked):
            imports = Imports.of(state.snapshot.saved.setup, state.snapshot.saved.libraries)
            self.templates.note_needs(Needs(imports, process.preferences, process.folder, {}))
        elif not isinstance(state, Lost):
            with contextlib.suppress(WorkerDied):
                self.templates.note_needs(self.executor.ask(ListNeeds(searches=False)))

    def review_templates(self) -> None:
        """Tell the pool that the notebook is idle, once it has heard all that the next process will need."""

        def note(needs: Needs) -> None:
            self.templates.note_needs(needs)
            self.templates.review()

        is_off = environment.spares_are_off(self.process.preferences.worker_env())
        if isinstance(self.state, Lost | Parked) or is_off:
            self.templates.review()
        else:
            self.executor.ask_in_turn(ListNeeds(searches=True), note)

    def shut_down(self) -> None:
        self.templates.stop()
        if worker := self.worker:
            worker.stop()


def _assigned_by_last_cell(shell: Any) -> list[str]:
    """Return the names that the last cell assigns. A worker tells its names only once a cell has ended."""
    try:
        table = symtable.symtable(shell.transform_cell(shell.history_manager.input_hist_raw[-1]), "", "exec")
    except (SyntaxError, ValueError):
        return []
    return [
        symbol.get_name() for symbol in table.get_symbols() if symbol.is_assigned() or symbol.is_imported()
    ]
