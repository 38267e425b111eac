"""Pickling instances as they stand: made blank and then filled, with none of their class's code run.

Pickle would call an exception's `__init__`, a dict's `__setitem__` or a wrapper's `__getattr__`.
"""

import collections
import contextvars
import copyreg
import functools
import gc
import importlib
import inspect
import itertools
import sys
import types
from collections.abc import Callable, Iterable
from typing import Any

from ...compat import references
from ...core.modules import is_library, is_users
from ...core.walk import ATOMS, FROZEN_DICTS, attributes, for_each_class, members, own_dict
from ..api import LOADING, Packing, Reducer, blank, rebuilder

CAN_GIVE_WAY = True  # see worker/giving_way.py

HOOKS = frozenset({"__reduce__", "__reduce_ex__", "__getstate__", "__setstate__"})
_IMMUTABLE = (tuple, frozenset, str, bytes, int, float, complex, *FROZEN_DICTS)
_MAPPINGS = (dict, collections.OrderedDict, collections.defaultdict)
_BASES = (object, list, set, collections.deque, *_IMMUTABLE, *_MAPPINGS)
IS_HEAP_TYPE, _IS_IMMUTABLE_TYPE = 1 << 9, 1 << 8
_POINTER_BYTES = tuple.__itemsize__
_MANY = 1000
_NEW = copyreg.__newobj__  # type: ignore[attr-defined]


def is_native(cls: type) -> bool:
    """Whether C code has defined a class."""
    has_native_new = type(vars(cls).get("__new__")) is types.BuiltinFunctionType
    return cls.__flags__ & (IS_HEAP_TYPE | _IS_IMMUTABLE_TYPE) != IS_HEAP_TYPE or has_native_new


@for_each_class
def native_base(kind: type) -> Any:
    return next(filter(is_native, kind.__mro__))


def _written_in_python(kind: type) -> list[type]:
    return [cls for cls in kind.__mro__ if not is_native(cls) and cls is not collections.Counter]


def can_copy(kind: type) -> bool:
    """Whether all of an instance's state can be seen from Python."""
    base = native_base(kind)
    is_exception = issubclass(base, BaseException) and base.__module__ == "builtins"
    room = _POINTER_BYTES * (len(members(kind)) + 2)
    return (is_exception or base in _BASES) and kind.__basicsize__ <= base.__basicsize__ + room


def pickles_itself(kind: type) -> bool:
    return kind in copyreg.dispatch_table or any(HOOKS & vars(cls).keys() for cls in _written_in_python(kind))


def owners_of_hooks(kind: type) -> list[type]:
    """Return the class and those of its bases that define a part of its pickling, but for `object`."""
    return [cls for cls in kind.__mro__[:-1] if HOOKS & vars(cls).keys()]


def inherits_standard_way(kind: type) -> bool:
    """Whether a user's class inherits pickling that would call it anew, as from `Path` or `date`."""
    owners = owners_of_hooks(kind)
    is_standard = all(cls.__module__.partition(".")[0] in sys.stdlib_module_names for cls in owners)
    return is_users(kind.__module__) and bool(owners) and is_standard and kind not in copyreg.dispatch_table


def reduce_through_base(value: Any, packing: Packing) -> Any:
    reduced = value.__reduce_ex__(5)
    if reduced[0] is not type(value) or any(reduced[3:]):
        return reduced
    state = (reduced[2] if len(reduced) > 2 else None, state_of(value, packing, with_native=False))
    return _through_base, (type(value), *reduced[1]), state, None, None, _set_both_states


@rebuilder("python.through_base")
def _through_base(kind: type, *arguments: Any) -> Any:
    base: Any = next(cls for cls in kind.__mro__ if not is_users(cls.__module__))
    value = base.__new__(kind, *arguments)
    if base.__init__ is not object.__init__:
        base.__init__(value, *arguments)
    return value


@rebuilder("python.set_both_states")
def _set_both_states(value: Any, states: tuple[Any, Any]) -> None:
    if states[0] is not None and hasattr(type(value), "__setstate__"):
        value.__setstate__(states[0])
    *state, slots = states[1]
    if LOADING.get().is_other_python:  # whose base has other slots, or other contents in them
        users_slots = {
            name for name, slot in members(type(value)).items() if is_users(slot.__objclass__.__module__)
        }
        slots = {name: slot for name, slot in slots.items() if name in users_slots}
    set_state(value, (*state, slots))


