"""Finding what has been attached to libraries' modules and classes, wherever the code that did it is."""

import functools
import gc
import itertools
import operator
import sys
import types
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from ...core.modules import is_library, is_users
from ...core.walk import ATOMS
from ..instances import is_native
from .sources import Address, address_of

_NO_WRAPPERS = {*ATOMS, types.FunctionType, type, dict, list, tuple, set, frozenset}


def users_objects(values: Sequence[Any]) -> set[int]:
    """The ids of the user's functions, classes and instances among very many values."""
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
    """The ids of those that are the user's, or hold something of the user's within a few steps."""
    found = users_objects(values)
    holders = [
        one for one in values if gc.is_tracked(one) and not issubclass(type(one), type | types.ModuleType)
    ]
    if depth and holders and (inner := holding_users_objects(_parts(holders), depth - 1)):
        found.update(id(one) for one in holders if not inner.isdisjoint(map(id, _parts([one]))))
    return found


def _parts(values: Sequence[Any]) -> list[Any]:
    others = [one for one in values if type(one) is not types.FunctionType]
    cells = [cell for one in values if type(one) is types.FunctionType for cell in one.__closure__ or ()]
    return [
        one for one in gc.get_referents(*others, *cells) if type(one) is not dict or "__builtins__" not in one
    ]


def attached(packages: Collection[str], closures: Mapping[str, frozenset[str]]) -> Iterator[Address]:
    """The user's objects in the public modules of these packages and in their classes.

    Likewise the `closures` that a library's function has put there, and what it has assigned beside them.
    """
    modules = [
        module
        for name, module in list(sys.modules.items())
        if name.partition(".")[0] in packages and "._" not in name and is_library(name)
        if issubclass(type(module), types.ModuleType)
    ]
    in_modules = _values(modules)
    classes = {id(one): one for one in in_modules if issubclass(type(one), type)}
    changeable = [cls for cls in classes.values() if not is_native(cls)]
    in_classes = _values(changeable)
    wrappers = [one for one in in_classes if type(one) not in _NO_WRAPPERS and hasattr(type(one), "__get__")]
    marked = users_objects([*in_modules, *in_classes]) | holding_users_objects(wrappers, 2)
    marked |= holding_users_objects([one for one in in_classes if type(one) in (dict, list) and one], 1)
    functions = (
        [one for one in (*in_modules, *in_classes) if type(one) is types.FunctionType] if closures else []
    )
    made = {id(one): closures[name] for one in functions if (name := one.__code__.co_qualname) in closures}
    wanted = marked | made.keys()
    for owner in (*modules, *changeable) if wanted else ():
        scope = vars(owner)
        if not wanted.isdisjoint(map(id, scope.values())) and (address := address_of(owner)):
            names = {name for name, value in scope.items() if id(value) in marked and "cache" not in name}
            for name, value in scope.items():
                if name in made.get(id(value), ()):
                    names |= made[id(value)] & scope.keys()
            is_class = bool(address.path)
            yield from (
                address.inside(name) for name in sorted(names) if is_class or not name.startswith("_")
            )


def _values(owners: Iterable[Any]) -> list[Any]:
    return list(itertools.chain.from_iterable(list(vars(owner).values()) for owner in owners))
