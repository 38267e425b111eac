"""The numbers and strings that code compares with `is`. Pickle writes those by value, and asks nobody."""

import gc
import importlib
import itertools
import pickle
import sys
from typing import Any

from ..snapshot.record_buffer import RecordBuffer

CAN_GIVE_WAY = True  # see worker/giving_way.py

_NAN = pickle.dumps(float("nan"), 2)[2:-1]
_KNOWN = {"numpy.nan": _NAN, "math.nan": _NAN, "argparse.SUPPRESS": b"==SUPPRESS=="}
"""The name of each such value, with the bytes that stand for it in a pickle."""
_MARKERS_CLASSES = {("dataclasses", "_MISSING_TYPE"), ("dataclasses", "_KW_ONLY_TYPE")}
"""The classes that Python 3.15 lacks. Saves name them beside their markers, which are found by name."""
_CONTAINERS = (list, tuple, dict, set, frozenset)


def here() -> dict[int, str]:
    """Return the names of the known values by their ids in this process."""
    homes = ((name, sys.modules.get(name.partition(".")[0])) for name in _KNOWN)
    return {id(getattr(home, name.partition(".")[2], name)): name for name, home in homes if home}


def are_in(stream: RecordBuffer, root: object, held: list[Any]) -> bool:
    """Whether a pickle of `root`, with the `held` objects in its memo, has copied a known value."""
    if not stream.has_any(_NAN, _KNOWN["argparse.SUPPRESS"]):
        return False
    known_ids, containers = here().keys(), (value for value in held if type(value) in _CONTAINERS)
    parts = itertools.chain.from_iterable(map(gc.get_referents, containers))
    return id(root) in known_ids or not known_ids.isdisjoint(map(id, parts))


def load(name: str) -> object:
    module, _, attribute = name.partition(".")
    return getattr(importlib.import_module(module), attribute)


def is_gone(module: str, name: str) -> bool:
    """Whether a name is that of a marker's class which this Python lacks. `object` will do for it."""
    return (module, name) in _MARKERS_CLASSES and not hasattr(importlib.import_module(module), name)


class Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        return object if is_gone(module, name) else super().find_class(module, name)

    def persistent_load(self, name: str) -> object:
        return load(name)
