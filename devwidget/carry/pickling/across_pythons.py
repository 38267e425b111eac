"""Reducers for the parts of the standard library whose pickles another Python could not load from a save."""

import argparse
import dataclasses
import functools
import importlib
import operator
import sys
import types
import typing
from typing import Any

from ...core.walk import FROZEN_DICTS
from ..api import Call, Packing, Purpose, Reducer, blank, rebuilder
from ..reducer_helpers import built, by_attributes
from . import definitions

_NEW_MARKERS = (("dataclasses", "_auto_docstring"), ("typing", "NoExtraItems"))
"""The markers that Python 3.15 puts in classes, and earlier versions do without."""


def reduce_definition(definition: Any) -> Any:
    """Reduce a class or function by its public name. Only Python 3.13 has `Path` in `pathlib._local`."""
    if definition is typing.Union:  # which is `types.UnionType` too, from Python 3.14 on
        return definitions.attribute, ("typing", "Union")
    package, _, inner = str(definition.__module__).partition(".")
    if package in sys.stdlib_module_names and inner.startswith("_"):
        if vars(sys.modules[package]).get(name := definition.__qualname__, package) is definition:
            return definitions.attribute, (package, name)
    elif definition is vars(dataclasses).get("_replace"):
        return _replace_method, ()
    elif definition is vars(argparse).get("_identity"):
        return _arguments_text, ()
    return NotImplemented


@rebuilder("python.replace_method")
def _replace_method() -> Any:
    return vars(dataclasses).get("_replace", dataclasses.replace)


@rebuilder("python.arguments_text")
def _arguments_text() -> Any:
    """Return argparse's default type of an argument, which has a name only from Python 3.14 on."""
    return vars(argparse).get("_identity", str)


def reduce_dispatcher(function: Any) -> Any:
    """Reduce a function under `singledispatch`, whose closures are the standard library's own code."""
    code = function.__code__
    if (code.co_filename, code.co_qualname) != (functools.__file__, "singledispatch.<locals>.wrapper"):
        return NotImplemented
    generated = ("register", "dispatch", "registry", "_clear_cache")
    attributes = {name: value for name, value in vars(function).items() if name not in generated}
    return built(_dispatcher, (), (dict(function.registry), attributes), _fill_dispatcher)


@rebuilder("python.dispatcher")
def _dispatcher() -> Any:
    return functools.singledispatch(lambda value: None)


@rebuilder("python.fill_dispatcher")
def _fill_dispatcher(function: Any, state: tuple[dict[type, Any], dict[str, Any]]) -> None:
    registry, attributes = state
    for kind, implementation in registry.items():
        function.register(kind, implementation)
    functools.update_wrapper(function, attributes["__wrapped__"], updated=())
    vars(function).update(attributes)


def _reduce_parser(parser: argparse.ArgumentParser, packing: Packing) -> Any:
    """Reduce a parser without the formatter, with the terminal's colours, that Python 3.14 caches."""
    return (
        by_attributes(parser, _cached_formatter=None) if packing.purpose is Purpose.SAVE else NotImplemented
    )


def class_attributes(attributes: dict[str, Any]) -> dict[str, Any]:
    markers = {id(marker): home for home in _NEW_MARKERS if (marker := _marker(*home)) is not None}
    return {
        name: Call(_marker, *markers[id(value)]) if id(value) in markers else value
        for name, value in attributes.items()
    }


@rebuilder("python.marker")
def _marker(module: str, name: str) -> Any:
    return vars(importlib.import_module(module)).get(name)


def _reduce_union(union: Any, packing: Packing) -> Any:
    return (_union, union.__args__) if packing.purpose is Purpose.SAVE else NotImplemented


@rebuilder("python.union")
def _union(*members: Any) -> Any:
    try:
        return functools.reduce(operator.or_, members)
    except TypeError:  # before Python 3.14, not all that a union can hold has that operator
        return typing.Union[members]  # noqa: UP007


def _reduce_slots(value: Any, packing: Packing) -> Any:
    if packing.purpose is not Purpose.SAVE:
        return NotImplemented
    state = {name: getattr(value, name) for name in type(value).__slots__ if hasattr(value, name)}
    if type(state.get("metadata")) in FROZEN_DICTS:
        state["metadata"] = types.MappingProxyType(dict(state["metadata"]))
    return blank, (type(value),), state, None, None, _set_slots


@rebuilder("python.set_known_slots")
def _set_slots(value: Any, state: dict[str, Any]) -> None:
    """Fill all the slots that a class has in this version, since each version adds some."""
    for name in type(value).__slots__:
        setattr(value, name, state.get(name))


@rebuilder("python.set_known_attributes")
def set_known_attributes(value: object, state: dict[str, Any]) -> None:
    """Set those of the attributes that the object's class has in this version."""
    for name, part in state.items():
        if hasattr(type(value), name):
            setattr(value, name, part)


REDUCERS: dict[type, Reducer] = {
    **dict.fromkeys((dataclasses.Field, vars(dataclasses)["_DataclassParams"]), _reduce_slots),
    types.UnionType: _reduce_union,
    argparse.ArgumentParser: _reduce_parser,
}
