"""Telling the user's own code from that of libraries."""

import functools
import linecache
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

from .installation import is_installed

CAN_GIVE_WAY = True  # see worker/giving_way.py
IN_EVERY_WORKER = frozenset({*sys.stdlib_module_names, "devwidget", "IPython", "ipykernel"})


def is_library(name: str) -> bool:
    """True for a module of the standard library or of an installed package."""
    package = name.partition(".")[0]
    if files := [file for file in (_file_of(package), _file_of(name)) if file]:
        return any(map(is_installed, files))
    return package in sys.stdlib_module_names


def _file_of(name: str) -> str:
    return str(getattr(sys.modules.get(name), "__dict__", {}).get("__file__") or "")


def library_names(kind: type) -> list[str]:
    """A class and its bases as `package.Class`, so that recognising one imports nothing."""
    return [f"{str(base.__module__).partition('.')[0]}.{base.__name__}" for base in kind.__mro__]


def is_users(name: object) -> bool:
    """True for the notebook, and for a module from a file outside the installed packages."""
    if not isinstance(name, str) or name == "__main__":
        return name == "__main__"
    package = name.partition(".")[0]
    if package == "devwidget" or is_library(package):
        return False
    has_file = getattr(sys.modules.get(name), "__dict__", {}).get("__file__") is not None
    return has_file and not is_library(name)


def users_modules() -> list[str]:
    return list(_users_among(tuple(sys.modules)))


@functools.lru_cache(maxsize=1)
def _users_among(modules: tuple[str, ...]) -> list[str]:
    is_in_library = functools.cache(is_library)  # there are thousands of modules, in few packages
    names = (name for name in modules if not is_in_library(name.partition(".")[0]))
    return sorted(name for name in names if name != "__main__" and is_users(name))


def current_shell() -> Any:
    """Return the IPython shell, or None in a script, without importing IPython."""
    return getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()


def users_code(shell: Any) -> str:
    """The text of the cells, if there is a shell, and of the user's modules."""
    cells = shell.history_manager.input_hist_raw if shell else ()
    files = ("".join(linecache.getlines(_file_of(name))) for name in users_modules())
    return "\n".join((*cells, *files))


def frames_outwards(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back


def module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))
