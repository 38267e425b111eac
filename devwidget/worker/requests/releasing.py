"""The end of a move: this process forgets what it had begun, or lets go of the notebook."""

import atexit
import contextlib
import gc
import time
from typing import ClassVar

from msgspec import Struct

from ...carry.modules import baseline, imports, own_modules
from ...carry.ownership import clean_up, exit_handlers, handles
from ...carry.ownership.needed_files import NeededFiles
from ...carry.snapshot.format import Notes
from ...core import debugger
from ...core.platform import processes
from ...core.platform.reaper import Removal
from ..template.heritage import HERITAGE
from .base import WorkerRequest, Workspace

_CHILDRENS_SECONDS, _HANDING_OVER_SECONDS = 2, 0.05
_SLIGHT_BYTES = 32 << 20


class Discard(WorkerRequest[None], frozen=True):
    """Calls the move off: forgets what was saved here, and removes what was loaded here."""

    is_unasked: ClassVar[bool] = True

    def perform(self, workspace: Workspace) -> None:
        workspace.outgoing, workspace.watch, workspace.twins = None, None, []
        workspace.close_spool()
        workspace.close_stream()
        workspace.hold, workspace.stream_ends = None, {}
        while workspace.incoming:
            reader = workspace.incoming.pop()
            atexit.unregister(reader.disown)
            reader.unload()
            clean_up.disown_imports()
            workspace.agent.notebook.notes = Notes()
            workspace.agent.bridging.stop()


def _holds_little(workspace: Workspace) -> bool:
    """Whether the next process can do without all that the variables have held here."""
    snapshot = workspace.outgoing
    if snapshot is None or workspace.agent.is_worker or workspace.agent.guard.timeline.holders():
        return False
    packing = snapshot.packing
    return snapshot.nbytes < _SLIGHT_BYTES and not (
        packing.on_release or packing.destructible or packing.placeholders
    )


def _collect_aside() -> None:
    """Collect garbage on a thread.

    That goes through every library's objects, which can be done while the next worker computes.
    """

    def collect() -> None:
        time.sleep(_HANDING_OVER_SECONDS)
        gc.collect()

    debugger.unseen_thread("devwidget collector", collect)


class Released(Struct, frozen=True):
    stopped: list[str]
    put_off: list[Removal]
    """The clean-up's removals of files and folders that the notebook needs."""


class Release(WorkerRequest[Released], frozen=True):
    """Lets go of a notebook that has left for good. A worker then waits to be killed."""

    is_copy: bool = False
    twins: tuple[str, ...] = ()
    """The variables that a save of this very notebook has brought again, with their clean-up."""

    def perform(self, workspace: Workspace) -> Released:
        agent, carried, modules = workspace.agent, set(), []
        twins = [agent.shell.user_ns.get(name) for name in self.twins] if agent.is_worker else []
        needed = NeededFiles(
            workspace.outgoing.record_buffers if workspace.outgoing else [],
            [twins, HERITAGE.temporary_folders],
        )

        def run_exit_handlers() -> None:
            atexit.unregister(baseline.let_go)  # which is slow, and only for an interpreter that unloads
            with needed.sparing_at_exit():
                exit_handlers.run_all_but_kernels()

        collect = _collect_aside if _holds_little(workspace) else gc.collect
        if workspace.outgoing:
            manifest = workspace.outgoing.manifest
            carried, modules = set(manifest.variables) - manifest.notes.left.keys(), list(manifest.modules)
            workspace.outgoing.give_up()
        if self.is_copy:
            clean_up.disown_imports()
        if self.twins:
            clean_up.disown([agent.shell.user_ns.get(name) for name in self.twins], is_exact=True)
        stopped = list(workspace.watch.tasks) if workspace.watch else []
        Discard().perform(workspace)
        agent.shell.history_manager.writeout_cache()
        with contextlib.ExitStack() as steps:  # each runs, the last first, whatever the others raise
            if agent.is_worker:
                steps.callback(lambda: handles.close_files(handles.files_being_written()))
                steps.callback(run_exit_handlers)
                steps.callback(processes.terminate_children, _CHILDRENS_SECONDS)
            else:
                steps.callback(imports.close_modules_files)
                steps.callback(own_modules.forget, modules)
                steps.callback(agent.bridging.stop)
            with needed.sparing():
                stopped += agent.notebook.release(carried, collect, is_ending=agent.is_worker)
        put_off = [removal for removal in needed.skipped() if removal.path not in HERITAGE.temporary_folders]
        return Released(list(dict.fromkeys(stopped)), put_off)
