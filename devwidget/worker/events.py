"""What the process that runs the cells tells its host unasked."""

from dataclasses import replace
from typing import Protocol

import msgspec
from msgspec import Struct

from ..core.notices import Notice
from ..core.status import FrameworkStatus, Status
from ..core.target import Target
from ..selection.preferences import Preferences
from .template.messages import Imports, Start


class ProcessState(Struct, frozen=True):
    """All that a host needs to show this process, or to replace it."""

    status: Status
    preferences: Preferences
    overridden: list[str]
    """Settings whose present value contradicts the target."""
    in_force: dict[str, str | None]
    """The values that settings which came too late have not replaced."""
    choosers: dict[str, str | None]
    folder: str | None
    unseen: list[str] = []
    """Settings that were written before the guard came, perhaps too late."""

    @property
    def frameworks_in_use(self) -> list[str]:
        return [
            name
            for name, framework in self.status.frameworks.items()
            if framework.state in ("imported", "frozen")
        ]

    def without_process(self) -> "ProcessState":
        """Return what still holds once the process has ended."""
        states = {
            name: FrameworkStatus("absent" if framework.state == "absent" else "unloaded")
            for name, framework in self.status.frameworks.items()
        }
        status = replace(
            self.status,
            worker_pid=None,
            frozen=False,
            pending={},
            frameworks=states,
            bridging=False,
            memory_policy=None,
        )
        return msgspec.structs.replace(self, status=status, unseen=[])


class Needs(Struct, frozen=True, tag=True):
    """What a process needs in order to take the notebook, whatever its device."""

    imports: Imports
    preferences: Preferences
    folder: str | None
    set_by_imports: dict[str, str]
    """The user's variables that in truth a library has set, at its import."""
    called_on: Target | None = None
    """The last device for which a call, such as `run`, has found no template."""

    def start(self, target: Target, preferences: Preferences) -> Start:
        start = Start.of(target, preferences, self.folder, self.imports)
        return msgspec.structs.replace(start, set_by_imports=self.set_by_imports)


class StateChanged(Struct, frozen=True, tag=True):
    state: ProcessState


class NamesChanged(Struct, frozen=True, tag=True):
    variables: list[str]


class NoticeRaised(Struct, frozen=True, tag=True):
    notice: Notice


class PanelRequested(Struct, frozen=True, tag=True):
    pass


Event = Needs | StateChanged | NamesChanged | NoticeRaised | PanelRequested


class Owner(Protocol):
    """What has put an agent in a kernel: the host's own code, or a worker's service."""

    is_worker: bool

    def wants_state(self) -> bool: ...
    def wants_needs(self) -> bool: ...
    def tell(self, event: Event) -> None: ...
    def expect_switch(self) -> None: ...
