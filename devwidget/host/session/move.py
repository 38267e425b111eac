"""The one move: from a process or a snapshot to a destination. All of it happens, or none."""

import contextlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import msgspec

from ...carry.report import Report
from ...carry.setup import Setup
from ...carry.snapshot.spool import Spool
from ...core import interrupts
from ...core.errors import DeviceError, WorkerDied
from ...core.target import Target
from ...selection import inventory
from ...selection.request import Request
from ...worker.events import ProcessState
from ...worker.requests.incoming import Load, TakeOver
from ...worker.requests.looking import ListVariables
from ...worker.requests.outgoing import Choice, ConfirmSaved, Save, check_names
from ..processes.executor import Executor
from ..processes.worker import WorkerProcess
from .destinations import Destination, NewWorker
from .states import Lost, Parked, Running, State, StoredSnapshot


@dataclass(frozen=True)
class Origin:
    state: State
    host: Executor | None
    """None if it has no variables to bring."""
    process: ProcessState
    """Of the process that last ran the cells."""

    @property
    def executor(self) -> Executor | None:
        """The process that has variables."""
        if isinstance(self.state, Running):
            return self.state.worker
        return None if isinstance(self.state, Lost) else self.host

    @property
    def parked(self) -> StoredSnapshot | None:
        return self.state.snapshot if isinstance(self.state, Parked) else None

    @property
    def frameworks_in_use(self) -> list[str]:
        parked = self.state.frameworks_in_use if isinstance(self.state, Parked) else []
        return list(dict.fromkeys([*parked, *self.process.frameworks_in_use]))

    def choice(self, request: Request, target: Target | None) -> Choice:
        elsewhere = self.parked.saved.variables if self.parked else []
        return Choice(target, list(request.drop), list(request.keep), elsewhere)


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
    """The origin's, unless its worker is gone."""
    way_back: Arrived | None = None
    """If a new worker has taken that one's place."""
    advice: str = ""


