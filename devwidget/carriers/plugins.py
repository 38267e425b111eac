"""The carriers that libraries supply through the entry point `devwidget.carriers`."""

import functools
import importlib.metadata
from collections.abc import Mapping
from typing import Any

from ..carry.api import Carrier, Reducer, StateKey


@functools.cache
def installed() -> dict[str, importlib.metadata.EntryPoint]:
    """Return the entry points by the name of their library's module."""
    return {entry.name: entry for entry in importlib.metadata.entry_points(group="devwidget.carriers")}


class Supplied(Carrier):
    """The carrier around a library's plugin, which has any of `reduce`, `get_state` and `set_state`."""

    is_pure = True
    is_vouched_for = False

    def __init__(self, library: str) -> None:
        self._library = library

    @functools.cached_property
    def _supplied(self) -> Any:
        return installed()[self._library].load()

    def reducer(self, kind: type) -> Reducer | None:
        packages = {str(base.__module__).partition(".")[0] for base in kind.__mro__}
        return self._reduce if self._library.partition(".")[0] in packages else None

    def _reduce(self, value: object, _: object) -> Any:
        reduced = self._supplied.reduce(value) if hasattr(self._supplied, "reduce") else None
        return NotImplemented if reduced is None else reduced

    def capture(self, shell: Any, variables: Mapping[str, object]) -> dict[StateKey, object]:
        has_state = hasattr(self._supplied, "get_state")
        return (
            {StateKey("state", f"{self._library}'s own state"): self._supplied.get_state()}
            if has_state
            else {}
        )

    def restore(self, key: StateKey, state: Any, shell: Any) -> None:
        self._supplied.set_state(state)
