"""Reducers for descriptors, sentinels, lazy imports and sort keys, which modules and classes declare.

Pickle knows these only by a name, which a module that goes by value does not have yet, or not at all.
"""

import functools
import gc
import importlib
import sys
import types
from typing import Any

from ...compat import lazy_imports
from ...core.modules import is_library
from ...core.walk import walk
from ..api import Packing, Reducer, blank, rebuilder
from ..reducer_helpers import built
from . import definitions
from .instances import is_native

_KEY = type(functools.cmp_to_key(min))


def is_unexported(cls: type) -> bool:
    """Whether no module has a name for a native class, such as that of a dict's keys."""
    return (
        is_native(cls) and not definitions.is_importable(cls) and id(cls) not in map(id, vars(types).values())
    )


@rebuilder("python.unexported_class")
def unexported_class(module: str, name: str) -> type:
    """Find a compiled class that its module does not offer under its name."""
    importlib.import_module(module)
    for cls in walk([object], lambda cls: filter(is_native, type.__subclasses__(cls)), nearest_first=True):
        if (cls.__module__, cls.__qualname__) == (module, name):
            return cls
    raise LookupError(f"{module} has no class {name} there")


def reducer(kind: type) -> Reducer | None:
    if kind is _KEY:
        return _reduce_key
    if kind.__module__ == "builtins":
        return {"sentinel": _reduce_sentinel, "lazy_import": _reduce_lazy_import}.get(kind.__name__)
    is_subclass = issubclass(kind, property | classmethod | staticmethod) and kind.__module__ != "abc"
    return _reduce_descriptor if is_subclass else None


def _reduce_key(key: Any, packing: Packing) -> Any:
    """Reduce a `cmp_to_key` object. It shows what it wraps, if anything, and the collector its function."""
    parts = [part for part in gc.get_referents(key) if part is not _KEY]
    if len(parts) == 1:
        return functools.cmp_to_key, (parts[0],)
    (compare,) = (part for part in parts if part is not key.obj)
    return functools.cmp_to_key(compare), (key.obj,)


def _reduce_sentinel(marker: Any, packing: Packing) -> Any:
    home = str(marker.__module__)
    if is_library(home) and vars(sys.modules.get(home, sys)).get(marker.__name__) is marker:
        return NotImplemented
    return _sentinel, (marker.__name__, repr(marker), marker.__module__)


@rebuilder("python.sentinel")
def _sentinel(name: str, text: str, home: str) -> Any:
    marker = definitions.attribute("builtins", "sentinel")(name, repr=text)
    marker.__module__ = home
    return marker


def _reduce_lazy_import(lazy: Any, packing: Packing) -> Any:
    lazy_imports.LAZY_IMPORTS.require()
    return _lazy_import, lazy_imports.statement_of(lazy)


@rebuilder("python.lazy_import")
def _lazy_import(statement: str, name: str) -> Any:
    return lazy_imports.made_by(statement, name)


def _reduce_descriptor(value: Any, packing: Packing) -> Any:
    """Reduce an instance of a subclass of `property`, `classmethod` or `staticmethod`."""
    base = next(base for base in (property, classmethod, staticmethod) if isinstance(value, base))
    parts = [
        vars(base)[name].__get__(value)
        for name in (("fget", "fset", "fdel") if base is property else ("__func__",))
    ]
    return built(
        blank, (type(value),), (base, parts, dict(getattr(value, "__dict__", {}))), _finish_descriptor
    )


@rebuilder("python.finish_descriptor")
def _finish_descriptor(value: Any, state: tuple[Any, list[object], dict[str, object]]) -> None:
    base, parts, attributes = state
    base.__init__(value, *parts)
    getattr(value, "__dict__", {}).update(attributes)