class Move:
    def __init__(
        self,
        origin: Origin,
        destination: Destination,
        *,
        as_copy: bool = False,
        leaves_failures: bool = False,
        fresh_setup: Setup | None = None,
    ) -> None:
        """With `as_copy`, the origin goes on as it is. `fresh_setup` is for a move that carries no variables.

        With `leaves_failures`, what cannot move stays behind instead of stopping the move.
        """
        self._origin, self._destination, self._request = origin, destination, destination.request
        self._as_copy, self._leaves_failures, self._fresh_setup = as_copy, leaves_failures, fresh_setup
        self._progress = destination.context.progress
        self._saved: StoredSnapshot | None = None
        self._remarks: list[str] = []

    def run(self) -> Arrived | Failed:
        """Only the steps that can be taken back take an interrupt."""
        with interrupts.handled_by(interrupts.ignore):
            try:
                with interrupts.first_only():
                    executor, reports = self._carry()
                    interrupts.too_late()
            except BaseException as error:
                return self._roll_back(error)
            return self._commit(executor, reports)

    def _carry(self) -> tuple[Executor, list[Report]]:
        origin, destination, source = self._origin, self._destination, self._origin.executor
        target = destination.resolve()
        if origin.parked and target is None:  # the host's own variables stay where they are
            check_names([*self._request.drop, *self._request.keep], origin.parked.saved.variables)
        elif source and not self._request.fresh:
            self._save(source, target)
        snapshots = [] if self._request.fresh else [one for one in (origin.parked, self._saved) if one]
        setup = _joint_setup([one.saved.setup for one in snapshots]) or self._fresh_setup
        if setup:
            destination.check(setup)
        if isinstance(origin.state, Running) and target and self._needs_its_cards(origin.state, target):
            self._stop_first(origin.state.worker, target)
        executor = destination.start(setup, origin.frameworks_in_use)
        newer = origin.host.ask(ListVariables()) if origin.parked and origin.host else []
        reports = [self._load(executor, one, newer) for one in snapshots]
        if source and source.alive and not (self._as_copy or self._leaves_failures):
            with contextlib.suppress(WorkerDied):  # the snapshot is then all that there is
                source.ask(ConfirmSaved())
        return executor, reports

    def _save(self, source: Executor, target: Target | None) -> None:
        self._progress.step("saving variables")
        # A snapshot that comes from another machine, or goes to one, stays out of the host's memory.
        stays_here = self._destination.shares_files
        spool = Spool(
            self._destination.preferences.worker_env(), on_disk=not (stays_here and source.shares_files)
        )
        try:
            places = spool.places if source.shares_files else None
            choice = self._origin.choice(self._request, target)
            saved = source.ask(
                Save(choice, places, stays_here and source.shares_files, self._leaves_failures)
            )
            source.fetch(spool, saved, self._progress, loaded_here=stays_here)
            self._saved = StoredSnapshot(spool, saved)
        except BaseException:
            self._saved = None
            spool.close()
            raise

    def _needs_its_cards(self, old: Running, target: Target) -> bool:
        """Whether the new worker can have the device only once the old one has ended."""
        shared = set(target.cards) & set(old.target.cards)
        if not shared or not self._origin.process.status.frozen:
            return False
        if target.exclusive or not old.worker.shares_files:
            return target.exclusive
        for card in inventory.cards_of(target, self._destination.preferences, wait=True):
            free = card.memory_free or 0
            # In a container the holders' ids are the machine's, so all that is in use may be ours.
            own = (one.memory for one in card.processes if one.pid == old.worker.pid and one.memory)
            if (card.uuid or card.spec) in shared and next(own, (card.memory_total or 0) - free) > free:
                return True
        return False

    def _stop_first(self, old: WorkerProcess, target: Target) -> None:
        if self._request.fresh:
            # Only for the way back. --fresh must also work for variables that cannot be saved.
            try:
                self._save(old, target)
            except DeviceError:
                old.cancel_move(interrupted=False)
        self._progress.step("stopping the old worker, which holds the device")
        with interrupts.postponed():
            self._remarks += old.release(self._progress)

    def _load(self, executor: Executor, snapshot: StoredSnapshot, newer: Collection[str]) -> Report:
        """`newer` are the variables that cells have made in the host while the rest was parked."""
        request, is_parked = self._request, snapshot is self._origin.parked
        path = executor.deliver(snapshot.spool, snapshot.saved.size, self._progress)
        self._progress.step("loading variables")
        drop = dict.fromkeys(newer if is_parked else (), "replaced since")
        drop |= dict.fromkeys(request.drop, "--drop")
        # Beside a parked notebook's library state, the host's is out of date.
        variables_only = bool(self._origin.parked) and not is_parked
        source = self._origin.executor
        can_save_again = not is_parked and source is not None and source.alive
        load = Load(path, drop, list(request.keep), variables_only, self._leaves_failures, can_save_again)
        return executor.ask(load, listener=self._progress.show)

    def _commit(self, executor: Executor, reports: list[Report]) -> Arrived:
        source, remarks = self._origin.executor, [*self._destination.remarks, *self._remarks]
        if source and self._as_copy:
            source.cancel_move(interrupted=False)
        elif source and source is not executor and source.alive:
            remarks += source.release(self._progress)
        with contextlib.suppress(WorkerDied):  # the session hears of it
            remarks += executor.ask(TakeOver(self._as_copy), listener=self._progress.show)
        for snapshot in filter(None, (self._saved, self._origin.parked)):
            snapshot.spool.close()
        return Arrived(self._destination.state(), reports, remarks)

    def _roll_back(self, error: BaseException) -> Failed:
        origin, source, saved = self._origin, self._origin.executor, self._saved
        if source and source.alive:
            source.cancel_move(interrupted=isinstance(error, KeyboardInterrupt))
        self._destination.abandon()
        if isinstance(origin.state, Running) and not origin.state.worker.alive:
            if saved is None:
                return Failed(error, Lost(origin.state.target))
            return self._go_back(error, Parked(saved, origin.state.target, origin.frameworks_in_use))
        if saved:
            saved.spool.close()
        return Failed(error, origin.state)

    def _go_back(self, error: BaseException, parked: Parked) -> Failed:
        """The old worker is gone, so the way back is a move from the snapshot to a new one on its device."""
        target, process = parked.target, self._origin.process
        self._progress.step(f"going back to {target.label}")
        # The settings that came too late may be what has just failed.
        request = Request(target.name, kernel=target.kernel, env=process.in_force)
        context = replace(self._destination.context, too_late=(), take_spare=lambda _: None)
        outcome = Move(Origin(parked, None, process), NewWorker(request, context, target)).run()
        return Failed(error, outcome.state, outcome if isinstance(outcome, Arrived) else None)


def _joint_setup(setups: Sequence[Setup]) -> Setup | None:
    """The first's, with the last's search path and the modules of all."""
    if not setups:
        return None
    modules = list(dict.fromkeys(name for setup in setups for name in setup.modules))
    return msgspec.structs.replace(setups[0], path=setups[-1].path, modules=modules)
