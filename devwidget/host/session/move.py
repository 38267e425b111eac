"""The one move: from a process or a snapshot to a destination. All of it happens, or none."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import msgspec

from ...carry.devices.device_names import Retargeting
from ...carry.report import Report
from ...carry.setup import Setup
from ...core import interrupts
from ...core.errors import DeviceError, WorkerDied
from ...core.target import Target
from ...selection.request import Request
from ...selection.verify import require_owners
from ...worker.events import ProcessState
from ...worker.requests.incoming import Load, TakeOver
from ...worker.requests.outgoing import Choice, ConfirmSaved, check_names
from ...worker.requests.queries import ListVariables
from ...worker.requests.releasing import Release
from ..processes.executor import Executor
from ..processes.worker import WorkerProcess
from . import exclusive_devices
from .destinations import BackToHost, Destination, NewWorker
from .states import (
    AnySnapshot,
    InHost,
    InSnapshot,
    Lost,
    OfferedSnapshot,
    Running,
    State,
    StoredSnapshot,
    Stranded,
)


@dataclass(frozen=True)
class Overlay:
    """A save that is loaded over the notebook. Its variables and its libraries' state win."""

    snapshot: StoredSnapshot
    identity: str
    replaced: list[str]
    """The notebook's variables that the save has too."""
    skipped: list[str]
    """The notebook's variables for which the save has only a placeholder."""
    is_own: bool
    """Whether the save is of this very notebook, so that its objects stand for the same things."""
    frameworks_in_use: list[str]


@dataclass(frozen=True)
class Origin:
    """Where a move begins: the notebook's state, and what holds its variables."""

    state: State
    host: Executor | None
    """The host's executor, or None if the host has no variables to bring."""
    process: ProcessState
    """The state of the process that last ran the cells."""
    overlay: Overlay | None = None
    held_by_host: Mapping[str, str] = field(default_factory=dict)
    """The start of each of the host's runtimes that holds an accelerator."""

    @property
    def executor(self) -> Executor | None:
        """The process that has variables."""
        if isinstance(self.state, Running):
            return self.state.worker
        return self.host if isinstance(self.state, InHost | Stranded) else None

    @property
    def snapshot(self) -> StoredSnapshot | None:
        """The snapshot of a parked or stranded notebook."""
        return self.state.snapshot if isinstance(self.state, InSnapshot) else None

    @property
    def frameworks_in_use(self) -> list[str]:
        in_snapshot = self.state.frameworks_in_use if isinstance(self.state, InSnapshot) else []
        saved = self.overlay.frameworks_in_use if self.overlay else []
        return list(dict.fromkeys([*in_snapshot, *saved, *self.process.frameworks_in_use]))

    @property
    def stored_names(self) -> list[str]:
        snapshots = (self.snapshot, self.overlay and self.overlay.snapshot)
        return [
            name
            for snapshot in snapshots
            if snapshot
            for name in (*snapshot.saved.variables, *snapshot.saved.modules)
        ]

    def choice(self, request: Request, target: Target | None, *, is_only_copy: bool = False) -> Choice:
        replaced = self.overlay.replaced if self.overlay and not is_only_copy else []
        drop, keep = list(request.drop), list(request.keep)
        return Choice(target, drop, keep, self.stored_names, replaced, _retargeting(request))


@dataclass(frozen=True)
class Arrived:
    state: State
    reports: list[Report]
    remarks: list[str]

    @property
    def comms(self) -> dict[str, str]:
        return {comm_id: target for report in self.reports for comm_id, target in report.comms.items()}


@dataclass(frozen=True)
class Failed:
    error: BaseException
    state: State
    """The origin's state, unless its worker is gone."""
    way_back: Arrived | None = None
    """The move back, if a new worker has taken the old one's place."""
    advice: str = ""