def reducer(kind: type) -> Reducer | None:
    """Return the reducer for a class's instances, or None to leave them to pickle."""
    classes = _written_in_python(kind)
    if not can_copy(kind) or pickles_itself(kind) or not (classes or issubclass(kind, BaseException)):
        return None
    makers = [cls for cls in classes if "__new__" in vars(cls)]
    if makers and "_fields" in vars(makers[0]) and not kind.__dictoffset__:
        # Named tuples are often many, so they get the shortest form.
        return lambda value, _: (_NEW, (kind, *tuple.__iter__(value)))
    if not all(is_users(cls.__module__) for cls in makers):
        return None  # a library's `__new__` may be handing out shared instances
    intercepts = any({"__getattr__", "__getattribute__", "__dict__"} & _overrides(cls) for cls in classes)
    is_simple = native_base(kind) is object and kind.__dictoffset__ and not members(kind)
    return _simple_reducer(kind) if is_simple and not (makers or intercepts) else reduce


def _overrides(cls: type) -> set[str]:
    return {name for name, value in vars(cls).items() if type(value) is not types.GetSetDescriptorType}


def _simple_reducer(kind: type) -> Reducer:
    """Return a reducer for a class whose instances have only a `__dict__`.

    Both processes keep each state until the end, and a dict of it is larger than the instance. So once there
    are many, those with the usual attributes get a tuple, and share all the rest.
    """
    arguments, count = (kind,), itertools.count()
    lone_count = references.lone_count()
    usual: tuple[str, ...] | None = None
    setter: Callable[..., None] | None = None

    def reduce_simple(value: Any, packing: Packing) -> Any:
        nonlocal usual, setter
        if sys.getrefcount(value.__dict__) > lone_count:
            return reduce(value, packing)
        instance_dict = value.__dict__
        if usual and tuple(instance_dict) == usual:
            return _NEW, arguments, tuple(instance_dict.values()), None, None, setter
        if next(count) == _MANY and _sets_directly(kind, tuple(instance_dict)):
            usual, setter = tuple(instance_dict), functools.partial(_set_attributes, tuple(instance_dict))
        # A copy, since the pickler's memo would count as another holder of the dict itself.
        return _NEW, (kind,), instance_dict.copy() or None

    return reduce_simple


def _sets_directly(kind: type, names: tuple[str, ...]) -> bool:
    """Whether `setattr` with these names runs none of the class's code."""
    in_class = (vars(cls).get(name) for cls in kind.__mro__ for name in names)
    has_hook = any("__setattr__" in vars(cls) for cls in kind.__mro__[:-1])
    return (
        not has_hook and set(map(type, names)) == {str} and not any(map(inspect.isdatadescriptor, in_class))
    )


@rebuilder("python.set_attributes")
def _set_attributes(names: tuple[str, ...], value: object, values: tuple[object, ...]) -> None:
    for place, name in enumerate(names):
        setattr(value, name, values[place])


def reduce(value: Any, packing: Packing) -> Any:
    base = native_base(type(value))
    arguments = (type(value), *_made_from(value, base))
    return blank, arguments, state_of(value, packing), None, None, set_state


def _made_from(value: Any, base: Any) -> tuple[Any, ...]:
    if base is frozenset:
        return (list(frozenset.__iter__(value)),)
    if issubclass(base, BaseExceptionGroup):
        return value.message, list(value.exceptions)
    return tuple(base.__getnewargs__(value)) if base in _IMMUTABLE else ()


def state_of(value: Any, packing: Packing, *, with_native: bool = True) -> tuple[Any, ...]:
    has_other_holder = sys.getrefcount(own_dict(value)) > references.lone_count()
    kind, instance_dict = type(value), own_dict(value)
    slots = {}
    for name, member in members(kind).items():
        try:
            slot = member.__get__(value)
        except AttributeError:
            continue
        # For a built-in member, None stands for unset, and setting it would show in an OSError's text.
        if not is_native(member.__objclass__) or (
            with_native and slot is not None and name not in ("message", "exceptions")
        ):
            slots[name] = slot
    is_aliased = instance_dict is not None and has_other_holder
    contents = _contents(value, native_base(kind), packing)
    return (
        contents,
        instance_dict if is_aliased else instance_dict and dict(dict.items(instance_dict)),
        is_aliased,
        slots,
    )


