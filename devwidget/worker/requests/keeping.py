"""The notebook is kept for later: in a save, in a checkpoint, or parked."""

import contextlib
import io
import os
from typing import ClassVar

import psutil
from msgspec import Struct, structs

from ...carriers.ipython import widgets
from ...carry.api import Purpose
from ...carry.garbage_collector import without_collections
from ...carry.lasting import mapped_files, preparation, secrets
from ...carry.outputs import is_result
from ...carry.ownership import clean_up, exit_handlers, threads
from ...carry.pickling.pickler import StandIns
from ...carry.report import Report, at_rest
from ...carry.snapshot.file.writer import Cut, Cutter
from ...carry.snapshot.writer import Snapshot
from ...core.errors import DeviceError, NoData
from ...core.meter import METER
from ...core.platform import processes
from ...core.text import size, some
from ..agent import Agent
from ..giving_way import GaveWay, giving_way
from .base import WorkerRequest, Workspace
from .outgoing import Choice, Save

_HELPERS = ("multiprocessing.resource_tracker", "multiprocessing.forkserver", "compile_worker", ".loky.")
"""In the command of a process that only serves its parent, and is started again when needed."""


class Stored(Struct, frozen=True):
    cuts: list[Cut]
    written: int
    report: Report
    largest: list[str]
    mapped_files: dict[str, str]
    masked_secrets: list[str]
    """Those that were taken out of the cells' text."""
    remaining_secrets: list[str]


class Store(WorkerRequest[Stored | None], frozen=True):
    """Writes the pieces of a copy. It leaves nothing here, so nothing has to be taken back."""

    choice: Choice
    path: str | None
    """The file to append to. None for a spool of this process, from which the host fetches them."""
    known: list[str]
    """The checksums of the pieces that need not be written."""
    room: int | None
    """How large the snapshot may be."""
    needs_data: bool
    typed_secrets: list[str]
    advice: ClassVar[str] = ". Free some space, choose another path, or leave variables out with --drop"

    def perform(self, workspace: Workspace) -> Stored | None:
        return self._store(workspace, contextlib.nullcontext())

    def _pack(self, agent: Agent, found: secrets.Secrets) -> Snapshot:
        return self.choice.pack(agent, Purpose.SAVE, StandIns.FOR_ALIVE)

    def _store(self, workspace: Workspace, reading: contextlib.AbstractContextManager[None]) -> Stored:
        agent = workspace.agent
        if self.needs_data and len(agent.notebook.definitions()) == len(agent.notebook.variables()):
            raise NoData("the notebook has no data yet")
        try:
            with (
                io.FileIO(self.path or workspace.open_spool().path, "a", opener=_open_existing) as file,
                without_collections(),
                reading,
                self.choice.watch(agent).checking(),
            ):
                found = secrets.Secrets(agent.shell, agent.notebook.variables(), self.typed_secrets)
                with METER.counting(None):
                    snapshot = self._pack(agent, found)
                remarks = preparation.prepare_save(snapshot, agent.shell, found)
                remaining = found.remaining(snapshot, agent.preferences.setup_cells.values())
                mapped = mapped_files.fingerprints(snapshot)
                if self.room is not None and snapshot.nbytes > self.room:
                    sizes = f"it takes {size(snapshot.nbytes)}, and there is room for {size(self.room)}"
                    raise DeviceError(sizes + self.advice)
                with METER.counting(snapshot.nbytes):
                    snapshot.write(cutter := Cutter(file, self.known))
                cutter.flush()
        except OSError as error:
            raise DeviceError(f"it cannot be written ({error.strerror})") from None
        report = at_rest(snapshot.manifest)
        report.remarks |= remarks
        report.remarks["Not in it, and temporary, although it needs them"] = mapped_files.temporary(snapshot)
        largest = preparation.largest_variables(snapshot.manifest, agent.notebook.definitions())
        return Stored(cutter.cuts, cutter.written, report, largest, mapped, list(found.masked), remaining)


def _open_existing(path: str, flags: int) -> int:
    """The host removes it if it gives up."""
    return os.open(path, flags & ~os.O_CREAT)