class Move:
    def __init__(
        self,
        origin: Origin,
        destination: Destination,
        *,
        as_copy: bool = False,
        fresh_setup: Setup | None = None,
    ) -> None:
        """With `as_copy`, the origin goes on as it is. `fresh_setup` is for a move that carries none."""
        self._origin, self._destination, self._request = origin, destination, destination.request
        self._as_copy, self._fresh_setup = as_copy, fresh_setup
        self._progress = destination.context.progress
        self._saved: AnySnapshot | None = None
        self._remarks: list[str] = []

    def run(self) -> Arrived | Failed:
        """Carry out the move. Only the steps that can be taken back take an interrupt."""
        with interrupts.handled_by(interrupts.ignore):
            try:
                with interrupts.first_only():
                    executor, reports = self._carry()
                    interrupts.too_late()
            except BaseException as error:
                return self._roll_back(error)
            return self._commit(executor, reports)

    def _carry(self) -> tuple[Executor | None, list[Report]]:
        origin, destination, source = self._origin, self._destination, self._origin.executor
        target = destination.resolve()
        blocker = self._holder_of(target)
        if target and isinstance(destination, NewWorker):
            exclusive_devices.require_free_of_host(target, origin.held_by_host, destination.preferences)
        if origin.stored_names and (source is None or target is None):  # a host's own stay where they are
            request = self._request
            check_names([*request.drop, *request.keep, *request.retarget], origin.stored_names)
        elif source and not self._request.fresh and not (origin.snapshot and target is None):
            destination.get_ahead()
            self._save(source, target, is_only_copy=bool(blocker))
        snapshots = (
            []
            if self._request.fresh
            else [snapshot for snapshot in (origin.snapshot, self._saved) if snapshot]
        )
        setup = _joint_setup([snapshot.saved.setup for snapshot in snapshots]) or self._fresh_setup
        if origin.overlay:
            snapshots.append(origin.overlay.snapshot)
            setup = _laid_over(setup, origin.overlay.snapshot.saved.setup)
        self._progress.expect(sum(snapshot.saved.size.stored for snapshot in snapshots))
        libraries = {name for snapshot in snapshots for name in snapshot.saved.libraries}
        if setup:
            destination.libraries = [name for name in setup.modules if name in libraries]
            destination.check(setup)
        if blocker:
            self._stop_first(blocker, target)
        executor = destination.start(setup, origin.frameworks_in_use)
        if isinstance(destination, NewWorker) and destination.resolve().is_selected:
            require_owners(destination.resolve(), self._owners(snapshots))
        if executor:
            reports = [self._load(executor, snapshot) for snapshot in snapshots]
        else:
            reports = [destination.report] if destination.report else []
        if source and source.alive and not self._as_copy:
            with contextlib.suppress(WorkerDied):  # the snapshot is then all that there is
                source.ask(ConfirmSaved())
        return executor, reports

    def _owners(self, snapshots: Sequence[AnySnapshot]) -> dict[str, list[str]]:
        """Return each framework's variables that have to arrive on the device."""
        exempt, owners = {*self._request.keep, *self._request.drop}, dict[str, list[str]]()
        for snapshot in snapshots:
            for framework, names in snapshot.saved.owners.items():
                owners.setdefault(framework, []).extend(name for name in names if name not in exempt)
        return owners

    def _save(self, source: Executor, target: Target | None, *, is_only_copy: bool) -> None:
        self._progress.step("saving variables")
        choice = self._origin.choice(self._request, target, is_only_copy=is_only_copy)
        self._progress.follow(source)
        self._saved = self._destination.receive(source, choice, may_stream=not is_only_copy)

    def _holder_of(self, target: Target | None) -> WorkerProcess | None:
        """Return the old worker, if the next process can have the device only once that has ended."""
        state, destination = self._origin.state, self._destination
        if not (isinstance(state, Running) and self._origin.process.status.frozen):
            return None
        if isinstance(destination, BackToHost) and not state.target.kernel and not self._request.fresh:
            target = state.target  # the host sees all cards, and its frameworks take them as they load
        elif not isinstance(destination, NewWorker):
            return None
        return (
            state.worker
            if target and exclusive_devices.must_let_go(state, target, destination.preferences)
            else None
        )

    def _stop_first(self, old: WorkerProcess, target: Target | None) -> None:
        if self._request.fresh:
            # Only for the way back. --fresh must also work for variables that cannot be saved.
            try:
                self._save(old, target, is_only_copy=True)
            except DeviceError:
                old.cancel_move(interrupted=False)
        self._progress.step("stopping the old worker, which holds the device")
        with interrupts.postponed():
            self._remarks += old.release(self._progress, self._release())

    def _load(self, executor: Executor, snapshot: AnySnapshot) -> Report:
        origin, source, overlay = self._origin, self._origin.executor, self._origin.overlay
        is_live, is_save = snapshot is self._saved, overlay is not None and snapshot is overlay.snapshot
        size, path = snapshot.saved.size, None
        if isinstance(snapshot, StoredSnapshot):
            path = executor.deliver(snapshot.spool, size, self._progress)
        self._progress.step("loading variables")
        self._progress.follow(executor)
        # Cells may have made variables in the host while the rest was stranded.
        newer = source.ask(ListVariables()) if source and snapshot is origin.snapshot else []
        superseded: list[str] = []
        if overlay:
            data = set(snapshot.saved.variables).difference(snapshot.saved.definitions)
            replaced = [name for name in overlay.replaced if name in data]
            superseded = overlay.skipped if is_save else replaced
        load = Load(
            path,
            {name: "replaced since" for name in newer if name not in superseded}
            | dict.fromkeys(self._request.drop, "--drop"),
            list(self._request.keep),
            _retargeting(self._request),
            # Beside a stranded notebook's library state, the host's is out of date.
            variables_only=is_live and bool(origin.snapshot),
            can_save_again=is_live and source is not None and source.alive,
            superseded=tuple(superseded),
            save=overlay.identity if overlay and is_save and path else None,
            is_own_save=bool(overlay and is_save and overlay.is_own),
        )
        with executor.expendable():
            if isinstance(snapshot, StoredSnapshot):
                return executor.ask(load, listener=self._progress.show)
            streamed = msgspec.structs.replace(load, stream=(snapshot.stream.endpoint, size.stored))
            with snapshot.stream.being_read():
                return executor.ask(streamed, listener=self._progress.show)

    def _commit(self, executor: Executor | None, reports: list[Report]) -> Arrived:
        source, remarks = self._origin.executor, [*self._destination.remarks, *self._remarks]
        self._progress.expect(0)
        if source and self._as_copy:
            self._cancel(source, interrupted=False)
        elif source and source is not executor and source.alive:
            remarks += source.release(self._progress, self._release())
        if executor:
            with contextlib.suppress(WorkerDied):  # the session hears of it
                remarks += executor.ask(TakeOver(self._as_copy), listener=self._progress.show)
            for snapshot in filter(None, (self._saved, self._origin.snapshot)):
                snapshot.close()
        return Arrived(self._destination.state(), reports, remarks)

    def _release(self) -> Release:
        overlay = self._origin.overlay
        return Release(twins=tuple(overlay.replaced) if overlay and overlay.is_own else ())

    def _cancel(self, source: Executor, *, interrupted: bool) -> None:
        """Have the source forget the move.

        After a copy to a file it has nothing to forget, and a cell may be running by now.
        """
        if self._saved or interrupted or not self._as_copy:
            source.cancel_move(interrupted=interrupted)

    def _roll_back(self, error: BaseException) -> Failed:
        origin, source, saved = self._origin, self._origin.executor, self._saved
        if isinstance(saved, OfferedSnapshot):
            saved.close()
            saved = None
        if source and source.alive:
            self._cancel(source, interrupted=isinstance(error, KeyboardInterrupt))
        self._destination.abandon()
        if isinstance(origin.state, Running) and not origin.state.worker.alive:
            if saved is None:
                return Failed(error, Lost(origin.state.target))
            return self._go_back(error, Stranded(saved, origin.state.target, origin.frameworks_in_use))
        if saved:
            saved.close()
        return Failed(error, origin.state)

    def _go_back(self, error: BaseException, stranded: Stranded) -> Failed:
        """Move from the snapshot to a new worker on the old device, since the old worker is gone."""
        target, process = stranded.target, self._origin.process
        self._progress.step(f"going back to {target.label}")
        # The settings that came too late may be what has just failed.
        request = Request(target.name, kernel=target.kernel, env=process.in_force)
        context = replace(self._destination.context, too_late=())
        context = replace(context, preferences=process.preferences, folder=process.folder)
        outcome = Move(Origin(stranded, None, process), NewWorker(request, context, target)).run()
        return Failed(error, outcome.state, outcome if isinstance(outcome, Arrived) else None)


def _retargeting(request: Request) -> Retargeting:
    return Retargeting(list(request.retarget), request.is_return)


def _joint_setup(setups: Sequence[Setup]) -> Setup | None:
    """Return the first setup, with the last's search path and the modules of all."""
    if not setups:
        return None
    modules = list(dict.fromkeys(name for setup in setups for name in setup.modules))
    return msgspec.structs.replace(setups[0], path=setups[-1].path, modules=modules)


def _laid_over(present: Setup | None, saved: Setup) -> Setup:
    if present is None:
        return saved
    return msgspec.structs.replace(
        saved,
        path=present.path.extended(saved.path),
        options=present.options | saved.options,
        modules=list(dict.fromkeys([*saved.modules, *present.modules])),
        shell=saved.shell.extended(present.shell) if saved.shell else present.shell,
    )
