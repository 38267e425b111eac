"""Reducers for objects that belong to a library, or to its native code, and must not be copied."""

import copyreg
import importlib
import sys
import types
from collections.abc import Iterator
from typing import Any

from ..carry.api import Alive, Call, Packing, Reducer
from ..core.modules import is_library, is_users
from ..core.walk import own_dict


def library_globals(prefix: str = "") -> Iterator[tuple[str, dict[str, Any]]]:
    for name, module in list(sys.modules.items()):
        if name.startswith(prefix) and issubclass(type(module), types.ModuleType) and is_library(name):
            yield name, dict(vars(module))


def is_users_function(value: object) -> bool:
    """Whether a value is a user's function, by its globals: functools.wraps changes `__module__`."""
    return type(value) is types.FunctionType and is_users(value.__globals__.get("__name__"))


def global_of(module: str, name: str) -> tuple[Any, ...]:
    """Return a reduce value that looks up a module's global in the next process."""
    return getattr, (Call(importlib.import_module, module), name)


def by_name(kind: type, otherwise: Reducer | None = None) -> Reducer:
    """Return a reducer that looks up by name the instances which libraries keep in their modules.

    Such instances are tables' keys, and are compared by identity. Any other goes to `otherwise`.
    """
    homes: dict[int, tuple[str, str]] = {}
    for module, scope in library_globals():
        for name, value in scope.items():
            if type(value) is kind:
                # A module is listed once its import has ended, so the first is the one that made it.
                homes.setdefault(id(value), (module, name))

    def reduce(value: object, packing: Packing) -> Any:
        if id(value) in homes and not any(map(is_users_function, (own_dict(value) or {}).values())):
            packing.note_package(homes[id(value)][0])
            return global_of(*homes[id(value)])
        return otherwise(value, packing) if otherwise else NotImplemented

    return reduce


def alive(noun: str) -> Reducer:
    """Return a reducer that leaves every object behind, under this noun."""

    def refuse(value: object, packing: Packing) -> Any:
        raise Alive(noun)

    return refuse


def native(kind: Any, extension: str, library: str) -> Reducer | None:
    """Return a reducer that leaves behind the unpicklable objects of a native extension's class, or None."""
    exported = vars(sys.modules[extension])  # a class from there may claim to be from the public module
    is_native = any(
        str(cls.__module__).startswith(extension) or exported.get(cls.__name__) is cls for cls in kind.__mro__
    )
    if not is_native or kind in copyreg.dispatch_table or kind.__reduce__ is not object.__reduce__:
        return None

    def reduce(value: Any, packing: Packing) -> Any:
        try:
            value.__reduce_ex__(5)
        except (TypeError, RuntimeError):
            raise Alive(f"{library} {kind.__name__.lstrip('_')}") from None
        return NotImplemented

    return reduce
