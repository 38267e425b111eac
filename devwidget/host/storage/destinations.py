"""The destinations that are no process: a file, and the snapshot of a parked notebook."""

import contextlib
import os
import time
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field

import msgspec

from ...carry.setup import Setup
from ...carry.snapshot.file.format import About, Index, Settings
from ...carry.snapshot.file.writer import SaveWriter
from ...carry.snapshot.spool import Spool
from ...core import secret_values
from ...core.errors import DeviceError
from ...core.target import Target
from ...selection.commands import Select
from ...selection.request import Request
from ...worker.requests.outgoing import Choice, Save
from ...worker.requests.parking import ListTemporaryFiles, SaveForParking
from ...worker.requests.storing import Checkpoint, Store, Stored
from ..processes.executor import Executor
from ..session import requests
from ..session.destinations import Context, Destination
from ..session.move import Origin
from ..session.states import Parked, Running, State, StoredSnapshot
from . import owners

OpenFile = Callable[[], tuple[SaveWriter, int | None]]
"""Returns the writer of a new file, and how large the snapshot may be."""


@dataclass(frozen=True)
class Stamp:
    """What the host knows of a save, at the moment at which it begins."""

    kernels: list[str]
    """This kernel's name, then the kernels whose objects it has taken over."""
    cell: int
    settings: Settings
    time: float = field(default_factory=time.time)


class NotNow(DeviceError):
    """A checkpoint has given way."""


class ToParking(Destination):
    """A snapshot that the host holds while the notebook has no worker."""

    def __init__(self, request: Request, context: Context, running: Running, *, must_be_whole: bool) -> None:
        super().__init__(request, context)
        self._target, self._must_be_whole = running.target, must_be_whole
        self._snapshot: StoredSnapshot | None = None
        self._in_use: list[str] = []
        self._temporary_files: list[str] = []

    @property
    def loads_here(self) -> bool:
        return False

    def resolve(self) -> Target:
        return self._target

    def saving(self, request: Save) -> Save:
        return SaveForParking(**msgspec.structs.asdict(request), must_be_whole=self._must_be_whole)

    def receive(self, source: Executor, choice: Choice, *, may_stream: bool) -> StoredSnapshot | None:
        stored = super().receive(source, choice, may_stream=False)
        assert isinstance(stored, StoredSnapshot)
        self._snapshot = stored
        self.report = stored.saved.report
        if source.shares_files:
            self._temporary_files = source.ask(ListTemporaryFiles())
        return self._snapshot

    def start(self, setup: Setup | None, in_use: Collection[str]) -> None:
        self._in_use = list(in_use)

    def state(self) -> State:
        assert self._snapshot and isinstance(self._snapshot.spool, Spool)
        self._snapshot.spool.remove_at_exit(self._temporary_files)
        return Parked(self._snapshot, self._target, self._in_use)

    def abandon(self) -> None:
        pass


class ToFile(Destination):
    """A save's file. It gets a copy, and the notebook stays where it is."""

    def __init__(
        self,
        request: Request,
        context: Context,
        origin: Origin,
        begin: OpenFile,
        stamp: Stamp,
        *,
        needs_data: bool,
    ) -> None:
        super().__init__(request, context)
        self._origin, self._begin, self._stamp = origin, begin, stamp
        self._needs_data = needs_data
        self._writer: SaveWriter | None = None
        self._stored: Stored | None = None
        self.secrets_left_out: list[str] = []
        """The secrets that the file lacks: of the variables, the environment and the cells' text."""
        self.secrets_stored: list[str] = []

    def resolve(self) -> Target | None:
        return self._origin.state.target

    def receive(self, source: Executor, choice: Choice, *, may_stream: bool) -> None:
        with _writing():
            writer, room = self._begin()
            self._writer, path = writer, writer.partial if source.shares_files else None
            self._stored = stored = source.ask(self._storing(choice, path, list(writer.known), room))
            if stored is None:
                raise NotNow
            if path is None and stored.written:
                source.fetch(stored.written, writer.append, self.context.progress)
        self.report = stored.report
        self.secrets_left_out = list(
            dict.fromkeys([*stored.secret_paths, *self._stamp.settings.secrets, *stored.masked_secrets])
        )
        self.secrets_stored = stored.remaining_secrets

    def _storing(self, choice: Choice, path: str | None, known: list[str], room: int | None) -> Store:
        return Store(choice, path, known, room, self._needs_data, list(secret_values.TYPED))

    def start(self, setup: Setup | None, in_use: Collection[str]) -> None:
        self.context.progress.step("writing to the disk")
        self.finish()

    def finish(self) -> Index:
        assert self._writer and self._stored
        target, stamp = self.resolve(), self._stamp
        request = requests.repeat(target, self._origin.process) if target and target.is_selected else None
        device, variables = Select(request).line() if request else None, self._stored.report.variables
        about = About(
            stamp.kernels[0],
            stamp.time,
            stamp.cell,
            device,
            variables,
            stamp.settings,
            self._stored.largest,
            owners.process_name(os.getpid()),
            stamp.kernels[1:],
            self._stored.mapped_files,
        )
        with _writing(), contextlib.closing(self._writer):
            return self._writer.commit(about, self._stored.cuts)

    def state(self) -> State:
        return self._origin.state

    def abandon(self) -> None:
        if self._writer:
            self._writer.close()


class ToCheckpoint(ToFile):
    """A checkpoint's file.

    Waiting for the disk cannot give way to a cell, so another thread calls `finish`.
    """

    def __init__(
        self, context: Context, origin: Origin, begin: OpenFile, stamp: Stamp, seconds: float | None
    ) -> None:
        """The checkpoint may hold up the next cell for `seconds`. With None, it gives way to any request."""
        super().__init__(Request(), context, origin, begin, stamp, needs_data=True)
        self._seconds = seconds

    def _storing(self, choice: Choice, path: str | None, known: list[str], room: int | None) -> Store:
        typed = list(secret_values.TYPED)
        return Checkpoint(choice, path, known, room, self._needs_data, typed, self._stamp.cell, self._seconds)

    def start(self, setup: Setup | None, in_use: Collection[str]) -> None:
        pass


@contextlib.contextmanager
def _writing() -> Iterator[None]:
    try:
        yield
    except DeviceError:
        raise
    except OSError as error:
        raise DeviceError(f"it cannot be written ({error.strerror})") from None
