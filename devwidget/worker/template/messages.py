"""What a template is asked and what it answers, as lines of JSON."""

import io
from collections.abc import Mapping
from typing import IO, TYPE_CHECKING, Any

import msgspec
from msgspec import Struct

from ... import frameworks
from ...carry.framework_options import Options
from ...core import cache, environment
from ...core.meter import Reading
from ...core.target import Target
from ...selection.preferences import Preferences
from ...selection.settings import SETTINGS

if TYPE_CHECKING:  # the machinery of a move would slow %load_ext
    from ...carry.setup import Setup


class Imports(Struct, frozen=True):
    """What a new worker would import and set first."""

    modules: list[str]
    path: list[str]
    options: dict[str, Options]
    module_count: int = 0

    @classmethod
    def of(cls, setup: "Setup", libraries: list[str]) -> "Imports":
        return cls(libraries, setup.path.entries, setup.options, setup.module_count)


class Start(Struct, frozen=True):
    """How a worker would be started cold."""

    target: Target
    env: dict[str, str]
    folder: str | None
    imports: Imports
    is_for_calls: bool = False
    """Whether the worker only calls functions, and so may have any of the notebook's libraries."""
    set_by_imports: dict[str, str] = {}
    """The variables in `env` that the imports set by themselves."""
    set_by_libraries: tuple[str, ...] = ()
    """The variables in `env` that a library has set for its own use, at any time."""
    overruled: tuple[str, ...] = ()
    """The variables that were set for this very switch, and so win over the frameworks' options."""

    @classmethod
    def of(cls, target: Target, preferences: Preferences, folder: str | None, imports: Imports) -> "Start":
        modules = frameworks.TORCH.with_backend(imports.modules, target)
        if preferences.setup_cells:  # they run before the imports, perhaps for a reason
            modules = [name for name in modules if name in frameworks.PRELOADABLE]
        env = preferences.seeded(preferences.worker_env(target.env))
        imports = msgspec.structs.replace(imports, modules=modules)
        return cls(target, env, folder, imports, set_by_libraries=preferences.set_by_libraries)

    @property
    def kind(self) -> str:
        """A key that all starts share whose imports would fail alike."""
        early = {name: value for name, value in self.env.items() if not can_take_late({name: value})}
        return cache.key({"makes_on_device": frameworks.TORCH.makes_on_device(self.target)}, early)

    @property
    def seen_by_libraries(self) -> dict[str, str]:
        return environment.changed(self.env, frameworks.for_libraries(self.target, self.env))


class Contents(Struct, frozen=True):
    """All that tells a template from a process that has yet to start."""

    env: dict[str, str]
    """The environment at its launch."""
    folder: str | None
    installation: list[tuple[str, int]]
    modules: list[str] = []
    path: list[str] = []
    settings_read: dict[str, str | None] = {}
    """The variables that libraries have read at their import, with the values that they saw."""
    set_by_imports: dict[str, str] = {}
    has_arrays: bool = False
    """Whether a library has made an array that a default device would have moved."""
    why_no_forks: str | None = None
    temporary_folders: list[str] = []

    def fits(self, start: Start) -> bool:
        """Whether a worker from this template would be the same as one that starts cold."""
        set_by_imports, seen = self.set_by_imports | start.set_by_imports, start.seen_by_libraries
        own = {name for name, value in set_by_imports.items() if seen.get(name) == value} - SETTINGS.keys()
        differing = environment.difference(self.env, start.env)
        in_time = own.union(start.set_by_libraries) - SETTINGS.keys()
        return (
            can_take_late({name: value for name, value in differing.items() if name not in in_time})
            and (self.folder, self.installation) == (start.folder, cache.installation(start.env))
            and (start.is_for_calls or set(self.modules) <= set(start.imports.modules))
            and all(seen.get(name) == value for name, value in self.settings_read.items() if name not in own)
            and not (self.has_arrays and frameworks.TORCH.makes_on_device(start.target))
        )


def can_take_late(settings: Mapping[str, object]) -> bool:
    """Whether a process that has imported the frameworks, and started none, still heeds them all."""
    return all(
        name.startswith("DEVWIDGET_") or (name in SETTINGS and SETTINGS[name].warm) for name in settings
    )


class Grow(Struct, frozen=True, tag=True):
    """Imports more modules, as they would be for `start`. Without any, it only asks for the contents."""

    start: Start
    modules: list[str] = []
    has_accelerator: bool = False


class Run(Struct, frozen=True, tag=True):
    """Starts a worker or a probe: in a fork if it comes to the address, and else in the template itself."""

    env: dict[str, str]
    streams: tuple[str, str, str]
    """The paths of the standard input, output and error."""
    connection_file: str | None = None
    """The worker's connection file, or None for a probe."""


Request = Grow | Run


class Grown(Struct, frozen=True, tag=True):
    contents: Contents


class Outdated(Struct, frozen=True, tag=True):
    """The answer if the template's imports would find other files now."""


class Spoilt(Struct, frozen=True, tag=True):
    """The answer if an import has done what only a worker may. The template is then of no use."""

    module: str
    fault: str


class Importing(Struct, frozen=True, tag=True):
    """A report on the progress of `Grow`, before its answer."""

    reading: Reading


Answer = Grown | Outdated | Spoilt
Channel = IO[bytes] | io.BufferedIOBase


def send(file: Channel, message: object) -> None:
    rest = memoryview(msgspec.json.encode(message) + b"\n")
    while rest:  # a file without a buffer may take only a part
        rest = rest[file.write(rest) :]
    file.flush()


def receive(file: Channel, kind: Any) -> Any:
    """Return the next message, or None once the other side has gone."""
    line = file.readline()
    return msgspec.json.decode(line, type=kind) if line.endswith(b"\n") else None
