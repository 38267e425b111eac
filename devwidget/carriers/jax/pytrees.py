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
    """Return the calls that register a class as a pytree again, if it is registered here."""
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
    """Return the registrations of libraries' classes that cells may have made.

    Those are the ones for `values` and their classes, and the ones with the user's own functions.
    """
    REGISTRY.require()
    in_use = {id(value_or_class) for value in values for value_or_class in (value, type(value))}

    def may_be_users(cls: type, entry: list[Any]) -> bool:
        # A dataclass, a static class and one with `tree_flatten` do not show who has registered them.
        is_anonymous = not all(type(part) is types.FunctionType for part in entry) or all(
            part.__module__ == "jax._src.tree_util" for part in entry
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
    """Reduce a `PyTreeDef` with its classes' registrations, since it loads before libraries' state does."""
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
    """Return each registered class's flatten and unflatten functions, or else its data and static fields.

    The registry has no getter, but it shows the garbage collector each class twice, followed by those
    entries.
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
    """Make an empty instance of a class, even of an abstract one."""
    if abstract := getattr(cls, "__abstractmethods__", None):
        cls.__abstractmethods__ = frozenset()
    try:
        base = next(
            ancestor
            for ancestor in cls.__mro__
            if type(vars(ancestor).get("__new__")) is types.BuiltinFunctionType
        )
        return base.__new__(cls)
    finally:
        if abstract:
            cls.__abstractmethods__ = abstract


def _flatten_with_keys(registry: Any, cls: type) -> Any:
    """Return a class's `flatten_with_keys` or None. The registry hides the function, but does call it."""
    plain = _first_call(registry.flatten_one_level, cls)
    keyed = _first_call(registry.flatten_one_level_with_keys, cls)
    if keyed is None or keyed == plain:
        return None
    function, before, keywords = keyed
    return functools.partial(function, *before, **keywords) if before or keywords else function


def _first_call(flatten: Any, cls: type) -> tuple[Any, list[Any], dict[str, Any]] | None:
    """Return the first function that `flatten` gives an instance, with its other arguments.

    That function is stopped before its first line.
    """
    frames: list[types.FrameType] = []

    def stop(frame: types.FrameType, event: str, argument: object) -> None:
        if event == "call" and any(local is sample for local in frame.f_locals.values()):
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
    function = next(
        part for part in held if type(part) is types.FunctionType and part.__code__ is frame.f_code
    )
    arguments = [(name, frame.f_locals[name]) for name in inspect.getargs(frame.f_code).args]
    at = next(place for place, (_, value) in enumerate(arguments) if value is sample)
    return function, [value for _, value in arguments[:at]], dict(arguments[at + 1 :])


def _count_data_fields(registry: Any, cls: Any, fields: list[str]) -> int:
    """Count a registered dataclass's data fields, which only flattening an instance shows."""
    sample = _sample(cls)
    for name in fields:
        object.__setattr__(sample, name, None)
    return len(registry.flatten_one_level(sample)[0])


def is_registered(cls: type) -> bool:
    # A named tuple is a node without being registered.
    if not REGISTRY.works() and not issubclass(cls, tuple):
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