def _contents(value: Any, base: Any, packing: Packing) -> Any:
    if base in _MAPPINGS:
        return list(base.items(value))
    if base in (list, set):
        return list(base.__iter__(value))
    if base is collections.deque:
        return list(base.__iter__(value)), base.maxlen.__get__(value)
    if issubclass(base, BaseException):
        if value.__traceback__:
            packing.remark("Without their traceback")
        return BaseException.args.__get__(value), value.__cause__, value.__context__  # type: ignore[attr-defined]
    return None


@rebuilder("python.set_state")
def set_state(value: Any, state: tuple[Any, ...]) -> None:
    contents, instance_dict, is_aliased, slots = state
    if contents is not None:
        fill(value, contents)
    if is_aliased:  # as after `vars(args)` or `self.__dict__ = self`
        object.__setattr__(value, "__dict__", instance_dict)
    elif instance_dict:
        names = (sys.intern(name) if type(name) is str else name for name in instance_dict)
        own_dict(value).update(zip(names, instance_dict.values(), strict=True))  # type: ignore[union-attr]
    for name, slot in slots.items():
        members(type(value))[name].__set__(value, slot)


@rebuilder("python.fill")
def fill(value: Any, contents: Any) -> None:
    base = native_base(type(value))
    if base in _MAPPINGS:
        for key, item in contents:
            base.__setitem__(value, key, item)
    elif base is collections.deque:
        base.__init__(value, *contents)
    elif base in (list, set):
        base.__init__(value, contents)
    else:
        for name, part in zip(("args", "__cause__", "__context__"), contents, strict=True):
            getattr(BaseException, name).__set__(value, part)


def reduce_member(member: Any, packing: Packing) -> Any:
    """Reduce a member of an enum that goes by value."""
    made_from = _made_from(member, native_base(type(member)))
    state = state_of(member, packing)
    return _member, (type(member), member._name_, member._value_, *made_from), state, None, None, set_state


@rebuilder("python.member")
def _member(kind: Any, name: str | None, value: object, *arguments: Any) -> Any:
    if "_member_map_" not in vars(kind):
        member = blank(kind, *arguments)
        vars(member).update(_name_=name, _value_=value)
        return member
    return kind[name] if name in kind._member_map_ else kind(value)


def holds_others(value: object) -> bool:
    return any(type(part) not in ATOMS and gc.is_tracked(part) for part in attributes(value).values())


def constants(kind: type) -> dict[int, tuple[str, str]]:
    """Return by id the module and name of each of a library's sentinels of this class."""
    if kind in (object, contextvars.ContextVar):
        modules: Iterable[str] = filter(is_library, list(sys.modules))
    elif is_library(str(kind.__module__)) and native_base(kind) is object and reducer(kind):
        modules = _with_parents(kind.__module__)
    else:
        return {}
    return {
        id(value): (module, name)
        for module in modules
        for name, value in list((own_dict(sys.modules.get(module)) or {}).items())
        if type(value) is kind and ATOMS.issuperset(map(type, attributes(value).values()))
    }


def _with_parents(module: str) -> list[str]:
    return [module, *_with_parents(module.rpartition(".")[0])] if module else []


def reduce_constant(value: object, home: tuple[str, str], packing: Packing) -> Any:
    return _constant, (*home, type(value), state_of(value, packing))


@rebuilder("python.constant")
def _constant(module: str, name: str, kind: type, state: tuple[Any, ...]) -> object:
    """Return a library's sentinel, or else a copy if it was made at run time or changed by a cell."""
    existing, copy = getattr(importlib.import_module(module), name, None), blank(kind)
    if existing is not None and module in sys.stdlib_module_names and LOADING.get().is_other_python:
        return existing  # its class may have changed, as that of `dataclasses.MISSING` has
    set_state(copy, state)
    return existing if type(existing) is kind and attributes(existing) == attributes(copy) else copy
