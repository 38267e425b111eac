"""Seeing writes to the environment, and who makes them.

`os.environ` calls `os.putenv` and `os.unsetenv`, so wrapping those two sees every route in Python.
An audit hook would too, but it slows unrelated code and cannot be removed.
"""

import functools
import os
import sys
from collections.abc import Callable, MutableMapping
from dataclasses import dataclass
from types import FrameType
from typing import Any

from .. import frameworks
from ..core import debugger
from ..core.installation import is_installed
from ..core.patches import Patches
from .cells import is_top_level

_ON_THE_USERS_BEHALF = ("set_device_type",)
_USERS_TOOLS = sys.stdlib_module_names | {"IPython", "ipykernel", "devwidget"}
_PLUMBING = ("os", "_collections_abc", "collections.abc", Patches.__module__, __name__)


@dataclass(frozen=True)
class Write:
    name: str
    value: str | None
    package: str = ""
    """The package of the code that writes."""
    by_framework: bool = False
    by_library: bool = False
    """Whether an installed package writes. Python's and the shell's functions only do what the user says."""
    is_librarys_own: bool = False
    """Whether that package's code names the variable. `load_dotenv` only passes on the user's."""
    in_library_import: bool = False
    reaches_python: bool = True
    """False for a bare `os.putenv`, which `os.environ` does not reflect."""
    clearing: bool = False
    """Whether this is part of `os.environ.clear()`, after which everything is mostly put back."""


def watch_environment(before_write: Callable[[Write], None], patches: Patches) -> None:
    process = os.getpid()

    def wrap(original: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(original)
        def watched(*args: Any) -> None:
            __tracebackhide__ = True
            if os.getpid() == process and (write := _describe(args, sys._getframe(1))):
                with debugger.unseen():
                    before_write(write)
            original(*args)

        return watched

    patches.set(os, "putenv", wrap(os.putenv))
    patches.set(os, "unsetenv", wrap(os.unsetenv))

    def clear(original: Callable[[Any], None], environ: Any) -> None:
        MutableMapping.clear(environ)
        original(environ)

    if "clear" in vars(type(os.environ)):  # from Python 3.15 on, it does without `unsetenv`
        patches.wrap(type(os.environ), "clear", clear)


def _describe(args: tuple[Any, ...], caller: FrameType) -> Write | None:
    try:
        name, *rest = map(os.fsdecode, args)
    except (TypeError, ValueError):
        return None  # the real function raises the right error
    if not name or "=" in name or "\0" in "".join([name, *rest]):
        return None
    frame, clearing = caller, False
    while frame.f_globals.get("__name__") in _PLUMBING and frame.f_back:
        clearing |= frame.f_code.co_name == "clear"
        frame = frame.f_back
    package = str(frame.f_globals.get("__name__")).partition(".")[0]
    by_library = package not in _USERS_TOOLS and is_installed(frame.f_code.co_filename)
    return Write(
        name,
        rest[0] if rest else None,
        package,
        by_framework=package in frameworks.PACKAGES and frame.f_code.co_name not in _ON_THE_USERS_BEHALF,
        by_library=by_library,
        is_librarys_own=by_library and name in frame.f_code.co_consts,
        in_library_import=_in_library_import(frame),
        reaches_python=frame is not caller,
        clearing=clearing,
    )


def _in_library_import(frame: FrameType) -> bool:
    while not is_top_level(frame.f_code) and frame.f_back:
        frame = frame.f_back
    is_import = is_top_level(frame.f_code) and frame.f_globals.get("__name__") != "__main__"
    return is_import and is_installed(frame.f_code.co_filename)
