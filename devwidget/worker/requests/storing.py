"""Requests that write the notebook to a save or a checkpoint."""

import contextlib
import io
import os
from typing import ClassVar

from msgspec import Struct, structs

from ...carry.api import Purpose
from ...carry.garbage_collector import without_collections
from ...carry.lasting import mapped_files, preparation, secrets
from ...carry.ownership import threads
from ...carry.pickling.pickler import StandIns
from ...carry.report import Report, at_rest
from ...carry.snapshot.file.writer import Cut, Cutter
from ...carry.snapshot.writer import Snapshot
from ...core.errors import DeviceError, NoData
from ...core.meter import METER
from ...core.text import size
from ..agent import Agent
from ..giving_way import GaveWay, giving_way
from .base import WorkerRequest, Workspace
from .outgoing import Choice


class Stored(Struct, frozen=True):
    cuts: list[Cut]
    written: int
    report: Report
    largest: list[str]
    mapped_files: dict[str, str]
    secret_paths: list[str]
    """The variables, and parts of variables, that a checkpoint has left out as secrets."""
    masked_secrets: list[str]
    """The secrets that were taken out of the cells' text."""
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

    def _pack(self, agent: Agent, finder: secrets.Secrets) -> tuple[Snapshot, list[str]]:
        """Return the snapshot, and the paths that it leaves out as secrets."""
        return self.choice.pack(agent, Purpose.SAVE, StandIns.FOR_ALIVE), []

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
                finder = secrets.Secrets(agent.shell, agent.notebook.variables(), self.typed_secrets)
                with METER.counting(None):
                    snapshot, secret_paths = self._pack(agent, finder)
                remarks = preparation.prepare_save(snapshot, agent.shell, finder)
                remaining = finder.remaining(snapshot, agent.preferences.setup_cells.values())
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
        return Stored(
            cutter.cuts, cutter.written, report, largest, mapped, secret_paths, list(finder.masked), remaining
        )


def _open_existing(path: str, flags: int) -> int:
    """Open a file without creating it, since the host removes it if it gives up."""
    return os.open(path, flags & ~os.O_CREAT)


class Checkpoint(Store, frozen=True):
    """Writes a checkpoint, or replies None if it has given way.

    Secrets, and what cannot be saved, become placeholders.
    """

    is_unasked: ClassVar[bool] = True
    advice: ClassVar[str] = (
        ", a quarter of the free space. For another disk, run: %env DEVWIDGET_SAVES=FOLDER"
    )
    after_cell: int
    seconds: float | None
    """How long the checkpoint may hold up the next cell. With None, it gives way to any request."""

    def perform(self, workspace: Workspace) -> Stored | None:
        if workspace.agent.shell.execution_count - 1 > self.after_cell:  # a cell has overtaken it
            return None
        with contextlib.suppress(GaveWay):
            return self._store(workspace, giving_way(workspace.agent.shell.kernel, self.seconds))
        return None

    def _pack(self, agent: Agent, finder: secrets.Secrets) -> tuple[Snapshot, list[str]]:
        names = finder.variables()
        choice = structs.replace(self.choice, drop=names)
        snapshot = choice.pack(agent, Purpose.SAVE, StandIns.FOR_ALL)
        # A thread would come upon the placeholders that stand in the user's own objects for a moment.
        places, pieces = [] if threads.running() else finder.places(snapshot), finder.pieces(snapshot)
        if places or pieces:
            del snapshot
            with secrets.hidden(places, agent.shell.user_ns):
                choice = structs.replace(choice, drop=[*names, *pieces])
                snapshot = choice.pack(agent, Purpose.SAVE, StandIns.FOR_ALL)
            names = [*names, *pieces, *map(str, places)]
        snapshot.manifest.notes.left |= dict.fromkeys(names, secrets.REASON)
        return snapshot, names
