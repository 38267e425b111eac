"""The classes that are registered as pytrees, and the structures that name them."""

import contextlib
import dataclasses
import functools
import gc
import inspect
import itertools
import sys
import types
from collections.abc import Iterable
from typing import Any

import jax

from ...carry.api import Packing, Step, rebuilder
from ...compat.tricks import self_test
from ...core.modules import is_library
from ..library_singletons import is_users_function


def registration(cls: type) -> list[Step]:
    if not is_registered(cls):
        return []
    REGISTRY.require()
    return _steps(jax.tree_util.default_registry, cls)


def _steps(registry: Any, cls: type) -> list[Step]:
    entry = _entries(registry)[cls]
    if entry and callable(entry[0]):
        return [(_register_node, (cls, *entry[:2], _flatten_with_keys(registry, cls)))]
    count = _count_data_fields(registry, cls, entry)
    return [(_register_dataclass, (cls, tuple(entry[:count]), tuple(entry[count:])))]


@self_test("JAX's registry of pytrees", otherwise="a class of yours that is registered there stops a switch")
def REGISTRY() -> bool:
    def flatten(node: object) -> Any: ...
    def unflatten(static: object, children: object) -> Any: ...
    def flatten_with_keys(node: object) -> Any: ...

    registry = type(jax.tree_util.default_registry)()  # so that JAX's own stays as it is
    plain, keyed = type("Plain", (), {}), type("Keyed", (), {})
    record = dataclasses.make_dataclass("Record", ["data", "static"])
    registry.register_node(plain, flatten, unflatten, None)
    registry.register_node(keyed, flatten, unflatten, flatten_with_keys)
    registry.register_dataclass_node(record, ["data"], ["static"])
    return [_steps(registry, cls) for cls in (plain, keyed, record)] == [
        [(_register_node, (plain, flatten, unflatten, None))],
        [(_register_node, (keyed, flatten, unflatten, flatten_with_keys))],
        [(_register_dataclass, (record, ("data",), ("static",)))],
    ]


def of_library_classes(values: Iterable[object]) -> list[Step]:
    """What cells may have registered, for `values` and their classes or with the user's own functions."""
    REGISTRY.require()
    in_use = {id(one) for value in values for one in (value, type(value))}

    def may_be_users(cls: type, entry: list[Any]) -> bool:
        # A dataclass, a static class and one with `tree_flatten` do not show who has registered them.
        is_anonymous = not all(type(one) is types.FunctionType for one in entry) or all(
            one.__module__ == "jax._src.tree_util" for one in entry
        )
        return (is_anonymous and id(cls) in in_use) or any(map(is_users_function, entry))

    return [
        step
        for cls, entry in _entries(jax.tree_util.default_registry).items()
        if entry and may_be_users(cls, entry) and is_library(cls.__module__)
        for step in registration(cls)
    ]


def register(steps: Iterable[Step]) -> None:
    for function, arguments in steps:
        function(*arguments)


def reduce_structure(structure: Any, packing: Packing) -> Any:
    """Its classes must be registered before it loads, which is before the libraries' state does."""
    state = structure.__getstate__()
    classes = [part for node in state[1] for part in node if isinstance(part, type)]
    classes = [cls for cls in classes if is_library(cls.__module__)]
    steps = of_library_classes(classes) if classes else []
    return (_structure, (steps,), state) if steps else NotImplemented


@rebuilder("jax.structure")
def _structure(steps: list[Step]) -> Any:
    register(steps)
    return jax.tree_util.PyTreeDef.__new__(jax.tree_util.PyTreeDef)


def _entries(registry: Any) -> dict[type, list[Any]]:
    """Each class's functions for flattening and unflattening, or else its data fields and its static ones.

    The registry has no getter, but it shows the garbage collector each class twice, followed by these.
    """
    held = gc.get_referents(registry)
    starts = [
        at
        for at, pair in enumerate(itertools.pairwise(held))
        if pair[0] is pair[1] and isinstance(pair[0], type)
    ]
    bounds = itertools.pairwise([*starts, len(held)])
    return {held[start]: held[start + 2 : end] for start, end in bounds}


def _sample(cls: Any) -> Any:
    if abstract := getattr(cls, "__abstractmethods__", None):
        cls.__abstractmethods__ = frozenset()
    try:
        base = next(one for one in cls.__mro__ if type(vars(one).get("__new__")) is types.BuiltinFunctionType)
        return base.__new__(cls)
    finally:
        if abstract:
            cls.__abstractmethods__ = abstract


def _flatten_with_keys(registry: Any, cls: type) -> Any:
    """None if it has no such function. The registry shows it to nobody, but it does call it."""
    plain = _first_call(registry.flatten_one_level, cls)
    keyed = _first_call(registry.flatten_one_level_with_keys, cls)
    if keyed is None or keyed == plain:
        return None
    function, before, keywords = keyed
    return functools.partial(function, *before, **keywords) if before or keywords else function


def _first_call(flatten: Any, cls: type) -> tuple[Any, list[Any], dict[str, Any]] | None:
    """The function that gets an instance, and its other arguments. It is stopped before its first line."""
    frames: list[types.FrameType] = []

    def stop(frame: types.FrameType, event: str, argument: object) -> None:
        if event == "call" and any(one is sample for one in frame.f_locals.values()):
            frames.append(frame)
            raise InterruptedError

    profiler = sys.getprofile()
    with contextlib.suppress(Exception):
        sample = _sample(cls)
        try:
            sys.setprofile(stop)
            flatten(sample)
        finally:
            sys.setprofile(profiler)
    if not frames:
        return None
    frame = frames.pop()
    held = gc.get_referents(frame)
    function = next(one for one in held if type(one) is types.FunctionType and one.__code__ is frame.f_code)
    arguments = [(name, frame.f_locals[name]) for name in inspect.getargs(frame.f_code).args]
    at = next(place for place, (_, value) in enumerate(arguments) if value is sample)
    return function, [value for _, value in arguments[:at]], dict(arguments[at + 1 :])


def _count_data_fields(registry: Any, cls: Any, fields: list[str]) -> int:
    """Only flattening an instance tells."""
    sample = _sample(cls)
    for name in fields:
        object.__setattr__(sample, name, None)
    return len(registry.flatten_one_level(sample)[0])


def is_registered(cls: type) -> bool:
    if not REGISTRY.works() and not issubclass(
        cls, tuple
    ):  # a named tuple is a node without being registered
        return bool(jax.tree_util.is_tree_node(cls))
    REGISTRY.require()
    return cls in _entries(jax.tree_util.default_registry)


@rebuilder("jax.register_dataclass")
def _register_dataclass(cls: Any, data: tuple[str, ...], meta: tuple[str, ...]) -> None:
    if not is_registered(cls):
        dropped = [name for name in getattr(cls, "__dataclass_fields__", ()) if name not in (*data, *meta)]
        jax.tree_util.register_dataclass(cls, data, meta, dropped)


@rebuilder("jax.register_node")
def _register_node(cls: type, flatten: Any, unflatten: Any, flatten_with_keys: Any) -> None:
    if not is_registered(cls):
        jax.tree_util.register_pytree_node(cls, flatten, unflatten, flatten_with_keys)
