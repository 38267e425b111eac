"""Where a notebook can be."""

from dataclasses import dataclass

from ...carry.snapshot.spool import Spool
from ...core.target import Target
from ...worker.requests.outgoing import Saved
from ..processes.worker import WorkerProcess


@dataclass(frozen=True)
class StoredSnapshot:
    """One that the host holds."""

    spool: Spool
    saved: Saved


@dataclass(frozen=True)
class InHost:
    """Cells run in the host kernel, and no device is selected."""

    target: None = None


@dataclass(frozen=True)
class Running:
    worker: WorkerProcess
    target: Target


@dataclass(frozen=True)
class Parked:
    """The worker on `target` is gone, and its variables are in a snapshot. Cells run in the host."""

    snapshot: StoredSnapshot
    target: Target
    frameworks_in_use: list[str]


@dataclass(frozen=True)
class Lost:
    """The worker has died with the variables. The next cell starts another on `target`."""

    target: Target
    why: str | None = None
    """What a cell has yet to show."""


State = InHost | Running | Parked | Lost
