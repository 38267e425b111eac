"""Pieces of a library's state that fail to be read, each of which stays behind alone."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NoReturn

from .errors import DeviceError, describe


@dataclass(frozen=True)
class Unreadable:
    """Stands for a piece of state or an option that could not be read. Pickling it gets it named."""

    error: Exception

    def __reduce__(self) -> NoReturn:
        # Its own error would get a traceback, whose frames hold this, and all else, until a collection.
        raise DeviceError(describe(self.error))


def read_each(readers: Mapping[str, Callable[[], object]]) -> dict[str, object]:
    """Read pieces of a library's state, so that one which fails stays behind alone."""
    pieces = {}
    for label, read in readers.items():
        try:
            pieces[label] = read()
        except Exception as error:
            pieces[label] = Unreadable(error)
    return pieces
