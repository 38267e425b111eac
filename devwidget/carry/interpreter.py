"""State that lives in modules and in the shell, not in variables."""

import contextlib
import importlib
import linecache
import random
import sys
import types
from collections.abc import Iterable, Mapping
from typing import Any

from .. import frameworks
from ..frameworks.cargo import Step
from ..frameworks.imports import when_imported

_AUTORELOAD = ("enabled", "check_all", "autoload_obj", "modules", "skip_modules")


def random_states() -> list[Step]:
    states = {adapter.name: adapter.random_state() for adapter in frameworks.imported()}
    steps: list[Step] = [(_set_random_states, (random.getstate(), states))]
    if "numpy.random" in sys.modules:
        steps.append((_set_numpy_state, (sys.modules["numpy.random"].get_state(legacy=False),)))
    return steps


def _set_random_states(python: Any, states: Mapping[str, Any]) -> None:
    random.setstate(python)
    for name, state in states.items():
        adapter = frameworks.ADAPTERS[name]
        if state is not None:
            when_imported(name, lambda adapter=adapter, state=state: adapter.set_random_state(state))  # type: ignore[misc]


def _set_numpy_state(state: dict[str, Any]) -> None:
    generators = importlib.import_module("numpy.random")
    generators.set_bit_generator(getattr(generators, state["bit_generator"])())
    generators.set_state(state)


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


def shell_state(shell: Any) -> list[Step]:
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
    return [(_set_shell_state, (shell, own_magics, formats, reloading, shell.ast_node_interactivity))]


def _reloader(shell: Any) -> Any:
    return getattr(shell.magics_manager.registry.get("AutoreloadMagics"), "_reloader", None)


def _set_shell_state(
    shell: Any, own_magics: list[Any], formats: set[str] | None, reloading: dict[str, Any], interactivity: str
) -> None:
    shell.ast_node_interactivity = interactivity
    for function, kind, name in own_magics:
        shell.register_magic_function(function, kind, name)
    if formats:
        with contextlib.suppress(ImportError):
            from matplotlib_inline.config import InlineBackend

            InlineBackend.instance(parent=shell).figure_formats = formats
    if reloader := _reloader(shell):
        vars(reloader).update(reloading)


def shell_setup(shell: Any) -> dict[str, Any]:
    extensions = sorted(shell.extension_manager.loaded - {"devwidget"})
    backend = dict.get(sys.modules["matplotlib"].rcParams, "backend") if "matplotlib" in sys.modules else None
    return {"extensions": extensions, "widget_plots": "ipympl" in str(backend) or backend == "widget"}


def set_up_shell(setup: Mapping[str, Any], shell: Any) -> list[str]:
    """Returns the extensions that could not be loaded."""
    missing = []
    for name in setup["extensions"]:
        try:
            shell.extension_manager.load_extension(name)
        except Exception:
            missing.append(name)
    if setup["widget_plots"]:
        with contextlib.suppress(Exception):
            shell.enable_matplotlib("widget")
    return missing
