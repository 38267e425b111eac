"""The global settings of libraries that notebooks commonly change."""

import contextlib
import logging
import sys
import warnings
from collections.abc import Mapping
from typing import Any

from ..frameworks.cargo import Step
from .definitions import is_importable


def library_state(variables: Mapping[str, object]) -> list[Step]:
    steps: list[Step] = []
    if matplotlib := sys.modules.get("matplotlib"):
        now, at_import = (dict(dict.items(one)) for one in (matplotlib.rcParams, matplotlib.rcParamsOrig))
        changes = {name: now[name] for name in now.keys() - {"backend"} if now[name] != at_import.get(name)}
        steps += [(_set_rc_params, (changes,))] * bool(changes)
    if numpy := sys.modules.get("numpy"):
        steps.append((_set_numpy_options, (numpy.get_printoptions(), numpy.geterr())))
    if hasattr(sklearn := sys.modules.get("sklearn"), "get_config") and sklearn:
        steps.append((_set_sklearn_config, (sklearn.get_config(),)))
    if config := sys.modules.get("pandas._config.config"):
        with warnings.catch_warnings(action="ignore"):  # reading a deprecated option warns
            values = {
                name: (config.get_option(name), one.defval)
                for name, one in config._registered_options.items()
            }
        steps.append(
            (_set_pandas_options, ({name: now for name, (now, first) in values.items() if now != first},))
        )
    for logger in {logging.root, *(one for one in variables.values() if type(one) is logging.Logger)}:
        outputs = [(place, one.level, one.formatter) for one in logger.handlers if (place := _output_of(one))]
        steps.append((_set_logger, (logger, logger.level, logger.propagate, outputs)))
    # A category goes by name, so that a filter which a library set does not import that library.
    in_force: Any = warnings.filters
    filters = [
        (*one[:2], one[2].__module__, one[2].__name__, *one[3:]) for one in in_force if is_importable(one[2])
    ]
    return [*steps, (_add_warning_filters, (filters,))]


def _set_rc_params(changes: Mapping[str, Any]) -> None:
    import matplotlib

    matplotlib.rcParams.update({name: changes[name] for name in changes if name in matplotlib.rcParams})


def _set_numpy_options(printing: dict[str, Any], errors: dict[str, Any]) -> None:
    import numpy

    numpy.set_printoptions(
        **{name: printing[name] for name in printing.keys() & numpy.get_printoptions().keys()}
    )
    numpy.seterr(**errors)


def _set_sklearn_config(config: dict[str, Any]) -> None:
    if sklearn := sys.modules.get("sklearn"):
        sklearn.set_config(**{name: config[name] for name in config.keys() & sklearn.get_config().keys()})


def _set_pandas_options(changes: Mapping[str, Any]) -> None:
    for name, value in changes.items():
        with contextlib.suppress(KeyError), warnings.catch_warnings(action="ignore"):  # another version's
            sys.modules["pandas"].set_option(name, value)


def _output_of(handler: logging.Handler) -> tuple[str, str | None] | None:
    """A stream's name, or a file's path and encoding."""
    if type(handler) is logging.FileHandler:
        return handler.baseFilename, handler.encoding
    stream = handler.stream if type(handler) is logging.StreamHandler else None
    return next(((name, None) for name in ("stdout", "stderr") if stream is getattr(sys, name)), None)


def _set_logger(logger: logging.Logger, level: int, propagate: bool, outputs: list[Any]) -> None:
    logger.setLevel(level)
    logger.propagate = propagate
    logger.handlers = [one for one in logger.handlers if not _output_of(one)]
    for (place, encoding), threshold, formatter in outputs:
        handler: logging.Handler
        if place in ("stdout", "stderr"):
            handler = logging.StreamHandler(getattr(sys, place))
        else:  # only ever appended to, whatever its first mode was
            handler = logging.FileHandler(place, "a", encoding, delay=True)
        handler.setLevel(threshold)
        handler.setFormatter(formatter)
        logger.addHandler(handler)


def _add_warning_filters(filters: list[Any]) -> None:
    for action, message, home, name, module, line in reversed(filters):
        if category := getattr(sys.modules.get(home), name, None):
            patterns = [getattr(one, "pattern", one) or "" for one in (message, module)]
            warnings.filterwarnings(action, patterns[0], category, patterns[1], line)
