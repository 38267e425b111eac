"""One switch, from the old process to the new: all of it happens, or none."""

import contextlib
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field

from ..carry.snapshot import Culprits
from ..carry.spool import Spool
from ..core import interrupts
from ..core.errors import DeviceError
from ..core.preferences import PREFERENCES
from ..core.request import Request
from ..core.target import Target
from ..hardware import inventory, nvidia
from . import seat as seats
from .arrival import Arrival
from .link import Json
from .process import WorkerProcess
from .seat import OwnSeat, Progress, Seat
from .spare import SparePool


@dataclass
class Cargo:
    """A written snapshot, and what must be done before it is loaded."""

    spool: Spool
    setup: Json


@dataclass
class Outcome:
    target: Target | None
    worker: WorkerProcess | None = None
    report: Json | None = None
    remarks: list[str] = field(default_factory=list)


@dataclass
class Origin:
    """Where the notebook is. Without a seat its variables are in `cargo`, or gone."""

    seat: Seat | None
    target: Target | None
    state: Json
    cargo: Cargo | None = None

    @property
    def in_use(self) -> list[str]:
        return [
            name
            for name, one in self.state["status"]["frameworks"].items()
            if one["state"] in ("imported", "frozen")
        ]


class Switch:
    """After a failure, `revived` is the worker that replaces a stopped one, or `stranded` its variables."""

    def __init__(
        self, origin: Origin, request: Request, notebook: Json, spares: SparePool, progress: Progress
    ) -> None:
        self._origin, self._request, self._notebook = origin, request, notebook
        self._spares, self._progress = spares, progress
        self.arrival = Arrival(request, origin.state["folder"], progress)
        self._cargo = None if request.fresh else origin.cargo
        self._saved = self._cargo is not None
        self.revived: Outcome | None = None
        self.stranded: Cargo | None = None

    def preview(self, target: Target | None) -> Outcome:
        seat = self._origin.seat
        with self._transaction():
            self.arrival.abandon()
            if seat is None or self._request.fresh or self._pack() is None:
                return Outcome(target)
            try:
                return Outcome(target, report=seat.call("preview", target=asdict(target) if target else None))
            finally:
                seat.call("discard")

    def to_worker(self) -> Outcome:
        arrival, old = self.arrival, self._origin.seat
        with self._transaction():
            if not self._request.fresh:
                self._pack_cargo()
            setup = self._cargo.setup if self._cargo else {}
            arrival.check(setup)
            if isinstance(old, WorkerProcess) and self._must_stop_first(old):
                self._stop_first(old)
            arrival.start(
                self._origin.in_use, lambda env: self._spares.take(env, self._origin.state if setup else None)
            )
            if not (arrival.worker and arrival.worker.ready):
                self._save()  # while the worker starts; otherwise, while it imports
            arrival.begin_setup(setup, self._notebook, self._origin.state["status"]["pending"])
            self._save()
            remarks = arrival.finish()
            assert arrival.worker
            return Outcome(arrival.target, arrival.worker, self._load(arrival.worker), remarks)

    def to_host(self, host: OwnSeat) -> Outcome:
        with self._transaction():
            if not self._request.fresh:
                self._pack_cargo()
                self._save()
            try:
                host.call("come_home", env={**PREFERENCES.lasting_env(), **self._request.env})
                setup = self._cargo.setup if self._cargo else {}
                remarks = host.call(
                    "prepare", setup=setup, folder=self._origin.state["folder"], overruled=[]
                )["remarks"]
                return Outcome(None, None, self._load(host), remarks)
            except BaseException:
                host.call("clear")
                raise

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[None]:
        try:
            yield
            interrupts.too_late()
        except BaseException as error:
            self._roll_back(error)
            raise
        finally:
            if self._cargo and self._cargo not in (self.stranded, self._origin.cargo):
                self._cargo.spool.close()

    def _pack(self, *, apart: bool = False) -> Json | None:
        seat = self._origin.seat
        if seat is None:
            return None
        self._progress("saving variables")
        return seats.checked(
            seat.call("pack", drop=list(self._request.drop), keep=list(self._request.keep), apart=apart)
        )

    def _pack_cargo(self) -> None:
        if packed := self._pack():
            self._cargo = Cargo(self._spool(packed, self.arrival.worker), packed["setup"])

    def _stop_first(self, old: WorkerProcess) -> None:
        if self._request.fresh:
            # Only for the way back. --fresh must also work for variables that cannot be saved.
            try:
                self._pack_cargo()
                self._save()
            except DeviceError:
                if self._cargo:
                    self._cargo.spool.close()
                self._cargo = None
        self._save()
        self._progress("stopping the old worker, which holds the device")
        old.call("discard" if self._request.fresh else "release")
        old.stop(wait=True)

    def _spool(self, packed: Json, destination: Seat | None) -> Spool:
        """A snapshot that comes from another machine, or goes to one, stays out of the host's memory."""
        source = self._origin.seat
        return Spool(
            packed["nbytes"],
            PREFERENCES.worker_env(),
            loaded_here=destination is None or destination.shares_files,
            on_disk=bool(source and not source.shares_files),
        )

    def _save(self) -> None:
        if self._cargo and not self._saved:
            assert self._origin.seat
            self._progress("saving variables")
            seats.save(self._origin.seat, self._cargo.spool, self._progress)
            self._saved = True

    def _load(self, seat: Seat) -> Json | None:
        if self._cargo is None or self._request.fresh:
            return None
        try:
            return seats.load(seat, self._cargo.spool, self._cargo.setup, self._progress)
        except Culprits as first:
            raise Culprits({**first.reasons, **self._all_that_cannot_load(seat)}) from None

    def _all_that_cannot_load(self, seat: Seat) -> dict[str, str]:
        """Loading stops at the first failure. A second snapshot, with each variable apart, shows the rest."""
        old = self._origin.seat
        try:
            packed = self._pack(apart=True) if old and old.alive else None
            if old and packed:
                seat.call("clear")
                with contextlib.closing(self._spool(packed, seat)) as spool:
                    seats.save(old, spool, self._progress)
                    seats.load(seat, spool, packed["setup"], self._progress)
        except Culprits as every:
            return every.reasons
        except DeviceError:
            return {}  # the first culprit is still a true answer
        return {}

    def _must_stop_first(self, old: WorkerProcess) -> bool:
        target, status = self.arrival.target, self._origin.state["status"]
        shared = set(target.cards) & set(self._origin.target.cards if self._origin.target else ())
        if not shared or not status["frozen"]:
            return False
        if target.exclusive:
            return True
        if target.hardware != "cuda" or not old.shares_files:
            return False
        for card in nvidia.visible(inventory.ceiling()):
            # In a container the holders' ids are the machine's, so all that is in use may be ours.
            own = [holder.memory for holder in card.processes if holder.pid == old.pid and holder.memory]
            needed = own[0] if own else (card.memory_total or 0) - (card.memory_free or 0)
            if card.uuid in shared and needed > (card.memory_free or 0):
                return True
        return False

    def _roll_back(self, error: BaseException) -> None:
        old, target = self._origin.seat, self._origin.target
        if old and isinstance(error, KeyboardInterrupt):
            old.interrupt()
        self.arrival.abandon()
        if isinstance(old, OwnSeat):
            old.call("discard")
        elif isinstance(old, WorkerProcess) and old.alive:
            old.submit("discard")
        elif old and target and self._cargo and self._saved:
            self._revive(target, self._cargo)

    def _revive(self, target: Target, cargo: Cargo) -> None:
        """The old worker is gone, so the way back is a new one on its device, loaded from the snapshot."""
        self.stranded = cargo
        # The settings that came too late may be what has just failed.
        undone = self._origin.state["in_force"]
        arrival = Arrival(
            Request(target.name, kernel=target.kernel, env=undone), self._origin.state["folder"]
        )
        arrival.target = target
        try:
            self._progress(f"going back to {target.label}")
            arrival.start((), verify=False)
            arrival.begin_setup(cargo.setup, self._notebook)
            arrival.finish()
            assert arrival.worker
            self.revived = Outcome(
                target, arrival.worker, seats.load(arrival.worker, cargo.spool, cargo.setup, self._progress)
            )
            self.stranded = None
        except (DeviceError, KeyboardInterrupt):
            arrival.abandon()
