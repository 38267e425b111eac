"""The root logger, and the loggers that variables hold."""

import logging
import sys
from collections.abc import Mapping
from typing import Any

from ..frameworks.carrier import Carrier


class LoggingCarrier(Carrier):
    def capture(self, shell: Any, variables: Mapping[str, object]) -> dict[str, object]:
        pieces: dict[str, object] = {}
        for logger in {logging.root, *(one for one in variables.values() if type(one) is logging.Logger)}:
            outputs = [
                (place, one.level, one.formatter) for one in logger.handlers if (place := _output_of(one))
            ]
            pieces[f"the level of the logger {logger.name}"] = (
                logger,
                (logger.level, logger.propagate),
                None,
            )
            pieces[f"the handlers of the logger {logger.name}"] = (logger, None, outputs)
        return pieces

    def restore(self, label: str, state: Any, shell: Any) -> None:
        logger, level, outputs = state
        if level:
            logger.setLevel(level[0])
            logger.propagate = level[1]
        else:
            _set_handlers(logger, outputs)


CARRIER = LoggingCarrier()


def _output_of(handler: logging.Handler) -> tuple[str, str | None] | None:
    """A stream's name, or a file's path and encoding."""
    if type(handler) is logging.FileHandler:
        return handler.baseFilename, handler.encoding
    stream = handler.stream if type(handler) is logging.StreamHandler else None
    return next(((name, None) for name in ("stdout", "stderr") if stream is getattr(sys, name)), None)


def _set_handlers(logger: logging.Logger, outputs: list[Any]) -> None:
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
