"""Questions about the process that runs the cells. None starts a framework."""

import os
from typing import ClassVar

from msgspec import Struct

from ...carry.devices import where
from ...core.meter import METER, Reading
from ...hardware.device import Device
from ...selection import inventory
from ..events import ProcessState
from ..ipykernel import internals
from ..status import MemoryInUse, memory_in_use
from ..template.heritage import HERITAGE
from .base import WorkerRequest, Workspace


class Identity(Struct, frozen=True):
    pid: int
    native_pipe: int | None
    template_pid: int | None


class Offers(Struct, frozen=True):
    """What a picker shows."""

    devices: list[Device]
    memory: MemoryInUse


class Hello(WorkerRequest[Identity], frozen=True):
    def perform(self, workspace: Workspace) -> Identity:
        return Identity(os.getpid(), internals.native_pipe(), HERITAGE.template_pid)


class GetState(WorkerRequest[ProcessState], frozen=True):
    is_unasked: ClassVar[bool] = True

    def perform(self, workspace: Workspace) -> ProcessState:
        return workspace.agent.state()


class GetProgress(WorkerRequest[Reading | None], frozen=True):
    def perform(self, workspace: Workspace) -> Reading | None:
        return METER.read()


class GetMemory(WorkerRequest[MemoryInUse], frozen=True):
    def perform(self, workspace: Workspace) -> MemoryInUse:
        return memory_in_use(workspace.agent.target, workspace.agent.preferences)


class GetOffers(WorkerRequest[Offers], frozen=True):
    def perform(self, workspace: Workspace) -> Offers:
        return Offers(
            inventory.devices(workspace.agent.preferences, wait=False), GetMemory().perform(workspace)
        )


class Locate(WorkerRequest[list[where.Location]], frozen=True):
    def perform(self, workspace: Workspace) -> list[where.Location]:
        return where.locate(workspace.agent.notebook.variables())


class ListVariables(WorkerRequest[list[str]], frozen=True):
    is_unasked: ClassVar[bool] = True

    def perform(self, workspace: Workspace) -> list[str]:
        return list(workspace.agent.notebook.variables())
