"""Requests that take the notebook out of this process, or show what that would do."""

import heapq
from collections.abc import Collection, Iterable
from typing import Any

from msgspec import Struct

from ...bridge.control import is_wanted
from ...carry import paths
from ...carry.api import Purpose
from ...carry.devices import device_names
from ...carry.devices.device_names import Retargeting
from ...carry.devices.placement import DeviceMap
from ...carry.garbage_collector import without_collections
from ...carry.modules import changes, imports
from ...carry.ownership import threads
from ...carry.pickling.pickler import StandIns
from ...carry.report import Report, at_rest
from ...carry.setup import Setup
from ...carry.snapshot.spool import Places, Size, no_room
from ...carry.snapshot.stream import Endpoint, StreamSource
from ...carry.snapshot.writer import Snapshot
from ...carry.source_texts import module_sources
from ...core.errors import UnmovableVariables
from ...core.meter import METER
from ...core.target import Target
from ...selection.verify import require_owners
from ..agent import Agent
from .base import WorkerRequest, Workspace

_SMALLEST_STREAM = 32 << 20


class Choice(Struct, frozen=True):
    """Which variables are to go where."""

    target: Target | None
    """The destination's target, or None for the host."""
    drop: list[str]
    keep: list[str]
    elsewhere: list[str]
    """Names with which a path may begin although they are not here."""
    replaced: list[str] = []
    """The variables that a save is about to bring."""
    retargeting: Retargeting = Retargeting()

    def sort_out(self, agent: Agent) -> tuple[dict[str, Any], dict[str, str]]:
        variables = agent.notebook.variables()
        # Dropping what an earlier switch has dropped is no mistake.
        gone = [name for name in agent.notebook.notes.left if name not in variables]
        for path in self.drop:
            if paths.root_of(path) not in (*self.elsewhere, *gone) and not changes.has_piece(path):
                paths.resolve(path, variables)
        keep, to_change = (
            [path for path in named if paths.root_of(path) not in self.elsewhere]
            for named in (self.keep, self.retargeting.paths)
        )
        device_names.check_paths(agent.shell.user_ns, variables, keep, to_change)
        agent.guard.poll()
        return agent.notebook.sort_out(self.drop, self.replaced, salvage=agent.guard.timeline.broken)

    def pack(self, agent: Agent, purpose: Purpose, stand_ins: StandIns) -> Snapshot:
        moving, left = self.sort_out(agent)
        starters = agent.guard.timeline.starters()
        maker = agent.notebook.snapshot_maker(_devices_here(agent), self.keep, purpose, starters)
        try:
            snapshot = maker.pack(moving, left, stand_ins)
        except UnmovableVariables as error:
            if stand_ins is not StandIns.FOR_ALL:
                raise
            rest = {name: value for name, value in moving.items() if name not in error.reasons}
            snapshot = maker.pack(rest, left | error.reasons, stand_ins)
        if self.target and self.target.kernel and purpose is not Purpose.SAVE:
            files = (module.file for module in snapshot.manifest.modules.values())
            snapshot.manifest.notes.sources |= module_sources(files)
        return snapshot

    def watch(self, agent: Agent) -> threads.Watch:
        left = [*self.sort_out(agent)[1], *self.replaced]
        return threads.Watch(agent.notebook.variables, left, agent.shell.user_ns)

    def destination(self, snapshot: Snapshot) -> DeviceMap:
        if self.target and self.target.is_selected:
            return DeviceMap.of(self.target)
        return DeviceMap.unselected(snapshot.manifest.notes.unselected_device)


def check_names(names: Iterable[str], known: Collection[str]) -> None:
    for name in names:
        paths.resolve(paths.root_of(name), dict.fromkeys(known))


def _devices_here(agent: Agent) -> DeviceMap:
    if agent.target:
        return DeviceMap.of(agent.target)
    return DeviceMap.unselected(
        "cpu", [name for name, framework in agent.status().frameworks.items() if framework.state == "frozen"]
    )


