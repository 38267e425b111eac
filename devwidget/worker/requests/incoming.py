"""Requests that bring the notebook to this process, in the order in which a move makes them."""

import atexit
import contextlib
import os
from dataclasses import replace

from ... import frameworks
from ...carriers import watches
from ...carriers.ipython import widgets
from ...carry import framework_options, shell_setup
from ...carry.devices.device_names import Retargeting
from ...carry.devices.placement import DeviceMap
from ...carry.garbage_collector import without_collections
from ...carry.modules import imports, own_modules
from ...carry.ownership import clean_up
from ...carry.report import Report
from ...carry.setup import SearchPath, Setup, search_working_folder
from ...carry.snapshot import blocks
from ...carry.snapshot.file.reader import open_snapshot
from ...carry.snapshot.reader import SnapshotReader
from ...carry.snapshot.spool import Size
from ...carry.snapshot.stream import Endpoint, StreamBroken, StreamedSnapshot
from ...core import environment
from ...core.errors import DeviceError, UnmovableVariables
from ...core.meter import METER
from ...core.status import Place
from ...core.target import Target
from ...core.text import some
from ...frameworks.compiled_code import CompiledCode
from ...frameworks.selection import select
from ...selection.preferences import Preferences
from .. import host_classes
from ..agent import Agent
from ..history import ShellHistory
from .base import WorkerRequest, Workspace


def _enter(folder: str | None, path: SearchPath | None) -> list[str]:
    """Take on the notebook's search path and working folder. Return remarks for the summary."""
    if path:
        path.apply()
    else:
        search_working_folder()
    try:
        os.chdir(folder or ".")
    except OSError:
        return [f"the working folder {folder} does not exist there, so it is {os.getcwd()}"]
    return []


class Check(WorkerRequest[None], frozen=True):
    """Raises if the variables could not load here. Asked before anything stops or travels."""

    setup: Setup
    folder: str | None
    install_as: dict[str, str]

    def perform(self, workspace: Workspace) -> None:
        _enter(self.folder, self.setup.path)
        if self.setup.path.is_foreign:
            self.setup.check(self.install_as)


class Adopt(WorkerRequest[None], frozen=True):
    """Makes a new worker the process of a target."""

    target: Target
    preferences: Preferences
    env: dict[str, str | None]
    """The environment variables that differ from the launch."""
    launch: dict[str, str] | None
    history: ShellHistory | None
    templates_folder: str | None = None

    def perform(self, workspace: Workspace) -> None:
        agent = workspace.agent
        if self.launch is not None:
            environment.inherit(self.launch)
        with agent.guard.muted():
            environment.apply(self.env)
            select(self.target)
            agent.guard.target = self.target if self.target.is_selected else None
            agent.bridging.start(agent.target)
        agent.guard.preferences = self.preferences
        watches.install(agent.patches, untouched=True)
        framework_options.track(agent.patches, untouched=True)
        agent.templates_folder = lambda: self.templates_folder
        if kept := CompiledCode.chosen_in(os.environ):
            for adapter in frameworks.ADAPTERS.values():
                adapter.keep_compiled_code(kept, agent.patches, agent.guard.muted)
        if self.history:
            self.history.give_to(agent.shell)


class TakeBack(WorkerRequest[None], frozen=True):
    """Makes the host run the cells again. Its guard judges the writes that it has missed."""

    preferences: Preferences
    folder: str | None
    path: SearchPath | None = None

    def perform(self, workspace: Workspace) -> None:
        guard = workspace.agent.guard
        guard.begin_cell()
        guard.preferences = replace(
            self.preferences, guard="off" if self.preferences.guard == "off" else "warn"
        )
        try:
            environment.apply(self.preferences.lasting_env())
        finally:
            guard.preferences = replace(guard.preferences, guard=self.preferences.guard)
        _enter(self.folder, self.path)
        imports.forget_edited_modules()


class Prepare(WorkerRequest[list[str]], frozen=True):
    """Does all that must come before the variables. Replies with remarks for the summary."""

    setup: Setup | None
    folder: str | None
    overruled: list[str]
    place: Place | None
    gone: dict[str, str]
    """Why each lost variable is gone."""
    can_mend_cells: bool = True
    """Whether the user can edit a failing setup cell: not for a save, nor while the notebook is parked."""
    host_classes: tuple[str, ...] = ()
    """The classes that this process's kernel and shell should have."""

    def perform(self, workspace: Workspace) -> list[str]:
        setup, agent, workspace.place = self.setup, workspace.agent, self.place
        remarks = _enter(self.folder, setup.path if setup else None)
        remarks += host_classes.differences(self.host_classes, agent.shell)
        agent.notebook.notes.left.update(self.gone)
        if setup and setup.path.is_foreign:
            setup.check({})
        with agent.guard.standing_in(self.place):
            if setup:
                # Another machine has its own number of cores.
                cores = ["OMP_NUM_THREADS"] if setup.path.is_foreign else []
                framework_options.apply(setup.options, [*self.overruled, *cores], remarks.append)
            agent.notebook.setup_cells.run_again(
                agent.preferences.setup_cells.values(), can_mend=self.can_mend_cells
            )
            of_imports = _import(setup, agent) if setup else []
            return remarks + of_imports


