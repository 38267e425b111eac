"""The carrier of loggers: their levels, filters and handlers."""

import logging
import sys
from collections.abc import Mapping
from typing import Any

from ... import frameworks
from ...carry.api import Carrier, Packing, Reducer, StateKey, rebuilder
from ...carry.modules.users_objects import holding_users_objects
from ...core.modules import is_library, is_users

_LEVELS = StateKey("levels", "the levels of the loggers")
_KERNELS = ("IPKernelApp", "ipykernel", "traitlets", "tornado", "devwidget", "Comm")


class LoggingCarrier(Carrier):
    is_pure = True

    def reducer(self, kind: type) -> Reducer | None:
        if issubclass(kind, logging.Handler):
            return _reduce_handler
        return (
            (lambda manager, _: (getattr, (logging.Logger, "manager"))) if kind is logging.Manager else None
        )

    def capture(self, shell: Any, variables: Mapping[str, object]) -> dict[StateKey, object]:
        levels, pieces = {}, dict[StateKey, object]()
        for name, logger in {"root": logging.root, **logging.root.manager.loggerDict}.items():
            if isinstance(logger, logging.Logger) and name.partition(".")[0] not in _KERNELS:
                if not _is_frameworks(logger) or logger.level not in (logging.NOTSET, logging.WARNING):
                    levels[name] = (logger.level, logger.propagate, logger.disabled)
                if any(attached := (_handlers(logger), _filters(logger))) or logger is logging.root:
                    pieces[StateKey("handlers", f"the handlers of the logger {name}", name)] = (
                        name,
                        *attached,
                    )
        return {_LEVELS: (levels, logging.root.manager.disable), **pieces}

    def restore(self, key: StateKey, state: Any, shell: Any) -> None:
        if key == _LEVELS:
            _set_levels(*state)
            return
        name, handlers, filters = state
        logger = logging.getLogger(name)
        replaced = [*_handlers(logger), *_filters(logger)]
        handlers = [_counterpart(handler, logger) for handler in handlers]
        logger.handlers = [*(handler for handler in logger.handlers if handler not in replaced), *handlers]
        logger.filters = [
            *(log_filter for log_filter in logger.filters if log_filter not in replaced),
            *filters,
        ]


CARRIER = LoggingCarrier()


def _is_frameworks(logger: logging.Logger) -> bool:
    """Whether a logger is a framework's, set up from the environment, which a switch may change."""
    return logger.name.partition(".")[0] in frameworks.PACKAGES


def _handlers(logger: logging.Logger) -> list[logging.Handler]:
    return [
        handler
        for handler in logger.handlers
        if is_users(type(handler).__module__)
        or isinstance(handler, logging.FileHandler)
        or not (_is_frameworks(logger) or isinstance(handler, logging.NullHandler))
    ]


def _filters(logger: logging.Logger) -> list[Any]:
    users_ids = holding_users_objects(logger.filters, 2)
    return [
        log_filter
        for log_filter in logger.filters
        if id(log_filter) in users_ids or type(log_filter) is logging.Filter
    ]


def _counterpart(handler: logging.Handler, logger: logging.Logger) -> logging.Handler:
    """Return the library's own matching handler here, or else `handler`.

    A library keeps its handler in a global too, so the one that it has made in this process must stay.
    """
    library = sys.modules.get(logger.name.partition(".")[0])
    if library and is_library(library.__name__) and not isinstance(handler, logging.FileHandler):
        for existing in logger.handlers:
            is_alike = type(existing) is type(handler)
            if is_alike and getattr(existing, "stream", None) is getattr(handler, "stream", None):
                existing.level = handler.level
                existing.formatter = handler.formatter
                existing.filters = handler.filters
                return existing
    return handler


def _set_levels(levels: Mapping[str, tuple[int, bool, bool]], threshold: int) -> None:
    for name, (level, propagate, disabled) in levels.items():
        # Making a logger before its library does would give it the wrong class.
        if name in logging.root.manager.loggerDict or name == "root" or level or disabled or not propagate:
            logger = logging.getLogger(name)
            logger.level, logger.propagate, logger.disabled = level, propagate, disabled
    logging.disable(threshold)  # which also clears what the loggers have cached


def _reduce_handler(handler: Any, packing: Packing) -> Any:
    if packing.is_call and isinstance(handler, logging.FileHandler):
        # The file stays the caller's, so a call's lines come back as its output.
        return logging.StreamHandler, (), {"level": handler.level, "formatter": handler.formatter}
    state = {name: value for name, value in vars(handler).items() if name != "lock"}
    return _handler, (type(handler),), state, None, None, _set_handler_state


@rebuilder("logging.handler")
def _handler(kind: type[logging.Handler]) -> logging.Handler:
    handler = object.__new__(kind)
    logging.Handler.__init__(handler)  # for its lock, and so that it is flushed at the end
    return handler


@rebuilder("logging.set_handler_state")
def _set_handler_state(handler: logging.Handler, state: dict[str, Any]) -> None:
    vars(handler).update(state)
    if handler.name:
        handler.set_name(handler.name)
