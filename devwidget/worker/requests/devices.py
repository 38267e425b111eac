"""Choosing the device, on the side that has it."""

from dataclasses import replace

from ...core.target import Target
from ...hardware.device import Device
from ...selection import inventory
from ...selection.preferences import Preferences
from ...selection.request import Request
from ...selection.resolve import resolve
from ...selection.verify import Verification
from .base import WorkerRequest, Workspace


class ListDevices(WorkerRequest[list[Device]], frozen=True):
    preferences: Preferences

    def perform(self, workspace: Workspace) -> list[Device]:
        return inventory.devices(self.preferences)


class Resolve(WorkerRequest[Target], frozen=True):
    request: Request
    preferences: Preferences

    def perform(self, workspace: Workspace) -> Target:
        return replace(resolve(self.request, self.preferences), kernel=self.request.kernel)


class Verify(WorkerRequest[Target], frozen=True):
    target: Target
    in_use: list[str]
    preferences: Preferences

    def perform(self, workspace: Workspace) -> Target:
        return Verification(self.target, self.preferences.worker_env(), self.in_use).result()


class SetGroups(WorkerRequest[None], frozen=True):
    groups: dict[str, str]
    default: str

    def perform(self, workspace: Workspace) -> None:
        guard = workspace.agent.guard
        guard.preferences = replace(guard.preferences, groups=self.groups, default_group=self.default)