def _import(setup: Setup, agent: Agent) -> list[str]:
    agent.guard.timeline.poll()
    before = own_modules.find(())
    with without_collections(), METER.counting(setup.module_count, modules=True):
        imports.import_all(setup.modules, agent.guard.timeline.poll)
    agent.notebook.libraries[:] = imports.worth_preloading(setup.modules)
    remarks = []
    if again := own_modules.find(()).keys() - before.keys():
        remarks.append(f"run again, since a library imports them: your modules {some(sorted(again))}")
    if missing := setup.shell and shell_setup.apply(setup.shell, agent.shell):
        remarks.append(f"not loaded: the extension {', '.join(missing)}")
    if (setup.is_saved or setup.path.is_foreign) and (changes := setup.version_differences()):
        remarks.append(
            f"other versions {'than in the save' if setup.is_saved else 'there'}: {', '.join(changes)}"
        )
    return remarks


class Load(WorkerRequest[Report], frozen=True):
    path: str | None
    """The snapshot's file, or None for a snapshot that was sent here."""
    drop: dict[str, str]
    keep: list[str]
    retargeting: Retargeting
    variables_only: bool
    can_save_again: bool
    """Whether a second try could leave out a part of a variable."""
    superseded: tuple[str, ...] = ()
    """The variables that are left out without a word, since another snapshot of this move has them."""
    save: str | None = None
    """The identity of the save at `path`, unless that is a spool."""
    stream: tuple[Endpoint, int] | None = None
    """The stream and its size, in the place of a path."""
    is_own_save: bool = False
    """Whether the save's objects stand for the same things as those of the notebook that they replace."""

    def perform(self, workspace: Workspace) -> Report:
        try:
            return self._load(workspace)
        except StreamBroken:
            raise DeviceError("the old process stopped sending the variables") from None
        except UnmovableVariables as error:
            if setup := workspace.incoming[-1].manifest.setup:
                error.versions = setup.version_differences(only_needed=True)
            raise

    def _open(self, workspace: Workspace) -> contextlib.AbstractContextManager[blocks.File]:
        if self.stream:
            return contextlib.closing(StreamedSnapshot(*self.stream))
        return open_snapshot(self.path or workspace.own_spool().path, self.save)

    def _load(self, workspace: Workspace) -> Report:
        agent, notebook = workspace.agent, workspace.agent.notebook
        with (
            contextlib.ExitStack() as cleanup,
            without_collections(),
            agent.guard.standing_in(workspace.place),
        ):
            cleanup.callback(workspace.close_spool)
            file = cleanup.enter_context(self._open(workspace))
            cleanup.enter_context(METER.counting(blocks.size_of(file)))
            reader = SnapshotReader(file, agent.shell.user_ns)
            workspace.incoming.append(reader)
            atexit.register(reader.disown)  # for a worker that is shut down before it has taken over
            manifest = reader.manifest
            if self.is_own_save:  # modules and classes have come with the notebook too
                earlier = workspace.incoming[:-1]
                workspace.twins = clean_up.with_class_attributes(
                    [
                        earlier_reader.values.get(entry.name)
                        for earlier_reader in earlier
                        for entry in manifest.entries
                    ]
                )
            for item in manifest.items:
                item.kept |= item.variable in self.keep
            in_use = {item.framework for item in manifest.items}
            named = manifest.notes.unselected_device
            devices = DeviceMap.of(agent.target) if agent.target else DeviceMap.unselected(named, in_use)
            if manifest.purpose.lasts:  # a switch has seen to that before it saved
                Size.of(manifest, blocks.size_of(file), devices).require_memory()
            report = notebook.unpack(
                reader,
                devices,
                self.drop,
                self.retargeting,
                keep=self.keep,
                variables_only=self.variables_only,
                can_save_again=self.can_save_again,
                superseded=self.superseded,
            )
            said = agent.bridging.remarks() if len(workspace.incoming) > 1 else {}  # by an earlier load
            agent.bridging.start(agent.target, devices.named, notebook.switch_effects())
            if (remarks := agent.bridging.remarks()) != said:
                report.remarks |= remarks
        if agent.target:
            _check_hardware(agent.target)
        return report


def _check_hardware(target: Target) -> None:
    for adapter in frameworks.imported():
        # The guard speaks of torch, whose tensors may all be meant to stay on the CPU.
        is_expected = adapter.name in target.frameworks and adapter is not frameworks.TORCH
        if is_expected and adapter.started() and adapter.hardware() != target.hardware:
            raise DeviceError(f"{adapter.name} started on {adapter.hardware()} instead")


class TakeOver(WorkerRequest[list[str]], frozen=True):
    """Commits what was loaded. Replies with remarks for the summary."""

    as_copy: bool
    """Whether the originals live on, and keep their clean-up."""

    def perform(self, workspace: Workspace) -> list[str]:
        remarks = []
        while workspace.incoming:
            reader = workspace.incoming.pop(0)
            if workspace.twins and not workspace.incoming:
                clean_up.disown(workspace.twins, is_exact=True)
                workspace.twins = []
            atexit.unregister(reader.disown)
            if self.as_copy:
                reader.disown()
            else:
                remarks += reader.take_over()
                workspace.agent.notebook.forget_leftovers(reader.manifest.variables)
        return remarks


class OpenWidgets(WorkerRequest[None], frozen=True):
    """Connects the loaded widgets to the front end, once the relay passes this worker's messages on."""

    def perform(self, workspace: Workspace) -> None:
        widgets.open_loaded()
