"""Seeing each module's import begin and end, whichever finder and loader it has."""

import contextlib
import importlib
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from typing import Any

from ..core.patches import Patches
from .tricks import self_test

_BOOTSTRAP: Any = vars(importlib)["_bootstrap"]


@self_test("the loading of modules", otherwise="libraries are imported a second time, to find their changes")
def LOADING() -> bool:
    callers = _BOOTSTRAP._find_and_load_unlocked.__code__.co_names
    return "_load_unlocked" in callers and _BOOTSTRAP._load_unlocked.__code__.co_argcount == 1


def surround(
    patches: Patches, context: Callable[[ModuleSpec], contextlib.AbstractContextManager[Any]]
) -> None:
    """Run the loading of every module within `context`."""
    original = _BOOTSTRAP._load_unlocked

    def load(spec: ModuleSpec) -> Any:
        with context(spec):
            return original(spec)

    # Tracebacks and a warning's `stacklevel` pass over the frames of importlib's file.
    load.__code__ = load.__code__.replace(
        co_filename=sys.intern(_BOOTSTRAP._handle_fromlist.__code__.co_filename)
    )
    patches.set(_BOOTSTRAP, "_load_unlocked", load)
