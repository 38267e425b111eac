"""The notebook leaves this process."""

import atexit
import contextlib
import io
from collections.abc import Collection, Iterable
from typing import Any

from msgspec import Struct

from ...carry import clean_up, exit_handlers, handles, paths, threads
from ...carry.collector import without_collections
from ...carry.modules import imports, own
from ...carry.pickler import StandIns
from ...carry.placement import DeviceMap
from ...carry.report import Report
from ...carry.setup import Setup
from ...carry.snapshot.format import Notes
from ...carry.snapshot.spool import Places, Size, no_room
from ...carry.snapshot.writer import Snapshot
from ...core.errors import UnmovableVariables
from ...core.platform import processes
from ...core.target import Target
from ...frameworks.bridge.control import is_wanted
from ..agent import Agent
from .base import WorkerRequest, Workspace

_CHILDRENS_SECONDS = 2


class Choice(Struct, frozen=True):
    """Which variables are to go where."""

    target: Target | None
    """None for the host."""
    drop: list[str]
    keep: list[str]
    elsewhere: list[str]
    """Names that `drop` and `keep` may have although they are not here."""

    def sort_out(self, agent: Agent) -> tuple[dict[str, Any], dict[str, str]]:
        variables = agent.notebook.variables()
        # Dropping what an earlier switch has dropped is no mistake.
        gone = [name for name in agent.notebook.notes.left if name not in variables]
        for path in (*self.drop, *self.keep):
            if paths.root_of(path) not in (*self.elsewhere, *(gone if path in self.drop else ())):
                paths.resolve(path, variables)
        agent.guard.poll()
        return agent.notebook.sort_out(self.drop, salvage=agent.guard.timeline.broken)

    def destination(self, snapshot: Snapshot) -> DeviceMap:
        if self.target and self.target.is_selected:
            return DeviceMap.of(self.target)
        return DeviceMap.unselected(snapshot.manifest.notes.unselected_device)


def check_names(names: Iterable[str], known: Collection[str]) -> None:
    for name in names:
        paths.resolve(paths.root_of(name), dict.fromkeys(known))


def _pack(
    agent: Agent, choice: Choice, moving: dict[str, Any], left: dict[str, str], stand_ins: StandIns
) -> Snapshot:
    # Another environment has other versions, for which the user's modules may define other things.
    is_same = not any(target and target.kernel for target in (agent.target, choice.target))
    saving = agent.notebook.saving(_devices_here(agent), choice.keep, same_installation=is_same)
    return saving.pack(moving, left, stand_ins)


def _devices_here(agent: Agent) -> DeviceMap:
    if agent.target:
        return DeviceMap.of(agent.target)
    return DeviceMap.unselected(
        "cpu", [name for name, one in agent.status().frameworks.items() if one.state == "frozen"]
    )


class Preview(WorkerRequest[Report], frozen=True):
    choice: Choice
    fresh: bool
    knows_target: bool
    """If not, nothing is said of where the arrays would go."""

    def perform(self, workspace: Workspace) -> Report:
        agent, choice = workspace.agent, self.choice
        moving, left = ({}, {}) if self.fresh else choice.sort_out(agent)
        with without_collections():
            snapshot = _pack(agent, choice, moving, left, StandIns.FOR_ALIVE)
        destination = choice.destination(snapshot) if self.knows_target else snapshot.manifest.source
        report, moved = agent.notebook.preview(snapshot, destination)
        report.bridging = is_wanted(destination.named, choice.target, has_moved=bool(moved))
        return report


class Saved(Struct, frozen=True):
    path: str
    size: Size
    setup: Setup
    variables: list[str]


class Save(WorkerRequest[Saved], frozen=True):
    """One request, so that no callback or task can run between the pickling and the reading of the arrays."""

    choice: Choice
    places: Places | None
    """None for a spool of this process, from which the host fetches it."""
    loaded_here: bool
    leaves_failures: bool

    def perform(self, workspace: Workspace) -> Saved:
        agent = workspace.agent
        moving, left = self.choice.sort_out(agent)
        if self.leaves_failures:
            workspace.stopped = threads.stop(agent.notebook.variables(), is_ending=False)
        watch = threads.Watch(agent.notebook.variables, left, agent.shell.user_ns)
        with watch.checking(), without_collections():
            snapshot = self._pack(agent, moving, left)
            size = Size.of(snapshot, self.choice.destination(snapshot))
            path = (self.places or workspace.open_spool().places).choose(size, loaded_here=self.loaded_here)
            if workspace.spool:
                workspace.spool.use(path)
            try:
                with io.FileIO(path, "r+") as file:
                    snapshot.write(file)
            except OSError as error:
                raise no_room("its spool", error) from None
        workspace.outgoing, workspace.watch, manifest = snapshot, watch, snapshot.manifest
        assert manifest.setup
        return Saved(path, size, manifest.setup, manifest.variables)

    def _pack(self, agent: Agent, moving: dict[str, Any], left: dict[str, str]) -> Snapshot:
        if not self.leaves_failures:
            return _pack(agent, self.choice, moving, left, StandIns.FOR_ALIVE)
        try:
            return _pack(agent, self.choice, moving, left, StandIns.FOR_ALL)
        except UnmovableVariables as error:
            rest = {name: value for name, value in moving.items() if name not in error.reasons}
            return _pack(agent, self.choice, rest, left | error.reasons, StandIns.FOR_ALL)


class ConfirmSaved(WorkerRequest[None], frozen=True):
    """Raises if a thread has changed a variable since, which the move would lose."""

    def perform(self, workspace: Workspace) -> None:
        if workspace.watch:
            workspace.watch.check()


class Discard(WorkerRequest[None], frozen=True):
    """The move is off: forget what was saved here, and remove what was loaded here."""

    def perform(self, workspace: Workspace) -> None:
        workspace.outgoing, workspace.watch, workspace.stopped = None, None, []
        workspace.close_spool()
        while workspace.incoming:
            reader = workspace.incoming.pop()
            atexit.unregister(reader.disown)
            reader.unload()
            clean_up.disown_imports()
            workspace.agent.notebook.notes = Notes()
            workspace.agent.bridging.stop()


class Release(WorkerRequest[list[str]], frozen=True):
    """The notebook has left for good. Replies with what was stopped. A worker then waits to be killed."""

    is_copy: bool = False

    def perform(self, workspace: Workspace) -> list[str]:
        agent, carried, modules = workspace.agent, set(), []
        if workspace.outgoing:
            manifest = workspace.outgoing.manifest
            carried, modules = set(manifest.variables) - manifest.notes.left.keys(), list(manifest.modules)
            workspace.outgoing.give_up()
        if self.is_copy:
            clean_up.disown_imports()
        stopped = workspace.stopped + (workspace.watch.tasks if workspace.watch else [])
        Discard().perform(workspace)
        agent.shell.history_manager.writeout_cache()
        with contextlib.ExitStack() as steps:  # each runs, the last first, whatever the others raise
            if agent.is_worker:
                steps.callback(lambda: handles.close_files(handles.files_being_written()))
                steps.callback(exit_handlers.run_all_but_kernels)
                steps.callback(processes.terminate_children, _CHILDRENS_SECONDS)
            else:
                steps.callback(imports.close_modules_files)
                steps.callback(own.forget, modules)
                steps.callback(agent.bridging.stop)
            stopped += agent.notebook.release(carried, is_ending=agent.is_worker)
        return list(dict.fromkeys(stopped))
