"""The user's choices that outlast a worker: environment writes, guard mode, plugins, groups, setup."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from .. import hardware
from ..core import environment
from ..core.errors import DeviceError, closest
from .request import Request, request_for
from .settings import CHOOSERS
from .spec import KINDS, NAME

GUARD_MODES = ("warn", "error", "off")
RESERVED_COMMANDS = (
    *("status", "list", "where", "doctor", "restart", "apply", "off"),
    *("guard", "plugin", "groups", "compare", "help"),
)
"""The commands whose names no group or plugin may have."""
UNRESERVED_COMMANDS = ("save", "load", "saves", "autosave", "recover", "park", "idle")
"""The other commands. A group or plugin of the same name wins, so a new command breaks no notebook."""


@dataclass(frozen=True)
class Preferences:
    """The user's lasting choices. The guard of the process that runs the cells holds the present ones."""

    env: dict[str, str | None] | None = None
    """The user's writes to the environment, or None while nothing watches them."""
    guard: str = "warn"
    plugins: dict[str, str] = field(default_factory=dict)
    groups: dict[str, str] = field(default_factory=dict)
    default_group: str | None = None
    hash_seed: str | None = None
    """The seed from --env. A cell's write does not count, as it does not in a plain kernel."""
    setup_cells: dict[str, str] = field(default_factory=dict)
    """The text of each setup cell, by its id."""
    set_by_libraries: tuple[str, ...] = ()
    """The variables in `env` that a library has set for its own use, and so needs no earlier than that."""

    def has_named(self, word: str) -> bool:
        return word in self.groups or word in self.plugins

    def user_env(self) -> dict[str, str | None]:
        if self.env is None:
            return environment.difference(environment.LAUNCH, os.environ)
        return dict(self.env)

    def with_writes(self, changes: environment.Changes, *, are_librarys_own: bool = False) -> "Preferences":
        others = (name for name in self.set_by_libraries if name not in changes)
        names = (*others, *(changes if are_librarys_own else ()))
        return replace(self, env={**self.user_env(), **changes}, set_by_libraries=names)

    def merged_with_foreign(self, theirs: "Preferences") -> "Preferences":
        """Merge in another environment's preferences, which have only some of the user's writes."""
        # A search path that was extended there is of no use anywhere else.
        writes = {
            name: value
            for name, value in theirs.user_env().items()
            if not (name.endswith("PATH") and os.pathsep in (value or ""))
        }
        return replace(theirs, env={**self.user_env(), **writes})

    def lasting_env(self) -> dict[str, str | None]:
        """The writes that reach the next process: all but those that a spec decides."""
        return {name: value for name, value in self.user_env().items() if name not in CHOOSERS}

    def worker_env(self, *changes: environment.Changes) -> dict[str, str]:
        return environment.changed(environment.LAUNCH, self.lasting_env(), *changes)

    def seeded(self, env: Mapping[str, Any]) -> dict[str, Any]:
        return {**env, environment.HASH_SETTING: self.hash_seed or environment.HASH_SEED}

    def ceiling(self) -> dict[str, str]:
        """The user's environment, with the masks that the kernel was launched with, in their own order."""
        order = hardware.USUAL.order
        return self.worker_env({order: environment.LAUNCH.get(order)})

    def with_plugin(self, name: str, path: str | os.PathLike[str]) -> "Preferences":
        name = self.free_name(name, "plugin", self.groups)
        library = Path(path).expanduser().absolute()
        if not library.is_file():
            raise DeviceError(
                f"Cannot declare the plugin {name}: there is no file {library}. "
                "Give the path of its shared library, which ends in .so or .dylib."
            )
        return replace(self, plugins={**self.plugins, name: str(library)})

    def checked_groups(self, groups: Mapping[str, object], default: str | None) -> tuple[dict[str, str], str]:
        """The groups and their default in canonical form."""
        named = {self.free_name(name, "group", self.plugins): str(spec) for name, spec in groups.items()}
        if len(named) < len(groups):
            raise DeviceError("Two groups have the same name (letter case does not count). Rename one.")
        for name, spec in named.items():
            kind = request_for(spec).spec
            if kind in named:
                raise DeviceError(f"The group {name} names another group, {kind}. Give it a device.")
        if default is None:
            raise DeviceError("The groups have no default. Name one, as in: a=cpu b=xla default=b")
        return named, find_group(default, named)

    def parse_groups(self, words: Sequence[str]) -> tuple[dict[str, str], str]:
        """Read `a=cpu b=xla default=b`."""
        groups: dict[str, str] = {}
        for word in words:
            name, equals, spec = word.partition("=")
            if not equals or name.lower() in groups:
                problem = f"{name} is given twice" if equals else f"{word!r} is not NAME=DEVICE"
                raise DeviceError(f"{problem}. Write, for example: %device groups a=cpu b=xla default=b")
            groups[name.lower()] = spec
        default = groups.pop("default", None)
        return self.checked_groups(groups, default)

    def expand(self, request: Request) -> Request:
        """Replace a group's name with its device. The request's own options win."""
        name = self.default_group if request.spec == "default" else request.spec
        if name not in self.groups:
            return request
        group = request_for(self.groups[name], request.count, request.env, request.kernel)
        default_device = request.default_device or group.default_device
        return replace(
            request,
            spec=group.spec,
            count=group.count,
            env=group.env,
            kernel=group.kernel,
            default_device=default_device,
            strict=request.strict or group.strict,
        )

    @staticmethod
    def free_name(name: str, what: str, taken: Mapping[str, str]) -> str:
        lowered = str(name).lower()
        if not NAME.fullmatch(lowered):
            raise DeviceError(f"{name!r} cannot name a {what}. Use a letter, then letters, digits or _.")
        if lowered in (*KINDS, *RESERVED_COMMANDS, "default", *taken):
            raise DeviceError(
                f"A {what} named {lowered} would shadow a device or command. Choose another name."
            )
        return lowered


def find_group(name: str, groups: Mapping[str, str]) -> str:
    lowered = str(name).lower()
    if lowered not in groups:
        guess = closest(lowered, groups)
        advice = (
            f"Did you mean {guess}?" if guess else f"The groups are: {', '.join(sorted(groups)) or 'none'}."
        )
        raise DeviceError(f"There is no group named {name!r}. {advice}")
    return lowered
