"""Replacing attributes of other people's objects, reversibly."""

from collections.abc import Callable
from typing import Any

_INHERITED = object()


class Patches:
    def __init__(self) -> None:
        self._undo: list[Callable[[], object]] = []

    def set(self, owner: Any, name: str, replacement: object) -> None:
        """Replace an attribute, or an entry if `owner` is a dict."""
        entries = owner if isinstance(owner, dict) else vars(owner)
        original = entries.get(name, _INHERITED)
        entries[name] = replacement

        def undo() -> None:
            # If someone has wrapped ours since, taking it out would take theirs out too.
            if entries.get(name) is not replacement:
                return
            if original is _INHERITED:
                del entries[name]
            else:
                entries[name] = original

        self.later(undo)

    def later(self, undo: Callable[[], object]) -> None:
        self._undo.append(undo)

    def undo(self) -> None:
        while self._undo:
            self._undo.pop()()
