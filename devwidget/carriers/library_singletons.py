"""Objects that belong to a library, or to its native code, and are not to be copied."""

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
    """Its globals tell, since functools.wraps changes a function's `__module__`."""
    return type(value) is types.FunctionType and is_users(value.__globals__.get("__name__"))


def global_of(module: str, name: str) -> tuple[Any, ...]:
    """A reduce value for the next process's own."""
    return getattr, (Call(importlib.import_module, module), name)


def by_name(kind: type, otherwise: Reducer | None = None) -> Reducer:
    """The instances that libraries keep in their modules are tables' keys, and are compared by identity."""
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
    def refuse(value: object, packing: Packing) -> Any:
        raise Alive(noun)

    return refuse


def native(kind: Any, extension: str, library: str) -> Reducer | None:
    """What a library's native code holds and cannot pickle stays behind."""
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
