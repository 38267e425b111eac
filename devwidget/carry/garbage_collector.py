"""Pausing the garbage collector during a move, apart from whether the user has it on."""

import contextlib
import gc
from collections.abc import Iterator

_after_pauses: list[bool] = []


@contextlib.contextmanager
def without_collections() -> Iterator[None]:
    """Pause the collector. Making many objects that all stay alive would set off useless collections."""
    _after_pauses.append(gc.isenabled())
    gc.disable()
    try:
        yield
    finally:
        if _after_pauses.pop():
            gc.enable()


def is_on() -> bool:
    """Whether the user has the collector on, whatever pause is under way."""
    return _after_pauses[0] if _after_pauses else gc.isenabled()


def turn(on: bool) -> None:
    if _after_pauses:
        _after_pauses[0] = on
    else:
        (gc.enable if on else gc.disable)()
