"""The code that Python writes for dataclasses, named tuples, protocols and lazy annotations.

Another Python writes its own again.
"""

import collections
import dataclasses
import inspect
import sys
import types
import typing
from typing import Any

_STAND_IN = "<a generated method>"
_MAKERS: dict[str, str | tuple[str, ...]] = {
    "<string>": "__create_fn__.",
    dataclasses.__file__: "_recursive_repr.",
    collections.__file__: "namedtuple.",
    typing.__file__: ("Protocol.__init_subclass__.", "_proto_hook"),
}
"""By the file of generated code, how its qualified name begins."""
_DATACLASS_OPTIONS = ("init", "repr", "eq", "order", "unsafe_hash", "frozen")
_FIELD_OPTIONS = ("default", "default_factory", "init", "repr", "hash", "compare", "kw_only")
_BOOKKEEPING = (
    *("__protocol_attrs__", "__callable_proto_members_only__", "__non_callable_proto_members__"),
    *("__firstlineno__", "__static_attributes__", "__type_params__"),
)
"""What some versions note in a class, and others would take for members of a protocol."""


def is_generated(code: types.CodeType) -> bool:
    if code.co_filename == _STAND_IN or evaluates_annotations(code):
        return True
    is_named_tuples_new = code.co_filename == "<string>" and code.co_names == ("_tuple_new",)
    return is_named_tuples_new or code.co_qualname.startswith(_MAKERS.get(code.co_filename, ()))


def evaluates_annotations(code: types.CodeType) -> bool:
    is_standard = code.co_filename in (typing.__file__, dataclasses.__file__)
    return code.co_name == "__annotate__" or (
        is_standard and code.co_varnames[: code.co_argcount] == ("format",)
    )


def stand_in(free_variables: tuple[str, ...]) -> types.CodeType:
    """Return code that holds the place of a generated method until its class is complete."""
    return (lambda: None).__code__.replace(co_filename=_STAND_IN, co_freevars=free_variables)


def is_stand_in(value: Any) -> bool:
    while type(value) in (staticmethod, classmethod, types.FunctionType):
        if type(value) is types.FunctionType and value.__code__.co_filename == _STAND_IN:
            return True
        value = getattr(value, "__wrapped__", None)
    return False


def remade(cls: Any) -> dict[str, Any]:
    """Return a class's generated attributes anew, to replace those that another Python has written."""
    stale = [
        name
        for name, value in vars(cls).items()
        if is_stand_in(value) and name not in ("__annotate_func__", "__subclasshook__")
    ]
    if not stale:
        return {}
    twin = _named_tuple_like(cls) if issubclass(cls, tuple) else _dataclass_like(cls)
    wanted = (*stale, "__dataclass_params__", "__replace__")
    if cls.__doc__ is None and dataclasses.is_dataclass(cls):  # Python 3.15 writes it only when it is read
        cls.__doc__ = _signature_text(cls, twin)
    fresh = {name: value for name, value in vars(twin).items() if name in wanted}
    functions = [*fresh.values(), *(getattr(method, "__annotate__", None) for method in fresh.values())]
    for cell in (cell for function in functions for cell in getattr(function, "__closure__", None) or ()):
        if cell.cell_contents is twin:
            cell.cell_contents = cls
    if sys.version_info >= (3, 14) and (annotate := getattr(fresh.get("__init__"), "__annotate__", None)):
        fresh["__init__"].__annotate__ = annotate  # which clears what it has given for the twin
    return fresh


def _signature_text(cls: Any, twin: Any) -> str:
    parameters = inspect.signature(twin).parameters.items()
    typed = [
        parameter.replace(annotation=cls.__dataclass_fields__[name].type) for name, parameter in parameters
    ]
    return f"{cls.__name__}{inspect.Signature(typed)}"


def renew_protocol(cls: Any) -> None:
    """Have this Python set up a protocol, or a subclass of one, that another has set up."""
    if not is_stand_in(vars(cls).get("__subclasshook__")):
        return
    protocol: Any = typing.Protocol
    foreign = (vars(cls).keys() & _BOOKKEEPING).difference(vars(typing)["EXCLUDED_ATTRIBUTES"])
    for name in ("__subclasshook__", *foreign):
        type.__delattr__(cls, name)
    vars(protocol)["__init_subclass__"].__func__(cls)
    # Listing the members again would evaluate lazy annotations.
    if sys.version_info < (3, 14) or "__protocol_attrs__" not in vars(cls):
        type(protocol).__init__(cls, cls.__name__, cls.__bases__, {})
    if vars(cls).get("_is_runtime_protocol"):
        typing.runtime_checkable(cls)


def _named_tuple_like(cls: Any) -> Any:
    return collections.namedtuple(
        cls.__name__, cls._fields, rename=True, defaults=cls._field_defaults.values()
    )


def _dataclass_like(cls: Any) -> Any:
    body: dict[str, Any] = {"__annotations__": {}, "__qualname__": cls.__qualname__}
    for name, old in cls.__dataclass_fields__.items():
        if old._field_type.name != "_FIELD_CLASSVAR":
            is_init_only = old._field_type.name == "_FIELD_INITVAR"
            body["__annotations__"][name] = dataclasses.InitVar if is_init_only else object
            body[name] = dataclasses.field(**{option: getattr(old, option) for option in _FIELD_OPTIONS})
    body |= {"__post_init__": None} if hasattr(cls, "__post_init__") else {}
    options = {name: getattr(cls.__dataclass_params__, name) for name in _DATACLASS_OPTIONS}
    twin: Any = dataclasses.dataclass(**options)(type(cls.__name__, (), body))
    # Only now, since some annotations would have changed what a field is. Lazy ones come from the class.
    if options["init"] and sys.version_info < (3, 14):
        given = (cls.__dataclass_fields__[name] for name in body["__annotations__"])
        twin.__init__.__annotations__ = {field.name: field.type for field in given if field.init} | {
            "return": None
        }
    return twin
