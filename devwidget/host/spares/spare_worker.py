"""One spare: a worker with the notebook's libraries imported, and no device yet."""

import threading
from collections.abc import Mapping
from dataclasses import dataclass

import msgspec

from ... import frameworks
from ...core import cache, environment, interrupts
from ...core.errors import DeviceError
from ...core.platform import processes
from ...core.platform.memory import own_bytes
from ...core.target import Target
from ...selection.preferences import Preferences
from ...selection.settings import SETTINGS
from ...worker.requests.spare import Imports, IsStale, Preload, Preloaded
from ..processes.executor import Progress
from ..processes.starting import start_here
from ..processes.worker import WorkerEvents

_STALENESS_SECONDS = 10


@dataclass(frozen=True)
class Start:
    """How a worker would be started cold."""

    target: Target
    env: dict[str, str]
    folder: str | None
    imports: Imports | None
    """The notebook's imports, or None if no notebook comes along."""

    @classmethod
    def of(
        cls, target: Target, preferences: Preferences, folder: str | None, imports: Imports | None
    ) -> "Start":
        if imports:
            modules = frameworks.TORCH.with_backend(imports.modules, target)
            if preferences.setup_cells:  # they run before the imports, perhaps for a reason
                modules = [name for name in modules if name in frameworks.PRELOADABLE]
            imports = msgspec.structs.replace(imports, modules=modules)
        return cls(target, preferences.seeded(preferences.worker_env(target.env)), folder, imports)

    @property
    def modules(self) -> list[str]:
        return self.imports.modules if self.imports else []

    @property
    def seen_by_libraries(self) -> dict[str, str]:
        return environment.changed(self.env, frameworks.for_libraries(self.target, self.env))


class Spare:
    def __init__(self, start: Start, events: WorkerEvents) -> None:
        self.worker = start_here(start.env, start.folder, events)
        self.start = start
        """The start that the spare was made for. It may do for others."""
        self.modules: list[str] = []
        self.is_warm = threading.Event()
        """Set while the spare is importing nothing, also after a failed import."""
        self._installation = cache.installation(start.env)
        self._settings_read: set[str] = set()
        self._has_arrays = self._is_paused = False

    @property
    def pid(self) -> int | None:
        return self.worker.pid or self.worker.group  # they differ where python.exe is a launcher

    @property
    def nbytes(self) -> int:
        return (self.pid and own_bytes(self.pid)) or 0

    def preload(self, *, has_accelerator: bool) -> Preloaded:
        """Import `modules` as they would be for `start`. If a module is at fault, end the spare."""
        start = self.start
        assert start.imports
        imports = msgspec.structs.replace(start.imports, modules=self.modules)
        env = environment.difference(self.worker.launch.env, start.seen_by_libraries)
        preloaded = self.worker.ask(Preload(imports, start.target, env, has_accelerator))
        self._settings_read.update(preloaded.settings_read)
        self._has_arrays |= preloaded.has_arrays
        if preloaded.culprit:
            self.worker.kill()
        return preloaded

    def fits(self, start: Start) -> bool:
        """Whether the spare would become the same as a cold start."""
        prepared, differing = self.start, environment.difference(self.start.env, start.env)
        if not (self.worker.alive and can_take_late(differing)):
            return False
        if self._installation != cache.installation(start.env):
            return False
        if not self.modules:
            return True
        return bool(
            prepared.imports
            and start.imports
            and set(self.modules) <= set(start.modules)
            and (prepared.folder, prepared.imports.path) == (start.folder, start.imports.path)
            and self._settings_read.isdisjoint(
                environment.difference(prepared.seen_by_libraries, start.seen_by_libraries)
            )
            and not (self._has_arrays and frameworks.TORCH.makes_on_device(start.target))
        )

    def becomes(self, start: Start, progress: Progress) -> bool:
        """Wait for the spare to be ready, and return whether it fits. If it does not, end it."""
        self.pause(False)
        self.set_background(False)
        fits = False
        try:
            if not self.is_warm.is_set():
                progress.step("importing modules")
                self.worker.wait_until_ready(environment.start_timeout(start.env))
                progress.follow(self.worker)
            is_warm = interrupts.wait(self.is_warm.wait, environment.start_timeout(start.env))
            fits = is_warm and self.fits(start) and not self.worker.ask(IsStale(), _STALENESS_SECONDS)
        except DeviceError:
            pass
        finally:
            if not fits:
                self.worker.kill()
        return fits

    def pause(self, pause: bool) -> None:
        group = self.worker.group
        if group and pause != self._is_paused:
            processes.pause_group(group, pause)
        self._is_paused = pause and bool(group)

    def set_background(self, background: bool) -> None:
        if group := self.worker.group:
            processes.set_background(group, background)
        self.worker.set_expendable(background)


def can_take_late(settings: Mapping[str, object]) -> bool:
    """Whether a process that has imported the frameworks, and started none, still heeds them all."""
    return all(
        name.startswith("DEVWIDGET_") or (name in SETTINGS and SETTINGS[name].warm) for name in settings
    )
