"""The handlers that `atexit` holds. Only `unregister` shows them, as it compares its argument with each."""

import atexit
from collections.abc import Callable
from typing import Any

from .tricks import self_test


class Matcher:
    """An object that equals each handler which a predicate accepts."""

    def __init__(self, matches: Callable[[Any], object]) -> None:
        self._matches = matches

    def __eq__(self, handler: object) -> bool:
        return bool(self._matches(handler))


def unregister(matches: Callable[[Any], object]) -> None:
    matcher: Any = Matcher(matches)
    atexit.unregister(matcher)


def handlers() -> list[Any]:
    """Return the exit handlers in the order of their registration."""
    registered: list[Any] = []
    unregister(registered.append)
    return registered


@self_test("the exit handlers", otherwise="yours stay behind, which the summary says")
def EXIT_HANDLERS() -> bool:
    samples = [lambda: None, lambda: None]
    for sample in samples:
        atexit.register(sample)
    try:
        return handlers()[-2:] == samples
    finally:
        for sample in samples:
            atexit.unregister(sample)
