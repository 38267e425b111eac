"""Where a move can take the notebook: a new worker, or the host. storage/destinations.py has the others."""

import abc
import contextlib
import functools
import importlib.metadata
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace

import msgspec

from ...carry.report import Report
from ...carry.setup import Setup
from ...carry.snapshot.spool import Spool
from ...core import environment
from ...core.modules import current_shell
from ...core.status import Place
from ...core.target import Target
from ...selection.preferences import Preferences
from ...selection.request import Request
from ...selection.resolve import resolve
from ...selection.verify import Verification, require_use
from ...worker import host_classes
from ...worker.history import ShellHistory
from ...worker.requests.devices import Resolve, Verify
from ...worker.requests.incoming import Adopt, Check, Prepare, TakeBack
from ...worker.requests.outgoing import Choice, Save
from ...worker.template.messages import Imports, Start
from ..processes import forking, launch
from ..processes.executor import Executor
from ..processes.forking import Spawn
from ..processes.link import Message
from ..processes.progress import Progress
from ..processes.starting import start_here, start_in_kernel
from ..processes.worker import WorkerEvents, WorkerProcess
from ..templates.source import TemplateSource
from .states import AnySnapshot, InHost, OfferedSnapshot, Running, State, StoredSnapshot
from .stdin import may_be_question
from .streaming import Stream

_LAUNCH_ADVICE = "To wait longer, run: %env DEVWIDGET_LAUNCH_TIMEOUT=SECONDS"


@dataclass(frozen=True)
class Context:
    """What a destination takes from the notebook besides a snapshot."""

    preferences: Preferences
    folder: str | None
    progress: Progress
    events: WorkerEvents = field(default_factory=WorkerEvents)
    history: ShellHistory | None = None
    place: Place | None = None
    """The line of the switch."""
    too_late: Collection[str] = ()
    """The settings that came too late for the old process."""
    templates: TemplateSource = field(default_factory=TemplateSource)
    gone: Mapping[str, str] = field(default_factory=dict)
    """Why each lost variable is gone."""
    is_choice: bool = True
    """False if the notebook only goes on where it was."""


class Destination(abc.ABC):
    """The receiving end of a move, whose methods are its steps in order."""

    def __init__(self, request: Request, context: Context) -> None:
        self.request, self.context = request, context
        self.preferences = context.preferences.with_writes(request.env)
        if environment.HASH_SETTING in request.env:
            self.preferences = replace(self.preferences, hash_seed=request.env[environment.HASH_SETTING])
        self.remarks: list[str] = []
        if request.no_setup and self.preferences.setup_cells:
            self.preferences = replace(self.preferences, setup_cells={})
            self.remarks.append("the setup cells are forgotten, and what only they could make is missing")
        self.report: Report | None = None
        """The report on the snapshot, for a destination that is no process."""
        self.libraries: list[str] = []
        """The modules of the snapshots that a template may import."""

    @property
    def shares_files(self) -> bool:
        return True

    @abc.abstractmethod
    def resolve(self) -> Target | None:
        """Return the target, or None for the host."""

    @property
    def loads_here(self) -> bool:
        """Whether a process on this machine loads the snapshot at once."""
        return self.shares_files

    def receive(self, source: Executor, choice: Choice, *, may_stream: bool) -> AnySnapshot | None:
        """Have the source save its variables. Return the snapshot, unless it has gone to a file."""
        # A snapshot that comes from another machine, or goes to one, stays out of the host's memory.
        is_local, env = self.loads_here and source.shares_files, self.preferences.worker_env()
        with contextlib.ExitStack() as on_failure:
            spool = on_failure.enter_context(contextlib.closing(Spool(env, on_disk=not is_local)))
            stream = None
            if may_stream and is_local and not env.get("DEVWIDGET_SPOOL"):
                stream = on_failure.enter_context(contextlib.closing(Stream(source)))
            places, endpoint = (
                spool.places if source.shares_files else None,
                stream.endpoint if stream else None,
            )
            saved = source.ask(self.saving(Save(choice, places, is_local, endpoint)))
            if saved.path is None:
                assert stream
                spool.close()
                on_failure.pop_all()
                return OfferedSnapshot(stream, saved)
            if stream:
                stream.forget()
            if source.shares_files:
                spool.use(saved.path)
            else:
                spool.use(spool.places.choose(saved.size, loaded_here=self.loads_here))
                source.fetch(saved.size.stored, spool.append, self.context.progress)
            on_failure.pop_all()
            return StoredSnapshot(spool, saved)

    def saving(self, request: Save) -> Save:
        """Return the request that makes the snapshot. A subclass may put another in its place."""
        return request

    def get_ahead(self) -> None:
        """Begin what can be done while the source saves its variables."""
        return

    def check(self, setup: Setup) -> None:
        """Raise if the variables could not load there. Asked before anything stops or travels."""
        return

    @abc.abstractmethod
    def start(self, setup: Setup | None, in_use: Collection[str]) -> Executor | None:
        """Return a process that is ready for the variables, or None if they stay in the snapshot."""

    @abc.abstractmethod
    def state(self) -> State:
        """Return the notebook's state once it has arrived."""

    @abc.abstractmethod
    def abandon(self) -> None: ...


