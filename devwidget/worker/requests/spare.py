"""Waiting as a spare, and what a notebook's process tells of the spare that it needs."""

import gc
import os
import sys
from typing import ClassVar

from msgspec import Struct

from ... import carriers, frameworks
from ...carry import framework_options
from ...carry.framework_options import Options
from ...carry.setup import Setup
from ...core import cache, environment
from ...core.meter import METER
from ...core.target import Target
from ..preloading import Preloading
from .base import WorkerRequest, Workspace


class Imports(Struct, frozen=True):
    """What a new worker would import and set first."""

    modules: list[str]
    path: list[str]
    options: dict[str, Options]
    module_count: int

    @classmethod
    def of(cls, setup: Setup, modules: list[str] | None = None) -> "Imports":
        return cls(
            setup.modules if modules is None else modules,
            setup.path.entries,
            setup.options,
            setup.module_count,
        )


class ListImports(WorkerRequest[Imports], frozen=True):
    is_unasked: ClassVar[bool] = True

    def perform(self, workspace: Workspace) -> Imports:
        agent = workspace.agent
        carriers.present()  # which a switch would otherwise have to import
        modules = agent.notebook.note_libraries(agent.guard.timeline.starters())
        return Imports(modules, list(map(os.fspath, sys.path)), framework_options.capture(), len(sys.modules))


class Preloaded(Struct, frozen=True):
    settings_read: list[str]
    has_arrays: bool
    """Whether a library has made an array that a default device would have moved."""
    culprit: str | None = None
    fault: str | None = None


class Preload(WorkerRequest[Preloaded], frozen=True):
    imports: Imports
    target: Target
    """The target that the spare is likely to get."""
    env: dict[str, str | None]
    """The environment variables that would then differ from the spare's launch."""
    has_accelerator: bool

    def perform(self, workspace: Workspace) -> Preloaded:
        agent, earlier_stamps = workspace.agent, workspace.preloaded
        sys.path[:] = self.imports.path
        barred = frameworks.asking_at_import() if self.has_accelerator else []
        preloading = Preloading(barred, has_accelerator=self.has_accelerator)
        passing = dict(self.env)
        for adapter in frameworks.ADAPTERS.values() if self.has_accelerator else ():
            passing |= adapter.hands_off_env
        with agent.guard.muted(), METER.counting(self.imports.module_count, modules=True):
            before = {name: os.environ.get(name) for name in passing}
            for adapter in frameworks.ADAPTERS.values():
                adapter.before_import(self.target)
            environment.apply(passing)
            # The switch will make the remarks.
            cancel = framework_options.apply(self.imports.options, (), lambda remark: None)
            culprit = preloading.run(self.imports.modules, lambda: agent.status().frozen)
            cancel()
            environment.apply(before)
            if culprit:
                return Preloaded([], False, culprit, preloading.fault)
            carriers.present()
        # A generated module may come from the present worker's temporary folder, which goes with it.
        lasting = (module for name, module in list(sys.modules.items()) if not frameworks.is_generated(name))
        paths = (getattr(module, "__dict__", {}).get("__file__") for module in lasting)
        workspace.preloaded = {
            file: earlier_stamps.get(file) or cache.stamp(file) for file in paths if isinstance(file, str)
        }
        has_arrays = frameworks.TORCH.is_among(gc.get_objects())
        # The libraries' objects live for good, and searching them would slow the next switch.
        gc.freeze()
        return Preloaded(sorted(preloading.settings_read), has_arrays)


class IsStale(WorkerRequest[bool], frozen=True):
    """Tells whether a file that the spare has imported has changed since."""

    def perform(self, workspace: Workspace) -> bool:
        return any(cache.stamp(file) != stamp for file, stamp in workspace.preloaded.items())
