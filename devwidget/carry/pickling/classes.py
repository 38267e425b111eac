"""Pickling classes by value. A class is made empty, and then given its attributes as they stand."""

import abc
import collections.abc
import contextlib
import importlib
import numbers
import os
import sys
import types
import weakref
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from cloudpickle.cloudpickle import _get_or_create_tracker_id, _lookup_class_or_track

from ...core.modules import is_library, is_users
from ..api import LOADING, Call, Carrier, Packing, Purpose, Step, rebuilder
from . import across_pythons, annotations, definitions, generated_code
from .instances import is_native, native_base

_EARLY = ("__module__", "__doc__", "__slots__", "__orig_bases__")
_SET_IN_PLACE = {"__annotations__"} if annotations.ARE_LAZY else set()
_MADE_WITH_CLASS = (types.GetSetDescriptorType, types.MemberDescriptorType)
_METHODS = (types.FunctionType, property, staticmethod, classmethod)
_REGISTRIES = (dict, weakref.WeakKeyDictionary, set, weakref.WeakSet)
_STANDARD_ABSTRACT = [
    *(
        getattr(module, name)
        for module in (collections.abc, numbers)
        for name in module.__all__
        if name != "ByteString"
    ),
    os.PathLike,
]
_sent: weakref.WeakSet[type] = weakref.WeakSet()


def reduce(cls: Any, carriers: Sequence[Carrier], packing: Packing) -> Any:
    _sent.add(cls)
    own_attributes = _attributes(cls)
    if packing.purpose is Purpose.SAVE:
        own_attributes = across_pythons.class_attributes(own_attributes)
    early = {name: own_attributes[name] for name in _EARLY if name in own_attributes} | {
        "__qualname__": cls.__qualname__
    }
    if annotations.ARE_LAZY and "__annotations__" in own_attributes:
        early["__annotations__"] = {}  # or setting it would put it under another name
    if type(own_attributes.get("__dict__")) is property:
        early["__dict__"] = own_attributes.pop("__dict__")
    steps = [*definitions.steps_for_scope(cls), *annotations.steps_for_class(cls, packing)]
    steps += [step for carrier in carriers for step in carrier.registrations(cls)]
    steps += [(abc.ABCMeta.register, pair) for pair in _virtual_subclasses(cls)]
    libraries = _hooked_libraries(cls)
    runs_hooks = bool(libraries) and not any(carrier.skips_class_hooks(cls) for carrier in carriers)
    if not runs_hooks:
        steps += _entries_in_registries(cls, libraries)
    made_from = (type(cls), cls.__name__, cls.__bases__, early, _get_or_create_tracker_id(cls), runs_hooks)
    # The methods go first, since an instance among the other attributes may need its `__hash__`.
    methods = Call(
        _set_attributes,
        cls,
        {name: value for name, value in own_attributes.items() if type(value) in _METHODS},
    )
    return _empty_class, made_from, (methods, own_attributes, steps), None, None, _complete


def _attributes(cls: type) -> dict[str, Any]:
    return {
        name: value
        for name, value in vars(cls).items()
        if name != "_abc_impl" and not _is_made_with_class(cls, name, value)
    }


def _is_made_with_class(cls: type, name: str, value: Any) -> bool:
    """Whether an attribute is a slot's descriptor. Since Python 3.15, all classes share two of those."""
    return type(value) in _MADE_WITH_CLASS and (
        value.__objclass__ is cls or name in ("__dict__", "__weakref__")
    )


def _virtual_subclasses(cls: type) -> Iterator[tuple[type, type]]:
    """Yield each abstract class with a class that is registered there, where `cls` is one of the two."""
    for abstract in (cls, *_STANDARD_ABSTRACT):
        references = abc._get_dump(abstract)[0] if issubclass(type(abstract), abc.ABCMeta) else ()  # type: ignore[attr-defined]
        registered = (target for reference in references if (target := reference()) is not None)
        yield from ((abstract, subclass) for subclass in registered if abstract is cls or subclass is cls)


