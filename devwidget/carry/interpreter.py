"""State that lives in modules and in the shell, not in variables."""

import contextlib
import importlib
import linecache
import logging
import random
import sys
import warnings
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


def library_state(variables: Mapping[str, object]) -> list[Step]:
    steps: list[Step] = []
    if matplotlib := sys.modules.get("matplotlib"):
        now, at_import = (dict(dict.items(one)) for one in (matplotlib.rcParams, matplotlib.rcParamsOrig))
        changes = {
            name: value for name, value in now.items() if name != "backend" and value != at_import.get(name)
        }
        steps += [(_set_rc_params, (changes,))] * bool(changes)
    if numpy := sys.modules.get("numpy"):
        steps.append((_set_numpy_options, (numpy.get_printoptions(), numpy.geterr())))
    if frameworks.ADAPTERS["jax"].module:
        from ..frameworks.jax_carrier import global_mesh

        steps += [(_set_mesh, (mesh,))] if (mesh := global_mesh()) is not None else []
    for logger in {logging.root, *(one for one in variables.values() if type(one) is logging.Logger)}:
        streams = [
            ("stdout" if handler.stream is sys.stdout else "stderr", handler.level, handler.formatter)
            for handler in logger.handlers
            if type(handler) is logging.StreamHandler and handler.stream in (sys.stdout, sys.stderr)
        ]
        steps.append((_set_logger, (logger, logger.level, logger.propagate, streams)))
    ignored = [one for one in warnings.filters if one[2].__module__ == "builtins"]
    return [*steps, (_add_warning_filters, (ignored,))]


def _set_rc_params(changes: Mapping[str, Any]) -> None:
    import matplotlib

    matplotlib.rcParams.update(
        {name: value for name, value in changes.items() if name in matplotlib.rcParams}
    )


def _set_numpy_options(printing: dict[str, Any], errors: dict[str, Any]) -> None:
    import numpy

    numpy.set_printoptions(
        **{name: printing[name] for name in printing.keys() & numpy.get_printoptions().keys()}
    )
    numpy.seterr(**errors)


def _set_mesh(mesh: Any) -> None:
    sys.modules["jax"].set_mesh(mesh)


def _set_logger(
    logger: logging.Logger, level: int, propagate: bool, streams: list[tuple[str, int, Any]]
) -> None:
    logger.setLevel(level)
    logger.propagate = propagate
    logger.handlers = [one for one in logger.handlers if type(one) is not logging.StreamHandler]
    for name, threshold, formatter in streams:
        handler = logging.StreamHandler(getattr(sys, name))
        handler.setLevel(threshold)
        handler.setFormatter(formatter)
        logger.addHandler(handler)


def _add_warning_filters(filters: list[Any]) -> None:
    for action, message, category, module, line in reversed(filters):
        patterns = [getattr(one, "pattern", one) or "" for one in (message, module)]
        warnings.filterwarnings(action, patterns[0], category, patterns[1], line)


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
        if getattr(function, "__globals__", None) is shell.user_ns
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
