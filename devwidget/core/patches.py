"""Replacing attributes of other people's objects, reversibly."""

import functools
from collections.abc import Callable
from typing import Any

from .errors import VanishedName

_INHERITED = object()


class Patches:
    """A series of replacements that can be undone together, last first."""

    def __init__(self) -> None:
        self._undo: list[Callable[[], object]] = []

    def set(self, owner: Any, name: str, replacement: object) -> None:
        """Replace an attribute, or set an entry if `owner` is a dict."""
        if not isinstance(owner, dict):
            _require(owner, name)
        self.add(owner, name, replacement)

    def add(self, owner: Any, name: str, replacement: object) -> None:
        """Set an attribute that the owner need not have had."""
        entries = owner if isinstance(owner, dict) else vars(owner)
        original = entries.get(name, _INHERITED)
        # A class hands out a read-only view of its attributes.
        write = functools.partial(setattr, owner) if isinstance(owner, type) else entries.__setitem__
        erase = functools.partial(delattr, owner) if isinstance(owner, type) else entries.__delitem__
        write(name, replacement)

        def undo() -> None:
            # If someone has wrapped ours since, taking it out would take theirs out too.
            if entries.get(name) is not replacement:
                return
            if original is _INHERITED:
                erase(name)
            else:
                write(name, original)

        self.later(undo)

    def wrap(self, owner: Any, name: str, around: Callable[..., Any]) -> None:
        """Have a function's calls go to `around`, with the function itself as a first argument."""
        _require(owner, name)
        original = getattr(owner, name)

        @functools.wraps(original)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            return around(original, *args, **kwargs)

        self.set(owner, name, wrapper)

    def later(self, undo: Callable[[], object]) -> None:
        self._undo.append(undo)

    def undo(self) -> None:
        while self._undo:
            self._undo.pop()()


def _require(owner: object, name: str) -> None:
    """Raise if an attribute has vanished, since nobody would call its replacement."""
    if not hasattr(owner, name):
        label = getattr(owner, "__name__", type(owner).__name__)
        raise VanishedName(f"this version of {label} has no {name}. For the tested ones, run: %device doctor")