class BackToHost(Destination):
    def __init__(self, request: Request, context: Context, host: Executor) -> None:
        super().__init__(request, context)
        self._host = host

    def resolve(self) -> None:
        return None

    def start(self, setup: Setup | None, in_use: Collection[str]) -> Executor:
        self._host.ask(TakeBack(self.preferences, self.context.folder))
        context = self.context
        self.remarks += self._host.ask(Prepare(setup, context.folder, [], context.place, dict(context.gone)))
        return self._host

    def state(self) -> State:
        return InHost()

    def abandon(self) -> None:
        self._host.cancel_move(interrupted=False)


class NewWorker(Destination):
    def __init__(
        self,
        request: Request,
        context: Context,
        known_to_work: Target | None = None,
        *,
        gathers: bool = False,
    ) -> None:
        super().__init__(request, context)
        self._gathers = gathers
        self.worker: WorkerProcess | None = None
        self._target, self._needs_check = known_to_work, known_to_work is None
        self._env = self.preferences.worker_env()
        self._overruled = (*context.too_late, *request.env)
        self._verification: Verification | None = None

    @property
    def shares_files(self) -> bool:
        return self.worker is None or self.worker.shares_files

    def preferences_there(self) -> Preferences:
        """Return the preferences that the new worker gets, which in another kernel lack this one's paths."""
        env = self.preferences.lasting_env()
        return replace(self.preferences, env=launch.travelling(env) if self.request.kernel else env)

    def resolve(self) -> Target:
        if self._target is None and self.request.kernel:  # only that side knows its devices
            self._target = self.other_kernel().ask(Resolve(self.request, self.preferences_there()))
        self._target = self._target or resolve(self.request, self.preferences)
        return replace(self._target, gathers=self._gathers)

    def other_kernel(self) -> WorkerProcess:
        """Return the worker of the requested kernelspec, and launch it at the first call."""
        if self.worker is None:
            kernel, context = self.request.kernel or "", self.context
            timeout = environment.seconds(self._env, "DEVWIDGET_LAUNCH_TIMEOUT", 3600)
            self.worker = start_in_kernel(
                kernel,
                self.preferences.seeded(self.preferences.lasting_env()),
                context.folder,
                context.events,
            )
            self.worker.wait_until_ready(
                timeout, functools.partial(context.progress.waiting, kernel), _LAUNCH_ADVICE
            )
        return self.worker

    def get_ahead(self) -> None:
        if not self.request.kernel and (
            spawn := self.context.templates.at_once(self.resolve(), self.preferences)
        ):
            self._launch_here(spawn)

    def _launch_here(self, spawn: Spawn | None) -> WorkerProcess:
        """Launch the worker, unless the one that has got ahead is the same."""
        env = self.preferences.seeded(self.preferences.worker_env(self.resolve().env))
        if self.worker and (self.worker.launch.env, self.worker.launch.spawn) == (env, spawn):
            return self.worker
        if self.worker:
            self.worker.end()
        self.worker = start_here(env, self.context.folder, self.context.events, spawn)
        return self.worker

    def check(self, setup: Setup) -> None:
        if self.request.kernel:
            providers = importlib.metadata.packages_distributions()  # sklearn is installed as scikit-learn
            install_as = {name: providers[name][0] for name in setup.packages if name in providers}
            self.other_kernel().ask(
                Check(setup, self.context.folder, install_as), environment.start_timeout(self._env)
            )

    def start(self, setup: Setup | None, in_use: Collection[str]) -> Executor:
        context, timeout = self.context, environment.start_timeout(self._env)
        worker = self._start_in_kernel(in_use) if self.request.kernel else self._start_here(setup, in_use)
        target = self.resolve()
        is_choice = self._needs_check and context.is_choice and not self.request.fresh
        if is_choice and target.is_selected and context.history:
            require_use(target, in_use)
        context.progress.step("starting the worker")
        worker.wait_until_ready(timeout)
        context.progress.follow(worker)
        preferences = self.preferences_there()
        if self.request.kernel:
            env, ceiling = preferences.user_env(), None
        else:
            env = environment.difference(worker.launch.env, environment.changed(self._env, target.env))
            ceiling = environment.LAUNCH
        folder = None if self.request.kernel else context.templates.folder
        worker.ask(Adopt(target, preferences, env, ceiling, context.history, folder), timeout)
        overruled = [*self._overruled, *target.env]
        classes = () if self.request.kernel else host_classes.names(current_shell())
        prepare = Prepare(
            setup, context.folder, overruled, context.place, dict(context.gone), context.is_choice, classes
        )
        preparing = worker.submit(prepare, listener=functools.partial(self._hear_setup, worker))
        self._finish_check()  # that of a CPU target has run meanwhile
        context.progress.step("importing modules")
        self.remarks += preparing.result(timeout)
        if not (worker.shares_files or worker.link.encrypted):
            self.remarks.append(
                "the connection to that kernel is not encrypted, unless its launcher tunnels it"
            )
        return worker

    def _hear_setup(self, worker: WorkerProcess, message: Message) -> None:
        if may_be_question(message):
            self.context.events.published(worker, message)
        else:
            self.context.progress.show(message)

    def _start_in_kernel(self, in_use: Collection[str]) -> WorkerProcess:
        worker, target = self.other_kernel(), self.resolve()
        if self._needs_check:
            self.context.progress.step(f"checking {target.name}")
            self._target = worker.ask(Verify(target, list(in_use), self.preferences_there()))
        return worker

    def _start_here(self, setup: Setup | None, in_use: Collection[str]) -> WorkerProcess:
        context, templates = self.context, self.context.templates

        def from_template(find: Callable[[Start, Progress], Spawn | None], target: Target) -> Spawn | None:
            if setup is None:  # a process without the notebook has imported nothing
                return None
            start = Start.of(target, self.preferences, context.folder, Imports.of(setup, self.libraries))
            start = msgspec.structs.replace(
                start, is_for_calls=setup.shell is None, overruled=self._overruled
            )
            return find(start, context.progress)

        if self._needs_check:
            target = self.resolve()
            # With no device selected, the CPU shows whether a setting would make a runtime abort.
            checked = target if target.is_selected else resolve(Request("cpu"), self.preferences)
            launcher = forking.for_probes(functools.partial(from_template, templates.for_probes, target))
            self._verification = Verification(
                checked, self._env, in_use, launcher=launcher, under_way=templates.under_way
            )
            if not checked.on_cpu:  # the worker's settings depend on which frameworks pass
                self._finish_check()
        return self._launch_here(from_template(templates.for_worker, self.resolve()))

    def _finish_check(self) -> None:
        if self._verification:
            target = self.resolve()
            self.context.progress.step(f"checking {target.name}")
            checked, self._verification = self._verification.result(), None
            self._target = checked if target.is_selected else target

    def state(self) -> State:
        assert self.worker
        return Running(self.worker, replace(self.resolve(), gathers=False))

    def abandon(self) -> None:
        if self._verification:
            self._verification.cancel()
        if self.worker:
            self.worker.end()
        self.worker = self._verification = None
