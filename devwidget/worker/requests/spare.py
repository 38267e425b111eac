"""Waiting as a spare."""

import gc
import sys

from ...carry import carriers
from ...carry.modules import imports
from ...core import cache
from .base import WorkerRequest, Workspace


class Preload(WorkerRequest[bool], frozen=True):
    """Replies whether that has started a runtime."""

    modules: list[str]
    path: list[str]

    def perform(self, workspace: Workspace) -> bool:
        sys.path[:], known = self.path, workspace.preloaded
        with workspace.agent.guard.muted():
            imports.import_all(self.modules)
            carriers.present()
        paths = (getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values()))
        workspace.preloaded = {
            file: known.get(file) or cache.stamp(file) for file in paths if isinstance(file, str)
        }
        # The libraries' objects live for good, and searching them would slow the next switch.
        gc.freeze()
        return workspace.agent.status().frozen


class IsStale(WorkerRequest[bool], frozen=True):
    def perform(self, workspace: Workspace) -> bool:
        return any(cache.stamp(file) != stamp for file, stamp in workspace.preloaded.items())
