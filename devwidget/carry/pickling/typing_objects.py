"""Type variables, aliases and forward references. What Python has not evaluated yet stays that way."""

import functools
import inspect
import sys
import typing
from typing import Any

from ...compat import lazy_values
from ...compat.fields import EMPTY
from ...core.errors import DeviceError
from ...core.modules import is_library
from ..api import LOADING, Call, Packing, Reducer, rebuilder
from ..reducer_helpers import built
from . import across_pythons, definitions

_DECLARED = ("TypeVar", "ParamSpec", "TypeVarTuple", "TypeAliasType")
KINDS = frozenset(getattr(typing, name) for name in (*_DECLARED, "_GenericAlias") if hasattr(typing, name))
_OPTIONS = ("bound", "covariant", "contravariant", "infer_variance")
_LAZY = ("__bound__", "__constraints__", "__default__", "__value__")
_STARS = {"TypeVar": "", "TypeVarTuple": "*", "ParamSpec": "**"}
_OF_REFERENCES = ("__owner__", "__extra_names__", "__cell__", "__forward_evaluated__", "__forward_value__")
"""The attributes of a `ForwardRef`, of which each version of Python has some."""
_PARTS = "<lazy parts>"

Parts = dict[str, tuple[bool, Any]]
"""For each lazy attribute, True and its value, or False and the function that evaluates it."""


def has_no_name(declared: Any) -> bool:
    """Whether pickle could not find an object in a library, as with the `T` of `class Box[T]`."""
    if type(declared).__name__ not in _DECLARED:
        return False
    home = str(declared.__module__)
    return not (is_library(home) and vars(sys.modules.get(home, typing)).get(declared.__name__) is declared)


def reduce(declared: Any) -> Any:
    kind, home = type(declared).__name__, declared.__module__
    if kind == "_GenericAlias":  # subscripting its class again would run that class's code
        return _declare, (kind, home, (declared.__origin__, declared.__args__), {})
    parameters = declared.__type_params__ if kind == "TypeAliasType" else ()
    parts = _lazy_parts(declared)
    if (parts or _is_bare_parameter(declared)) and (not parameters or lazy_values.GENERIC_ALIASES.works()):
        name = getattr(declared, "__qualname__", declared.__name__)
        return built(_declare_lazily, (kind, home, name, list(parts), parameters), parts, _give_parts)
    if kind == "TypeAliasType":
        return _declare, (kind, home, (declared.__name__, declared.__value__), {"type_params": parameters})
    options = {name: value for name in _OPTIONS if (value := getattr(declared, f"__{name}__", None))}
    if sys.version_info >= (3, 13) and declared.has_default():
        options["default"] = declared.__default__
    return _declare, (kind, home, (declared.__name__, *getattr(declared, "__constraints__", ())), options)


@rebuilder("python.declare")
def _declare(kind: str, home: str, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
    """Make one of `typing`'s objects, which takes its module from the code that makes it."""
    scope = {"__name__": home, "make": functools.partial(getattr(typing, kind), *arguments, **options)}
    return eval("make()", scope)


def _is_bare_parameter(declared: Any) -> bool:
    """Whether an object is like the `T` of `class Box[T]`, which can have options that no call can give."""
    if declared.__module__ != "typing" or sys.version_info < (3, 12) or not lazy_values.LAZY_VALUES.works():
        return False
    has_more = getattr(declared, "__bound__", None) or getattr(declared, "__constraints__", ())
    has_default = getattr(declared, "has_default", bool)()
    return getattr(declared, "__infer_variance__", True) and not (has_more or has_default)


def _lazy_parts(declared: Any) -> Parts:
    parts: Parts = {}
    for attribute in _LAZY if lazy_values.LAZY_VALUES.works() else ():
        function, value = lazy_values.state_of(declared, attribute)
        if function is not EMPTY and value is not EMPTY:
            parts[attribute] = True, value
        elif function is not EMPTY:
            has_moved = _PARTS in function.__globals__
            parts[attribute] = function.__globals__[_PARTS][attribute] if has_moved else (False, function)
    return parts


@rebuilder("python.declare_lazily")
def _declare_lazily(
    kind: str, home: str, full_name: str, lazy: list[str], parameters: tuple[Any, ...]
) -> Any:
    """Declare an object with lazy parts, as only a statement can.

    They come later, as they may refer to it.
    """
    name = full_name.rpartition(".")[2]
    needed = (3, 13) if "__default__" in lazy else (3, 12)
    if sys.version_info < needed:
        raise DeviceError(f"{name} is declared with syntax that needs Python {needed[0]}.{needed[1]}")
    parts: Parts = {}
    scope: dict[str, Any] = {"__name__": home, _PARTS: parts, "_part": functools.partial(_part, parts)}
    if kind == "TypeAliasType":
        statement = compile(f"type {name} = _part('__value__')", "<type>", "exec")
        # An alias takes its qualified name from its function.
        constants = (
            part.replace(co_qualname=full_name) if inspect.iscode(part) else part
            for part in statement.co_consts
        )
        statement = statement.replace(co_consts=tuple(constants))
        exec(lazy_values.with_type_parameters(statement, parameters) if parameters else statement, scope)
        declared = scope[name]
    else:
        texts = {
            "__bound__": ": _part('__bound__')",
            "__constraints__": ": (*_part('__constraints__'), *())",
            "__default__": " = _part('__default__')",
        }
        exec(f"def holder[{_STARS[kind]}{name}{''.join(map(texts.__getitem__, lazy))}](): ...", scope)
        (declared,) = scope.pop("holder").__type_params__
    LOADING.get().once(("lazy parts", id(declared)), lambda: (declared, parts))
    return declared


@rebuilder("python.give_lazy_parts")
def _give_parts(declared: object, saved: Parts) -> None:
    _, parts = LOADING.get().once(("lazy parts", id(declared)), lambda: (declared, Parts()))
    parts.update(saved)


def _part(parts: Parts, attribute: str) -> Any:
    is_evaluated, part = parts[attribute]
    # From Python 3.14 on, such a function takes the format, of which 1 asks for the value.
    return part if is_evaluated else part(*[1] * part.__code__.co_argcount)


def _reduce_forward_reference(reference: Any, packing: Packing) -> Any:
    """Reduce a `ForwardRef` by its text. It also holds compiled code, and from Python 3.14 on its scopes."""
    options = {
        name: getattr(reference, f"__forward_{name}__") for name in ("module", "is_argument", "is_class")
    }
    state = {name: getattr(reference, name, None) for name in _OF_REFERENCES}
    if type(state["__cell__"]) is dict:  # the owner has what the class's scope would give
        state["__cell__"] = {
            name: cell for name, cell in state["__cell__"].items() if name != "__classdict__"
        }
    if (scope := getattr(reference, "__globals__", None)) is not None:
        state["__globals__"] = Call(definitions.globals_of, scope.get("__name__"))
    return built(
        _forward_reference, (reference.__forward_arg__, options), state, across_pythons.set_known_attributes
    )


@rebuilder("python.forward_reference")
def _forward_reference(text: str, options: dict[str, Any]) -> Any:
    return typing.ForwardRef(text, **options)


REDUCERS: dict[type, Reducer] = {
    typing.ForwardRef: _reduce_forward_reference,
    typing.ParamSpecArgs: lambda part, _: (getattr, (part.__origin__, "args")),
    typing.ParamSpecKwargs: lambda part, _: (getattr, (part.__origin__, "kwargs")),
}