class Checkpoint(Store, frozen=True):
    """Replies None if it has given way. Secrets, and what cannot be saved, become placeholders."""

    is_unasked: ClassVar[bool] = True
    advice: ClassVar[str] = (
        ", a quarter of the free space. For another disk, run: %env DEVWIDGET_SAVES=FOLDER"
    )
    after_cell: int
    seconds: float | None
    """How long it may hold up the next cell. With None, it gives way to any request."""

    def perform(self, workspace: Workspace) -> Stored | None:
        if workspace.agent.shell.execution_count - 1 > self.after_cell:  # a cell has overtaken it
            return None
        with contextlib.suppress(GaveWay):
            return self._store(workspace, giving_way(workspace.agent.shell.kernel, self.seconds))
        return None

    def _pack(self, agent: Agent, found: secrets.Secrets) -> Snapshot:
        names = found.variables()
        choice = structs.replace(self.choice, drop=names)
        snapshot = choice.pack(agent, Purpose.SAVE, StandIns.FOR_ALL)
        # A thread would come upon the placeholders that stand in the user's own objects for a moment.
        places, pieces = [] if threads.running() else found.places(snapshot), found.pieces(snapshot)
        if places or pieces:
            del snapshot
            with secrets.hidden(places, agent.shell.user_ns):
                choice = structs.replace(choice, drop=[*names, *pieces])
                snapshot = choice.pack(agent, Purpose.SAVE, StandIns.FOR_ALL)
            names = [*names, *pieces, *map(str, places)]
        snapshot.manifest.notes.left |= dict.fromkeys(names, secrets.REASON)
        return snapshot


class OpenWidgets(WorkerRequest[None], frozen=True):
    def perform(self, workspace: Workspace) -> None:
        widgets.open_loaded()


class SaveForParking(Save, frozen=True):
    is_unasked: ClassVar[bool] = True
    must_be_whole: bool

    def _pack(self, agent: Agent) -> Snapshot:
        snapshot = self.choice.pack(agent, Purpose.PARKING, StandIns.FOR_ALIVE)
        if self.must_be_whole and (losses := _losses(snapshot)):
            raise DeviceError(some(losses))
        return snapshot


class ListTemporaryFiles(WorkerRequest[list[str]], frozen=True):
    """The files and folders that the objects of the snapshot just saved would remove at exit."""

    is_unasked: ClassVar[bool] = True

    def perform(self, workspace: Workspace) -> list[str]:
        return clean_up.temporary_files(workspace.outgoing.packing) if workspace.outgoing else []


def _losses(snapshot: Snapshot) -> list[str]:
    manifest, ties = snapshot.manifest, snapshot.packing.ties
    left = manifest.notes.left | manifest.unsaved
    remarked = ((name, what) for what, names in manifest.notes.remarks.items() for name in names)
    return [
        *(f"{path} would be left behind ({why})" for path, why in left.items()),
        # Showing a model's output is no wish to differentiate it.
        *(f"{name} {what}" for name, what in ties.items() if not is_result(name)),
        *(f"{name} would change ({what.lower()})" for name, what in remarked),
    ]


class ListObstacles(WorkerRequest[list[str]], frozen=True):
    """What parking would stop or change, as far as that is quick to see."""

    is_unasked: ClassVar[bool] = True

    def perform(self, workspace: Workspace) -> list[str]:
        agent = workspace.agent
        running = [
            *threads.running(),
            *filter(None, map(_name, processes.others_in_group())),
        ]
        return [
            *(f"{one} is running" for one in running),
            *(
                f"the exit handler {one.name} would not run if the kernel ended"
                for one in exit_handlers.users()
            ),
            *(f"{name} came too late, and would take effect" for name in agent.guard.pending),
            *(["the runtime has failed"] if agent.guard.timeline.broken else []),
        ]


def _name(process: psutil.Process) -> str | None:
    with contextlib.suppress(psutil.Error):
        if not any(helper in word for word in process.cmdline() for helper in _HELPERS):
            return f"the child process {process.name()} ({process.pid})"
    return None
