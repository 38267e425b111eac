"""Where a notebook can be."""

import time
from dataclasses import dataclass, field

from ...carry.snapshot.spool import Readable
from ...core.target import Target
from ...worker.requests.outgoing import Saved
from ..processes.worker import WorkerProcess
from .streaming import Stream


@dataclass(frozen=True)
class StoredSnapshot:
    """A snapshot that the host holds."""

    spool: Readable
    saved: Saved

    def close(self) -> None:
        self.spool.close()


@dataclass(frozen=True)
class OfferedSnapshot:
    """A snapshot that its source holds, and that ends with it."""

    stream: Stream
    saved: Saved

    def close(self) -> None:
        self.stream.close()


AnySnapshot = StoredSnapshot | OfferedSnapshot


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
    """The worker on `target` is gone, and its variables are in a snapshot. The next cell brings both back."""

    snapshot: StoredSnapshot
    target: Target
    frameworks_in_use: list[str]
    since: float = field(default_factory=time.time)


@dataclass(frozen=True)
class Stranded:
    """A failed move has left the variables in a snapshot, and no worker on `target` could load them again.

    Cells run in the host, so that they can mend the cause.
    """

    snapshot: StoredSnapshot
    target: Target
    frameworks_in_use: list[str]


@dataclass(frozen=True)
class Lost:
    """The worker has died with the variables. The next cell starts another on `target`."""

    target: Target
    why: str | None = None
    """The report of the death, until a cell has shown it."""
    gone: dict[str, str] = field(default_factory=dict)
    """What the NameError of each variable is to say."""


State = InHost | Running | Parked | Stranded | Lost
InSnapshot = Parked | Stranded
"""The states in which the host holds the variables in a snapshot."""
