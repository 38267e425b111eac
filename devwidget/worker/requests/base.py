"""A request, and what lasts from one to the next."""

import os
import threading
from typing import Any, ClassVar, Generic, TypeVar, get_type_hints

from msgspec import Struct

from ...carry.ownership.threads import Watch
from ...carry.snapshot.reader import SnapshotReader
from ...carry.snapshot.spool import Spool
from ...carry.snapshot.stream import StreamSource
from ...carry.snapshot.writer import Snapshot
from ...core.status import Place
from ..agent import Agent
from ..lease import Lease

R = TypeVar("R")


class Workspace:
    """The state that one process's requests share."""

    def __init__(self, agent: Agent) -> None:
        self.agent = agent
        self.lease = Lease()
        self.searched_with = 0
        """How many modules there were at the last search for the notebook's libraries."""
        self.place: Place | None = None
        """The line of the switch that brings the notebook here."""
        self.outgoing: Snapshot | None = None
        self.stream: StreamSource | None = None
        self.stream_ends = dict[str, threading.Event]()
        """The end of each stream, by its key. The end may overtake the request that opens it."""
        self.hold: threading.Event | None = None
        """What a worker waits for after its reply, so that no callback or task runs meanwhile."""
        self.watch: Watch | None = None
        self.incoming: list[SnapshotReader] = []
        self.twins: list[object] = []
        """The notebook's own copies of what a save of this very notebook has brought again."""
        self.sent: dict[str, str] = {}
        """For a worker that calls functions, the checksum of each piece of the caller's state that it has."""
        self.spool: Spool | None = None
        """The snapshot's spool, in a worker that shares no file with the host."""

    def open_spool(self) -> Spool:
        self.close_spool()
        self.spool = Spool(os.environ)
        return self.spool

    def own_spool(self) -> Spool:
        assert self.spool
        return self.spool

    def end_of_stream(self, key: str) -> threading.Event:
        return self.stream_ends.setdefault(key, threading.Event())

    def close_stream(self) -> Exception | None:
        """Close the stream, from any thread. Return why a part could not be sent."""
        stream, self.stream = self.stream, None
        if stream:
            stream.close()
        return stream.failure if stream else None

    def close_spool(self) -> None:
        if self.spool:
            self.spool.close()
        self.spool = None


class WorkerRequest(Struct, Generic[R], frozen=True, tag=True):
    is_unasked: ClassVar[bool] = False
    """Whether the request comes in an idle notebook, whose threads must go on printing to the last cell."""

    def perform(self, workspace: Workspace) -> R:
        raise NotImplementedError

    @classmethod
    def reply_type(cls) -> Any:
        return get_type_hints(cls.perform)["return"]
