"""What modules and classes declare besides functions and classes: types, descriptors and keys for sorting.

Pickle knows these only by a name, which a module that goes by value does not have yet, or not at all.
"""

import functools
import gc
import importlib
import types
import typing
from typing import Any

from ..frameworks.carrier import Packing, Reducer, blank, rebuilder
from ..frameworks.resources import built
from . import definitions
from .instances import is_native

_TYPING = ("TypeVar", "ParamSpec", "TypeVarTuple", "TypeAliasType", "_GenericAlias")
OF_TYPING = frozenset(getattr(typing, name) for name in _TYPING if hasattr(typing, name))
_VARIABLES_OPTIONS = ("bound", "covariant", "contravariant")
_KEY = type(functools.cmp_to_key(min))


def reduce_typing(declared: Any) -> Any:
    kind, options = type(declared).__name__, {}
    if kind == "_GenericAlias":  # subscripting its class again would run that class's code
        arguments = (declared.__origin__, declared.__args__)
    elif kind == "TypeAliasType":
        arguments, options = (
            (declared.__name__, declared.__value__),
            {"type_params": declared.__type_params__},
        )
    else:
        arguments = (declared.__name__, *getattr(declared, "__constraints__", ()))
        options = {name: getattr(declared, f"__{name}__", None) for name in _VARIABLES_OPTIONS}
    return _declare, (
        kind,
        declared.__module__,
        arguments,
        {name: value for name, value in options.items() if value},
    )


@rebuilder("python.declare")
def _declare(kind: str, home: str, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
    """Make one of `typing`'s objects, which takes its module from the code that makes it."""
    scope = {"__name__": home, "make": functools.partial(getattr(typing, kind), *arguments, **options)}
    return eval("make()", scope)


def is_unexported(cls: type) -> bool:
    """Whether no module has a name for a native class, such as that of a dict's keys."""
    return (
        is_native(cls) and not definitions.is_importable(cls) and id(cls) not in map(id, vars(types).values())
    )


@rebuilder("python.unexported_class")
def unexported_class(module: str, name: str) -> type:
    """Find a compiled class that its module does not offer under its name."""
    importlib.import_module(module)
    level = {object}
    while level:
        for cls in level:
            if (cls.__module__, cls.__qualname__) == (module, name):
                return cls
        level = {inner for cls in level for inner in type.__subclasses__(cls) if is_native(inner)}
    raise LookupError(f"{module} has no class {name} there")


def reducer(kind: type) -> Reducer | None:
    if kind is _KEY:
        return _reduce_key
    is_subclass = issubclass(kind, property | classmethod | staticmethod) and kind.__module__ not in (
        "builtins",
        "abc",
    )
    return _reduce_descriptor if is_subclass else None


def _reduce_key(key: Any, packing: Packing) -> Any:
    compare, *subject = (part for part in gc.get_referents(key) if part is not _KEY)
    return (functools.cmp_to_key(compare), tuple(subject)) if subject else (functools.cmp_to_key, (compare,))


def _reduce_descriptor(value: Any, packing: Packing) -> Any:
    """For an instance of a subclass of `property`, `classmethod` or `staticmethod`."""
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
