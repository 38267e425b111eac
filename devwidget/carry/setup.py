"""What a process must do before it can load a snapshot."""

import importlib.util
import os
import site
import socket
import sys
from collections.abc import Mapping

from msgspec import Struct

from ..core.environment import LAUNCH
from ..core.errors import DeviceError
from .framework_options import Options
from .modules import imports


class SearchPath(Struct, frozen=True):
    """A process's `sys.path`, and the installation that it belongs to."""

    installation: str
    entries: list[str]
    front: list[str]
    back: list[str]
    """The folders that the user has added after the installation's own, as `front` has those before."""

    @classmethod
    def here(cls) -> "SearchPath":
        roots = (sys.prefix, sys.base_prefix, site.getusersitepackages())
        launched = LAUNCH.get("PYTHONPATH", "").split(os.pathsep)
        entries = [os.fspath(entry) for entry in sys.path]
        added = [
            entry for entry in entries if entry and not entry.startswith(roots) and entry not in launched
        ]
        first_own = next((place for place, entry in enumerate(entries) if entry.startswith(roots)), 0)
        front = [entry for entry in added if entries.index(entry) < first_own]
        return cls(_installation(), entries, front, added[len(front) :])

    def extended(self, other: "SearchPath") -> "SearchPath":
        """Return this path with the folders that the user has added to another."""
        front, back = (
            [folder for folder in added if folder not in self.entries] for added in (other.front, other.back)
        )
        entries = [*front, *self.entries, *back]
        return SearchPath(self.installation, entries, [*front, *self.front], [*self.back, *back])

    @property
    def is_foreign(self) -> bool:
        return self.installation != _installation()

    def apply(self) -> None:
        """Set `sys.path`. Another installation takes only the folders that the user has added."""
        sys.path[:] = dict.fromkeys([*self.front, *sys.path, *self.back]) if self.is_foreign else self.entries
        importlib.invalidate_caches()


def _installation() -> str:
    return f"{socket.gethostname()}:{sys.prefix}"


def search_working_folder() -> None:
    """Put the working folder on `sys.path`. A worker starts without, so no file there shadows its imports."""
    if "" not in sys.path:
        packages = (place for place, entry in enumerate(sys.path) if str(entry).endswith("-packages"))
        sys.path.insert(next(packages, 0), "")


class ShellSetup(Struct, frozen=True):
    extensions: list[str]
    widget_plots: bool

    def extended(self, other: "ShellSetup | None") -> "ShellSetup":
        extensions = list(dict.fromkeys([*self.extensions, *(other.extensions if other else ())]))
        return ShellSetup(extensions, self.widget_plots)


class Package(Struct, frozen=True):
    needed_by: str
    version: str
    code_in: list[str] = []
    """The variables that hold code of this version, which may not fit another."""

    def change(self, name: str) -> str:
        advice = f" (make again what has code of {self.version} in it: {', '.join(self.code_in)})"
        return f"{name} {self.version} \u2192 {version_of(name)}{advice if self.code_in else ''}"


class Setup(Struct, frozen=True):
    path: SearchPath
    options: dict[str, Options]
    python: tuple[int, int] | None
    """The version of Python, or None if no code is pickled, so that any version will do."""
    modules: list[str] = []
    shell: ShellSetup | None = None
    packages: dict[str, Package] = {}
    is_saved: bool = False
    """Whether the snapshot is a save, which has the source of its code and may be of any age."""
    module_count: int = 0
    """How many modules the old process had, which tells how far the imports have come."""

    def check(self, install_as: Mapping[str, str]) -> None:
        """Raise if another installation's snapshot could not load in this one."""
        if self.is_saved:  # loading names the parts that fail, which can then be dropped
            return
        if self.python and self.python != sys.version_info[:2]:
            raise DeviceError(
                "functions and classes cannot move from Python {}.{} to {}.{}. ".format(
                    *self.python, *sys.version_info
                )
                + "Use a kernel with the same minor version"
                + (", or start without the variables: add --fresh" if self.shell else "")
            )
        missing = {
            name: package.needed_by
            for name, package in self.packages.items()
            if name not in sys.modules and not importlib.util.find_spec(name)
        }
        if missing:
            listed = ", ".join(f"{name} (for {user})" for name, user in missing.items())
            install = " ".join(install_as.get(name, name) for name in missing)
            raise DeviceError(
                f"that kernel lacks {listed}. Install it there with: "
                f"{sys.executable} -m pip install {install}\n"
                f"Or go on without: add --drop {','.join(dict.fromkeys(missing.values()))} or --fresh"
            )

    def version_differences(self, *, only_needed: bool = False) -> list[str]:
        """Describe the versions that differ here. `only_needed` skips the packages that no variable needs."""
        imports.import_all(self.packages)
        is_other = self.python and self.python != sys.version_info[:2]
        python = (
            ["Python {}.{} \u2192 {}.{}".format(*self.python or (), *sys.version_info)] if is_other else []
        )
        return python + [
            package.change(name)
            for name, package in self.packages.items()
            if name in sys.modules and version_of(name) != package.version
            if package.needed_by or not only_needed
        ]


def version_of(package: str) -> str:
    return str(getattr(sys.modules.get(package), "__version__", ""))
