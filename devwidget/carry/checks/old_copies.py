"""Finding the objects that both a replaced and a kept variable hold, when a save is loaded over them.

The save brings its own copy of each, so the kept variable would go on with an object that nothing else sees.
"""

import enum
import functools
import gc
import sys
import types
from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import Any

from ... import carriers
from ...core.modules import is_users, users_modules
from ...core.walk import (
    attributes,
    direct_parts,
    for_each_class,
    is_globals,
    is_plumbing,
    reachable,
    walk,
)
from ..api import ArrayFacts

_PLAIN = (list, dict, set, tuple)
_CODE = (types.FunctionType, types.BuiltinFunctionType, types.MethodType, functools.partial)
_FIXED = (tuple, frozenset, types.CellType, *_CODE)
"""Kinds that cannot change themselves, and count only for what they hold."""
_VALUES = (type, enum.Enum, str, int, float, types.MappingProxyType)
_COPY_ON_WRITE = ("pandas", "polars", "pyarrow", "datasets")
"""Packages whose tables share memory only for as long as nobody could tell."""
_KERNELS = ("IPython", "ipykernel", "comm", "logging", "devwidget", "asyncio", "tornado", "zmq")


class ReplacedParts:
    """The changeable objects inside the variables that a load replaces."""

    def __init__(self, values: Mapping[str, object]) -> None:
        self._carriers, self._values = list(carriers.present().values()), set(map(id, values.values()))
        self._owners: dict[Hashable, str] = {}
        seen: set[int] = set()
        for name, value in values.items():
            for part in self._held_by(value, seen):
                self._owners.update(dict.fromkeys(self._keys(part), name))
        self._holding_none: set[int] = set()

    def owner_of_part(self, value: object) -> str | None:
        """Return the replaced variable of which the value holds a part, or None."""
        visited = []
        for part in self._held_by(value, self._holding_none):
            visited.append(id(part))
            for key in self._keys(part):
                if key in self._owners and not self._is_everyones(part):
                    self._holding_none.difference_update(visited)
                    return self._owners[key]
        return None

    def _keys(self, part: Any) -> list[Hashable]:
        """Return the keys that stand for a part's state. Views of one array have a key in common."""
        if facts := self._facts(part):
            if not hasattr(type(part), "__iadd__"):  # such an array never changes
                return []
            base = getattr(part, "base", None) if facts.framework == "numpy" else None
            return [id(part), facts.key, *(self._keys(base) if base is not None else ())]
        return [id(part)] if _can_change(type(part)) else []

    def _is_everyones(self, part: object) -> bool:
        """Whether a part is a library's own. A library may also hold a variable, as pyplot does a figure."""
        if id(part) in self._libraries_globals:
            return True
        is_work = id(part) in self._values or ((facts := self._facts(part)) and facts.framework != "numpy")
        return not is_work and id(part) in self._held_by_libraries

    def _facts(self, part: object) -> ArrayFacts | None:
        if type(part) in _PLAIN:
            return None
        return next(filter(None, (carrier.facts(part) for carrier in self._carriers)), None)

    def _held_by(self, value: Any, seen: set[int]) -> Iterator[object]:
        """Yield the value and all that it holds, short of what is in `seen`, which grows."""
        roots = [value]
        if issubclass(type(value), type) and is_users(value.__module__):  # but not for each of its instances
            roots += [part for name, part in vars(value).items() if not name.startswith("_")]
        return walk(
            roots, lambda part: () if self._facts(part) else _parts(part), skip=_is_beyond_notebook, seen=seen
        )

    @functools.cached_property
    def _libraries_globals(self) -> dict[int, object]:
        skipped = {"__main__", "builtins", *users_modules()}  # `builtins._` is the last result
        # By its own name, since multiprocessing lists the notebook a second time.
        scopes = [getattr(module, "__dict__", {}) for module in list(sys.modules.values())]
        scopes = [scope for scope in scopes if scope.get("__name__") not in skipped]
        values = [value for scope in scopes for value in list(scope.values())]
        classes = {id(value): value for value in values if issubclass(type(value), type)}
        values += [value for cls in classes.values() for value in list(vars(cls).values())]
        return {id(value): value for value in values}

    @functools.cached_property
    def _held_by_libraries(self) -> set[int]:
        def is_beyond(part: object) -> bool:
            return id(part) in self._values or is_plumbing(part) or is_users(type(part).__module__)

        return set(map(id, reachable(list(self._libraries_globals.values()), skip=is_beyond)))


def _is_beyond_notebook(part: object) -> bool:
    return _is_kernels(type(part)) or is_globals(part)


def _parts(value: Any) -> Iterable[object]:
    kind = type(value)
    if kind is types.FunctionType:
        return direct_parts(value)
    if issubclass(kind, _VALUES):
        return ()
    if _is_entered(kind):
        return gc.get_referents(value)
    return attributes(value).values() if is_users(kind.__module__) else ()


@for_each_class
def _is_kernels(kind: type) -> bool:
    is_process = issubclass(kind, types.ModuleType | types.FrameType | types.CodeType)
    return is_process or str(kind.__module__).partition(".")[0] in _KERNELS


@for_each_class
def _can_change(kind: type) -> bool:
    """Whether instances are mutable, judged by hashing by identity. A user's class may hash only a name."""
    if issubclass(kind, (*_VALUES, *_FIXED)) or kind is object:
        return False
    if is_users(kind.__module__) and kind.__setattr__ is object.__setattr__:
        return True
    return kind.__hash__ in (None, object.__hash__)


@for_each_class
def _is_entered(kind: type) -> bool:
    is_table = str(kind.__module__).partition(".")[0] in _COPY_ON_WRITE
    return issubclass(kind, _FIXED) or (_can_change(kind) and not is_table)
