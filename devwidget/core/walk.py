"""Finding what an object holds, without running any of its code."""

import builtins
import collections
import contextlib
import dis
import functools
import gc
import itertools
import sys
import threading
import types
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar, cast

from .modules import is_users

CAN_GIVE_WAY = True  # see worker/giving_way.py

T = TypeVar("T")
ATOMS: frozenset[type] = frozenset({int, float, complex, str, bytes, bool, type(None)})
FROZEN_DICTS: tuple[Any, ...] = (vars(builtins)["frozendict"],) if sys.version_info >= (3, 15) else ()
_OPAQUE = (types.ModuleType, type, types.FrameType, types.CodeType)
# Through a logger or a progress bar, these lead to the kernel and all that it has ever shown.
_PLUMBING = frozenset({"IPython", "ipykernel", "ipywidgets", "logging", "threading", "devwidget"})
_READING_GLOBALS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS")
_BETWEEN_PAUSES = 20_000
_class_caches: list[Any] = []


def walk(
    roots: Iterable[T],
    parts_of: Callable[[T], Iterable[T]],
    *,
    skip: Callable[[T], bool] | None = None,
    seen: set[Any] | None = None,
    identity: Callable[[T], Hashable] = id,
    nearest_first: bool = False,
) -> Iterator[T]:
    """Yield each node of a graph once, without recursion. Numbers, texts and what `skip` picks are left out.

    A node's parts are asked for only after it has been yielded. `seen` grows by the `identity` of each node,
    so several walks can share it.
    """
    seen = set() if seen is None else seen
    waiting = collections.deque(roots)
    take = waiting.popleft if nearest_first else waiting.pop
    while waiting:
        node = take()
        if type(node) in ATOMS or (key := identity(node)) in seen or (skip and skip(node)):
            continue
        seen.add(key)
        yield node
        waiting += parts_of(node)


def reachable(
    root: object, seen: set[int] | None = None, skip: Callable[[object], bool] = lambda _: False
) -> Iterator[object]:
    """Yield every object that `root` holds, short of modules, classes, globals and what `skip` excludes."""

    def is_outside(value: object) -> bool:
        return issubclass(type(value), _OPAQUE) or skip(value) or is_globals(value)

    return walk([root], direct_parts, skip=is_outside, seen=seen)


def reachable_by_code(
    root: object, seen: set[int] | None = None, skip: Callable[[object], bool] = lambda _: False
) -> Iterator[object]:
    """Yield the containers and instances that calling `root` can come upon.

    That takes in the user's classes and modules, and the globals that the user's functions name.
    """

    def is_outside(value: object) -> bool:
        return is_plumbing(value) or skip(value) or is_globals(value)

    return walk([root], _within_reach, skip=is_outside, seen=seen)


def is_globals(value: object) -> bool:
    """Whether a value is the namespace of a module, which leads to the whole process."""
    return type(value) is dict and "__builtins__" in value


def direct_parts(value: object) -> list[object]:
    """Return the objects that a value refers to itself. A function's globals are not among them."""
    if type(value) is types.FunctionType:
        return [value.__closure__, value.__defaults__, value.__kwdefaults__]
    return gc.get_referents(value)


def _within_reach(holder: object) -> list[object]:
    if type(holder) is types.FunctionType:
        scope = holder.__globals__
        names = globals_read(holder.__code__) if is_users(scope.get("__name__")) else ()
        return [*direct_parts(holder), *(scope.get(name) for name in names)]
    if issubclass(type(holder), type):
        classes = [cls for cls in holder.__mro__ if is_users(cls.__module__)]  # type: ignore[attr-defined]
        return [value for cls in classes for value in vars(cls).values()]
    if type(holder) is types.ModuleType:
        name = vars(holder).get("__name__")
        return list(vars(holder).values()) if name != "__main__" and is_users(name) else []
    # The collector has already set aside the tuples of plain values, of which a dataset may have millions.
    return [] if issubclass(type(holder), _OPAQUE) else list(filter(gc.is_tracked, gc.get_referents(holder)))


def with_pauses(objects: Sequence[T]) -> Iterator[T]:
    """Iterate so that a loop in C still lets signals be handled. Unlike slices, this adds no references."""
    rest = iter(objects)
    runs = (itertools.islice(rest, _BETWEEN_PAUSES) for _ in range(0, len(objects), _BETWEEN_PAUSES))
    return itertools.chain.from_iterable(runs)


def is_plumbing(value: object) -> bool:
    """Whether an object belongs to the kernel's machinery, through which a walk would reach everything."""
    return str(type(value).__module__).partition(".")[0] in _PLUMBING


def globals_read(code: types.CodeType) -> set[str]:
    """Return the names of the globals that some code reads, also in its nested functions."""
    names = {step.argval for step in dis.get_instructions(code) if step.opname in _READING_GLOBALS}
    return names.union(
        *(globals_read(constant) for constant in code.co_consts if type(constant) is types.CodeType)
    )


def mentions(code: types.CodeType, name: str) -> bool:
    """Whether some code has a global, an attribute or a string of this name, also in its nested functions."""
    inner = (part for part in code.co_consts if type(part) is types.CodeType)
    return name in (*code.co_names, *code.co_consts) or any(mentions(part, name) for part in inner)


def own_dict(value: object) -> dict[str, Any] | None:
    """Return an instance's `__dict__`, or None if it has none."""
    if issubclass(type(value), threading.local):  # each thread has one
        return cast(dict[str, Any], threading.local.__getattribute__(cast(Any, value), "__dict__"))
    try:
        instance_dict = object.__getattribute__(value, "__dict__") if type(value).__dictoffset__ else None
    except AttributeError:  # some built-in types keep theirs to themselves
        return None
    return instance_dict if issubclass(type(instance_dict), dict) else None


def for_each_class(function: Callable[[type], T]) -> Callable[[type], T]:
    """Cache a function of a class, until `forget_classes` is called."""
    cached: Any = functools.lru_cache(maxsize=4096)(function)
    _class_caches.append(cached)
    return cast(Callable[[type], T], cached)


def forget_classes() -> None:
    """Clear the caches of `for_each_class`, which keep classes and their attributes alive."""
    for cached in _class_caches:
        cached.cache_clear()


@for_each_class
def members(kind: type) -> dict[str, Any]:
    """Return the descriptors of a class's slots, and of the fields that its built-in bases show."""
    return {
        name: member
        for cls in reversed(kind.__mro__)
        for name, member in vars(cls).items()
        if type(member) is types.MemberDescriptorType
        and name not in ("__dict__", "__weakref__", "__globals__", "__builtins__", "__closure__")
    }


def attributes(value: Any) -> Mapping[str, Any]:
    """Return what an instance or a class itself stores, in its dict or its slots."""
    if issubclass(type(value), type):
        return dict(vars(value))
    stored = dict(dict.items(own_dict(value) or {}))
    for name, member in members(type(value)).items():
        with contextlib.suppress(AttributeError):
            stored[name] = member.__get__(value)
    return stored
