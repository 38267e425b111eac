"""The state of the IPython shell."""

import contextlib
import linecache
import re
import sys
import types
from collections.abc import Iterable, Mapping
from typing import Any

from ..frameworks.carrier import Carrier, Reducer
from .setup import ShellSetup

_AUTORELOAD = ("enabled", "check_all", "autoload_obj", "modules", "skip_modules")


class ShellCarrier(Carrier):
    def reducer(self, kind: type) -> Reducer | None:
        is_shell = any(base.__name__ == "InteractiveShell" for base in kind.__mro__)
        return (lambda shell, _: (sys.modules["IPython"].get_ipython, ())) if is_shell else None

    def capture(self, shell: Any, variables: Mapping[str, object]) -> dict[str, object]:
        if shell is None:
            return {}
        own_magics = [
            (function, kind, name)
            for kind, table in shell.magics_manager.magics.items()
            for name, function in table.items()
            if type(function) is types.FunctionType and function.__globals__ is shell.user_ns
        ]
        inline = getattr(sys.modules.get("matplotlib_inline.config"), "InlineBackend", None)
        formats = set(inline.instance().figure_formats) if inline and inline.initialized() else None
        reloader = _reloader(shell)
        reloading = {name: getattr(reloader, name) for name in _AUTORELOAD if hasattr(reloader, name)}
        return {
            "the shell's settings and magics": (own_magics, formats, reloading, shell.ast_node_interactivity)
        }

    def restore(self, label: str, state: Any, shell: Any) -> None:
        own_magics, formats, reloading, shell.ast_node_interactivity = state
        for function, kind, name in own_magics:
            shell.register_magic_function(function, kind, name)
        if formats:
            with contextlib.suppress(ImportError):
                from matplotlib_inline.config import InlineBackend

                InlineBackend.instance(parent=shell).figure_formats = formats
        if reloader := _reloader(shell):
            vars(reloader).update(reloading)


CARRIER = ShellCarrier()


def _reloader(shell: Any) -> Any:
    return getattr(shell.magics_manager.registry.get("AutoreloadMagics"), "_reloader", None)


def sources(files: Iterable[str], shell: Any) -> dict[str, tuple[list[str], int | None]]:
    """The text and cell number of the files that exist only in this process."""
    numbers = getattr(getattr(shell, "compile", None), "_filename_map", {})
    entries: dict[str, Any] = {name: linecache.cache.get(name, ()) for name in files}
    return {
        name: (entry[2], numbers.get(name))
        for name, entry in entries.items()
        if len(entry) == 4 and entry[1] is None
    }


def restore_sources(saved: Mapping[str, tuple[list[str], int | None]], shell: Any) -> None:
    for name, (lines, number) in saved.items():
        linecache.cache[name] = (sum(map(len, lines)), None, lines, name)
        if number is not None:
            getattr(shell.compile, "_filename_map", {})[name] = number


def shell_setup(shell: Any) -> ShellSetup:
    extensions = sorted(shell.extension_manager.loaded - {"devwidget"})
    backend = dict.get(sys.modules["matplotlib"].rcParams, "backend") if "matplotlib" in sys.modules else None
    return ShellSetup(extensions, "ipympl" in str(backend) or backend == "widget")


def set_up_shell(setup: ShellSetup, shell: Any) -> list[str]:
    """Returns the extensions that could not be loaded."""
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


def forget_results(shell: Any) -> None:
    """Let go of what pins memory besides the variables."""
    shell.displayhook.flush()
    for name in ["_", "__", "___", *(name for name in shell.user_ns_hidden if re.fullmatch(r"_\d+", name))]:
        shell.user_ns.pop(name, None)
        shell.user_ns_hidden.pop(name, None)
    shell.last_execution_result = None
    for name in ("last_exc", "last_type", "last_value", "last_traceback"):
        vars(sys).pop(name, None)
    for formatter in (shell.InteractiveTB, shell.SyntaxTB):
        vars(formatter).update(
            {name: None for name in ("tb", "last_syntax_error") if name in vars(formatter)}
        )
