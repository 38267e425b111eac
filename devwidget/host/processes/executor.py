"""A process that can run the notebook's cells, as a move sees it: the host itself, or a worker."""

import abc
import contextlib
from collections.abc import Callable
from typing import TypeVar

from ...carry.snapshot.spool import Readable, Size, Spool
from ...core import children, debugger
from ...core.errors import DeviceTimeout, describe
from ...core.meter import Reading
from ...core.text import some
from ...worker.agent import Agent
from ...worker.requests.base import WorkerRequest, Workspace
from ...worker.requests.queries import GetProgress, GetState
from ...worker.requests.releasing import Discard, Release
from .link import Listener
from .progress import Progress

R = TypeVar("R")
_CLEAN_UP_SECONDS = 30


class Routine(str):
    """A remark or a whole summary that holds no surprise. It gets no banner, and `%%device` leaves it out."""


class Executor(abc.ABC):
    shares_files = True
    """Whether the process can open the host's files. If not, a snapshot travels over its connection."""

    @property
    def alive(self) -> bool:
        return True

    @abc.abstractmethod
    def ask(
        self, request: WorkerRequest[R], timeout: float | None = None, listener: Listener | None = None
    ) -> R:
        """Perform a request and return its result. A worker's output goes to `listener`, or is dropped."""

    @abc.abstractmethod
    def ask_aside(self, request: WorkerRequest[R], then: Callable[[R], object]) -> None:
        """Perform a request beside the running cell, without waiting. `then` gets the result of a success."""

    def read_progress(self, then: Callable[[Reading | None], object]) -> None:
        self.ask_aside(GetProgress(), then)

    def ask_at_once(self, request: WorkerRequest[R]) -> R:
        """Perform a request even while the process's main thread is busy."""
        return self.ask(request)

    def expendable(self) -> contextlib.AbstractContextManager[None]:
        """If memory runs out within this context, have the system end this process and not the notebook's."""
        return contextlib.nullcontext()

    @abc.abstractmethod
    def ask_in_turn(self, request: WorkerRequest[R], then: Callable[[R], object]) -> None:
        """Perform a request between two cells, without waiting. `then` gets the result of a success."""

    @abc.abstractmethod
    def cancel_move(self, *, interrupted: bool) -> None:
        """Have the process forget the snapshot that it has saved, or is still saving."""

    def release(self, progress: Progress, request: Release | None = None) -> list[str]:
        """Have the process let go of the notebook and its files. Return remarks for the summary."""
        try:
            released = self.ask(request or Release(), _CLEAN_UP_SECONDS, progress.show)
        except DeviceTimeout:
            return [
                f"the old process had not finished its clean-up after {_CLEAN_UP_SECONDS} s, and was ended"
            ]
        except (Exception, KeyboardInterrupt) as error:  # the notebook has left all the same
            return [f"the old process's clean-up did not finish: {describe(error)}"]
        for removal in released.put_off if self.shares_files else ():
            children.remove_at_end(removal)
        return [f"stopped: {some(released.stopped)}"] if released.stopped else []

    def fetch(self, nbytes: int, append: Callable[[memoryview], None], progress: Progress) -> None:
        """Read the spool of a process that shares no files."""
        raise NotImplementedError

    def deliver(self, spool: Readable, size: Size, progress: Progress) -> str | None:
        """Make the host's spool available to the process. Return the path for `Load`."""
        return spool.path_for_loading() if isinstance(spool, Spool) else spool.path


class HostExecutor(Executor):
    """The host's own process, in which a request is a plain call."""

    def __init__(self, agent: Agent) -> None:
        self._workspace = Workspace(agent)

    def ask(
        self, request: WorkerRequest[R], timeout: float | None = None, listener: Listener | None = None
    ) -> R:
        with debugger.unseen():
            return request.perform(self._workspace)

    def ask_aside(self, request: WorkerRequest[R], then: Callable[[R], object]) -> None:
        then(self.ask(request))

    def ask_in_turn(self, request: WorkerRequest[R], then: Callable[[R], object]) -> None:
        with contextlib.suppress(Exception):  # as from a worker, where any failure is a reply
            then(self.ask(request))

    def cancel_move(self, *, interrupted: bool) -> None:
        self.ask(Discard())

    def release(self, progress: Progress, request: Release | None = None) -> list[str]:
        remarks = super().release(progress, request)
        frameworks = self.ask(GetState()).status.frameworks
        runtimes = [
            f"{name} on {framework.devices[0]}"
            for name, framework in frameworks.items()
            if framework.state == "frozen" and framework.devices
        ]
        if runtimes:
            remark = (
                f"the host kernel freed its arrays, but holds its runtime ({', '.join(runtimes)}) "
                "until it restarts"
            )
            remarks.append(remark if self._workspace.agent.guard.timeline.holders() else Routine(remark))
        return remarks
