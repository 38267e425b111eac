"""The extensions and the plotting backend that the next shell needs before the variables arrive."""

import contextlib
import sys
from typing import Any

from ..core.modules import is_users
from .modules import imports
from .setup import ShellSetup

CAN_GIVE_WAY = True  # see worker/giving_way.py


def own_extensions(shell: Any) -> list[str]:
    """Return the user's extensions. They are not loaded again: their modules, magics and hooks all follow."""
    loaded = shell.extension_manager.loaded
    return sorted(name for name in loaded if is_users(name) and not imports.is_imported_again(name))


def capture(shell: Any) -> ShellSetup:
    extensions = sorted(shell.extension_manager.loaded - {"devwidget", *own_extensions(shell)})
    backend = dict.get(sys.modules["matplotlib"].rcParams, "backend") if "matplotlib" in sys.modules else None
    return ShellSetup(extensions, "ipympl" in str(backend) or backend == "widget")


def apply(setup: ShellSetup, shell: Any) -> list[str]:
    """Load the extensions and set the plotting backend. Return the extensions that could not be loaded."""
    missing = []
    for name in setup.extensions:
        try:
            shell.extension_manager.load_extension(name)
        except Exception:
            missing.append(name)
    if setup.widget_plots:
        with contextlib.suppress(Exception):
            shell.enable_matplotlib("widget")
    return missing
