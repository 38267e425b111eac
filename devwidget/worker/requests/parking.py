"""Requests that park the notebook, or tell what parking would lose."""

import contextlib
from typing import ClassVar

import psutil

from ...carry.api import Purpose
from ...carry.outputs import is_result
from ...carry.ownership import clean_up, exit_handlers, threads
from ...carry.pickling.pickler import StandIns
from ...carry.snapshot.writer import Snapshot
from ...core.errors import DeviceError
from ...core.platform import processes
from ...core.text import some
from ..agent import Agent
from .base import WorkerRequest, Workspace
from .outgoing import Save

_HELPERS = ("multiprocessing.resource_tracker", "multiprocessing.forkserver", "compile_worker", ".loky.")
"""Words in the command of a process that only serves its parent, and is started again when needed."""


class SaveForParking(Save, frozen=True):
    is_unasked: ClassVar[bool] = True
    must_be_whole: bool

    def _pack(self, agent: Agent) -> Snapshot:
        snapshot = self.choice.pack(agent, Purpose.PARKING, StandIns.FOR_ALIVE)
        if self.must_be_whole and (losses := _losses(snapshot)):
            raise DeviceError(some(losses))
        return snapshot


class ListTemporaryFiles(WorkerRequest[list[str]], frozen=True):
    """Lists the files and folders that the objects of the snapshot just saved would remove at exit."""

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
    """Lists what parking would stop or change, as far as that is quick to see."""

    is_unasked: ClassVar[bool] = True

    def perform(self, workspace: Workspace) -> list[str]:
        agent = workspace.agent
        running = [
            *threads.running(),
            *filter(None, map(_name, processes.others_in_group())),
        ]
        return [
            *(f"{name} is running" for name in running),
            *(
                f"the exit handler {handler.name} would not run if the kernel ended"
                for handler in exit_handlers.users()
            ),
            *(f"{name} came too late, and would take effect" for name in agent.guard.pending),
            *(["the runtime has failed"] if agent.guard.timeline.broken else []),
        ]


def _name(process: psutil.Process) -> str | None:
    with contextlib.suppress(psutil.Error):
        if not any(helper in word for word in process.cmdline() for helper in _HELPERS):
            return f"the child process {process.name()} ({process.pid})"
    return None
