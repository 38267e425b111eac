"""Pieces of a library's state that fail to be read, each of which stays behind alone."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NoReturn, TypeVar

from .errors import DeviceError, describe

Key = TypeVar("Key")


@dataclass(frozen=True)
class Unreadable:
    """A stand-in for state or an option that could not be read. Pickling it fails, so the loss is named."""

    error: Exception

    def __reduce__(self) -> NoReturn:
        # Raising `self.error` would give it a traceback, whose frames hold everything until a collection.
        raise DeviceError(describe(self.error))


def read_each(readers: Mapping[Key, Callable[[], object]]) -> dict[Key, object]:
    """Read pieces of a library's state, so that one which fails stays behind alone."""
    pieces = {}
    for key, read in readers.items():
        try:
            pieces[key] = read()
        except Exception as error:
            pieces[key] = Unreadable(error)
    return pieces
