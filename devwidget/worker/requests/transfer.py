"""For a worker on another machine: its lease, and a snapshot in pieces."""

from typing import ClassVar

from msgspec import Struct

from ...carry.snapshot.spool import Size
from .base import WorkerRequest, Workspace


class Chunk(Struct, frozen=True):
    data: memoryview


class RenewLease(WorkerRequest[None], frozen=True):
    seconds: float

    def perform(self, workspace: Workspace) -> None:
        workspace.lease.renew(self.seconds)


class OpenSpool(WorkerRequest[None], frozen=True):
    size: Size

    def perform(self, workspace: Workspace) -> None:
        spool = workspace.open_spool()
        spool.use(spool.places.choose(self.size, loaded_here=True))


class WriteChunk(WorkerRequest[None], frozen=True):
    data: memoryview

    def perform(self, workspace: Workspace) -> None:
        workspace.own_spool().append(self.data)


class ReadChunk(WorkerRequest[Chunk], frozen=True):
    is_unasked: ClassVar[bool] = True
    offset: int
    nbytes: int

    def perform(self, workspace: Workspace) -> Chunk:
        return Chunk(workspace.own_spool().read(self.offset, self.nbytes))


class CloseSpool(WorkerRequest[None], frozen=True):
    is_unasked: ClassVar[bool] = True

    def perform(self, workspace: Workspace) -> None:
        workspace.close_spool()
