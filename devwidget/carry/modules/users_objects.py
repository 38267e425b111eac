"""Telling the user's functions, classes and instances among what libraries hold."""

import functools
import gc
import itertools
import operator
import types
from collections.abc import Collection, Sequence
from typing import Any

from ...core.modules import is_users


def users_objects(values: Sequence[Any]) -> set[int]:
    """Return the ids of the user's functions, classes and instances among very many values."""
    kinds = list(map(type, values))

    def of_kinds(wanted: Collection[type]) -> list[Any]:
        return list(itertools.compress(values, map(wanted.__contains__, kinds)))

    belongs = functools.cache(is_users)
    functions = of_kinds({types.FunctionType})
    # Its globals tell, since functools.wraps changes a function's `__module__`.
    homes = list(
        map(dict.get, map(operator.attrgetter("__globals__"), functions), itertools.repeat("__name__"))
    )
    users_homes = set(filter(belongs, set(homes)))
    distinct = set(kinds)
    classes = of_kinds({kind for kind in distinct if issubclass(kind, type)})
    return {
        *map(id, itertools.compress(functions, map(users_homes.__contains__, homes))),
        *(id(cls) for cls in classes if belongs(str(cls.__module__))),
        *map(id, of_kinds({kind for kind in distinct if belongs(str(kind.__module__))})),
    }


def holding_users_objects(values: Sequence[Any], depth: int) -> set[int]:
    """Return the ids of the values that are the user's, or hold a user's object within `depth` steps."""
    ids = users_objects(values)
    holders = [
        value
        for value in values
        if gc.is_tracked(value) and not issubclass(type(value), type | types.ModuleType)
    ]
    if depth and holders and (inner := holding_users_objects(parts_of(holders), depth - 1)):
        ids.update(id(holder) for holder in holders if not inner.isdisjoint(map(id, parts_of([holder]))))
    return ids


def parts_of(values: Sequence[Any]) -> list[Any]:
    others = [value for value in values if type(value) is not types.FunctionType]
    cells = [
        cell for value in values if type(value) is types.FunctionType for cell in value.__closure__ or ()
    ]
    return [
        part
        for part in gc.get_referents(*others, *cells)
        if type(part) is not dict or "__builtins__" not in part
    ]