def _hooked_libraries(cls: type) -> list[str]:
    """Return the installed modules whose metaclass or `__init_subclass__` runs when the class is made."""
    owners = [*type(cls).__mro__, *(base for base in cls.__mro__[1:] if "__init_subclass__" in vars(base))]
    modules = (str(owner.__module__) for owner in owners if not is_native(owner))
    return [
        name for name in modules if is_library(name) and name.partition(".")[0] not in sys.stdlib_module_names
    ]


def _entries_in_registries(cls: type, modules: Iterable[str]) -> list[Step]:
    """Return the calls that restore what the modules' hooks have noted under a class."""
    return [
        (_enter_in_registry, (module, name, cls, *([table[cls]] if hasattr(table, "items") else [])))
        for module in dict.fromkeys(modules)
        for name, table in vars(sys.modules[module]).items()
        if type(table) in _REGISTRIES and cls in table
    ]


@rebuilder("python.enter_in_registry")
def _enter_in_registry(module: str, name: str, cls: type, *value: object) -> None:
    table = getattr(importlib.import_module(module), name)
    table.__setitem__(cls, *value) if value else table.add(cls)


@rebuilder("python.empty_class")
def _empty_class(
    meta: Any, name: str, bases: tuple[type, ...], early: dict[str, Any], key: str, runs_hooks: bool
) -> Any:
    """Make a class without its attributes.

    A library's hooks may run, as they may register the class where nothing else can. The user's have run once
    already.
    """

    def make(maker: Any, skipped: Iterable[type]) -> Any:
        with _without_subclass_hooks(skipped):
            body = maker.__prepare__(name, bases)
            body.update(early)
            cls = maker.__new__(meta, name, bases, body)
            maker.__init__(cls, name, bases, body)
        if issubclass(meta, abc.ABCMeta) and "_abc_impl" not in vars(cls):
            abc._abc_init(cls)  # type: ignore[attr-defined]
        return _lookup_class_or_track(key, cls)

    ancestors = {ancestor for base in bases for ancestor in base.__mro__ if not is_native(ancestor)}
    if runs_hooks:
        with contextlib.suppress(Exception):  # they may insist on keywords or attributes
            maker = next(ancestor for ancestor in meta.__mro__ if not is_users(ancestor.__module__))
            return make(maker, (ancestor for ancestor in ancestors if is_users(ancestor.__module__)))
    return make(native_base(meta), ancestors)


@contextlib.contextmanager
def _without_subclass_hooks(classes: Iterable[type]) -> Iterator[None]:
    hooks = {cls: vars(cls)["__init_subclass__"] for cls in classes if "__init_subclass__" in vars(cls)}
    for cls in hooks:
        native_base(type(cls)).__delattr__(cls, "__init_subclass__")
    try:
        yield
    finally:
        for cls, hook in hooks.items():
            native_base(type(cls)).__setattr__(cls, "__init_subclass__", hook)


def _is_callers_own(cls: type) -> bool:
    """Whether a class has come back with a function's result. Its methods must keep their live globals."""
    return LOADING.get().to_host and cls in _sent


@rebuilder("python.set_class_attributes")
def _set_attributes(cls: type, attributes: dict[str, Any]) -> None:
    for name, value in () if _is_callers_own(cls) else attributes.items():
        native_base(type(cls)).__setattr__(cls, name, value)


@rebuilder("python.complete_class")
def _complete(cls: type, state: tuple[None, dict[str, Any], list[Step]]) -> None:
    _, attributes, steps = state
    if _is_callers_own(cls):
        return
    # So that they stand in their old order, and what a hook has added is gone.
    for name in _attributes(cls).keys() - {*_EARLY, "__dict__", *attributes.keys() & _SET_IN_PLACE}:
        if name == "__type_params__" and sys.version_info >= (3, 12):  # which cannot be deleted
            native_base(type(cls)).__setattr__(cls, name, ())
        elif name in vars(cls):  # deleting the annotations takes their function along
            native_base(type(cls)).__delattr__(cls, name)
    _set_attributes(cls, attributes)
    if LOADING.get().is_other_python:
        _set_attributes(cls, generated_code.remade(cls))
    for step, arguments in steps:
        step(*arguments)
    if LOADING.get().is_other_python:
        generated_code.renew_protocol(cls)