class Preview(WorkerRequest[Report], frozen=True):
    choice: Choice
    fresh: bool
    knows_target: bool
    """Whether the target is resolved. If not, nothing is said of where the arrays would go."""

    def perform(self, workspace: Workspace) -> Report:
        agent, choice = workspace.agent, self.choice
        with without_collections():
            if self.fresh:
                maker = agent.notebook.snapshot_maker(_devices_here(agent), (), Purpose.SWITCH)
                snapshot = maker.pack({}, {}, StandIns.FOR_ALIVE)
            else:
                snapshot = choice.pack(agent, Purpose.SWITCH, StandIns.FOR_ALIVE)
        if choice.target and choice.target.is_selected and self.knows_target:
            require_owners(choice.target, snapshot.manifest.owners)
        destination = choice.destination(snapshot) if self.knows_target else snapshot.manifest.source
        report, effects = agent.notebook.preview(snapshot, destination, choice.retargeting)
        report.bridging = is_wanted(destination.named, choice.target, effects)
        return report


class Saved(Struct, frozen=True):
    """What the host needs to know of a snapshot."""

    path: str | None
    """The snapshot's file, or None if it streams."""
    size: Size
    setup: Setup
    variables: list[str]
    modules: list[str]
    """The user's modules, with whose names a path may begin too."""
    owners: dict[str, list[str]]
    """Each framework's variables, as in the manifest."""
    definitions: list[str] = []
    """The variables that are loaded even if a save replaces them."""
    report: Report | None = None
    """The report on a snapshot for parking, which no process loads yet."""
    libraries: list[str] = []
    """The setup's modules that a template may import."""


class Save(WorkerRequest[Saved], frozen=True):
    """Makes the snapshot. No callback or task can run between the pickling and the reading of the arrays."""

    choice: Choice
    places: Places | None
    """Where the spool may be, or None for a spool of this process, from which the host fetches it."""
    loaded_here: bool
    endpoint: Endpoint | None
    """If this process lives until the snapshot is loaded, where it may offer it as a stream."""

    def perform(self, workspace: Workspace) -> Saved:
        agent = workspace.agent
        watch = self.choice.watch(agent)
        with watch.checking(), without_collections():
            with METER.counting(None):
                snapshot = self._pack(agent)
            size = Size.of(snapshot.manifest, snapshot.nbytes, self.choice.destination(snapshot))
            is_streamed = self.endpoint and _is_worth_streaming(snapshot, size)
            path = None if is_streamed else self._write(snapshot, size, workspace)
        if self.endpoint and is_streamed:
            workspace.stream = StreamSource(snapshot, self.endpoint)
            workspace.hold = workspace.end_of_stream(self.endpoint.key)
        workspace.outgoing, workspace.watch, manifest = snapshot, watch, snapshot.manifest
        assert manifest.setup
        report = at_rest(manifest) if manifest.purpose.lasts else None
        return Saved(
            path,
            size,
            manifest.setup,
            manifest.variables,
            manifest.path_roots,
            manifest.owners,
            agent.notebook.definitions(),
            report,
            imports.worth_preloading(manifest.setup.modules),
        )

    def _write(self, snapshot: Snapshot, size: Size, workspace: Workspace) -> str:
        path = (self.places or workspace.open_spool().places).choose(size, loaded_here=self.loaded_here)
        if workspace.spool:
            workspace.spool.use(path)
        try:
            with open(path, "r+b") as file, METER.counting(size.stored):
                snapshot.write(file)
        except OSError as error:
            raise no_room("its spool", error) from None
        return path

    def _pack(self, agent: Agent) -> Snapshot:
        return self.choice.pack(agent, Purpose.SWITCH, StandIns.FOR_ALIVE)


def _is_worth_streaming(snapshot: Snapshot, size: Size) -> bool:
    """Whether to stream. A spool outlasts this process, so a small snapshot is better off there."""
    sizes = (
        block.nbytes for number, block in enumerate(snapshot.manifest.blocks) if snapshot.is_fetched(number)
    )
    return size.stored >= _SMALLEST_STREAM and size.leaves_room_for(sum(heapq.nlargest(2, sizes)))


class EndStream(WorkerRequest[None], frozen=True):
    """Ends a stream. It comes on the control channel, since the main thread waits for it."""

    key: str
    tells_failure: bool = True

    def perform(self, workspace: Workspace) -> None:
        try:
            is_open = workspace.stream and workspace.stream.endpoint.key == self.key
            if is_open and (failure := workspace.close_stream()) and self.tells_failure:
                raise failure
        finally:
            workspace.end_of_stream(self.key).set()


class ConfirmSaved(WorkerRequest[None], frozen=True):
    """Raises if a thread has changed a variable since, which the move would lose."""

    def perform(self, workspace: Workspace) -> None:
        if workspace.watch:
            workspace.watch.check()
