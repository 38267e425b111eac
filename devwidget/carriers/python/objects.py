"""The carrier of Python itself: its objects, `random`, the warning filters and the user's modules."""

import contextlib
import contextvars
import ctypes
import functools
import gc
import importlib
import io
import json
import marshal
import os
import random
import struct
import sys
import types
import warnings
import weakref
from collections import OrderedDict
from collections.abc import Mapping
from typing import Any, TextIO, TypeGuard

import cloudpickle

from ...carry.api import RANDOM_STATE, Call, Carrier, Packing, Purpose, Reducer, StateKey, rebuilder
from ...carry.lasting import code_sources
from ...carry.pickling import (
    across_pythons,
    declarations,
    definitions,
    instances,
    native_libraries,
    typing_objects,
)
from ...carry.reducer_helpers import built
from ...core import walk
from ...core.errors import DeviceError
from ...core.modules import is_users

_RANDOM = StateKey(RANDOM_STATE, "Python's random state")
_FILTERS = StateKey("warning_filters", "the warning filters")
_SETTERS = ("environ", "putenv", "load_dotenv")
_WITHOUT_REFERENCES = 2  # in marshal's later formats, equal code differs with its reference counts
_STREAMS = ("stdout", "stderr", "stdin", "__stdout__", "__stderr__", "__stdin__")


class StandardCarrier(Carrier):
    is_pure = True

    def reducer(self, kind: type) -> Reducer | None:
        if reduce := native_libraries.reducer(kind) or declarations.reducer(kind):
            return reduce
        if issubclass(kind, types.ModuleType):
            return _reduce_module
        if kind.__module__ == "urllib.parse" and hasattr(kind, "_keep_empty"):
            return _reduce_url
        return _reduce_stream if issubclass(kind, io.TextIOBase) else _REDUCERS.get(kind)

    def capture(self, shell: Any, variables: Mapping[str, object]) -> dict[StateKey, object]:
        return {_RANDOM: random.getstate(), _FILTERS: _filters()}

    def restore(self, key: StateKey, state: Any, shell: Any) -> None:
        if key == _RANDOM:
            random.setstate(state)
        elif key == _FILTERS:
            _set_filters(state)
        else:
            step, arguments = state  # for one of the user's modules
            step(*arguments)

    def release(self) -> list[str]:
        # Classes that come back would be laid over these old ones.
        cloudpickle.cloudpickle._DYNAMIC_CLASS_TRACKER_BY_ID.clear()
        walk.forget_classes()
        for name in ("stdout", "stderr"):  # a host goes on writing to these
            stream = getattr(sys, name)
            inside = walk.reachable(stream) if is_users(type(stream).__module__) else ()
            if kernels_stream := next(
                (part for part in inside if _is_kernels_stream(part) and part.name == name), None
            ):
                setattr(sys, name, kernels_stream)
        return []


CARRIER = StandardCarrier()


def _filters() -> list[Any]:
    """Return the warning filters with their categories by name, so that loading them imports no library."""
    in_force: Any = warnings.filters
    return [
        (action, message, category.__module__, category.__name__, *rest)
        for action, message, category, *rest in in_force
        if definitions.is_importable(category)
    ]


def _set_filters(filters: list[Any]) -> None:
    warnings.resetwarnings()
    for action, message, home, name, module, line in reversed(filters):
        if category := getattr(sys.modules.get(home), name, None):
            patterns = [getattr(matcher, "pattern", matcher) or "" for matcher in (message, module)]
            warnings.filterwarnings(action, patterns[0], category, patterns[1], line)


def _reduce_code(code: types.CodeType, packing: Packing) -> Any:
    packing.files.add(code.co_filename)  # cloudpickle would erase the name, and tracebacks their source
    if packing.is_call:
        packing.environment_setters.update(name for name in _SETTERS if walk.mentions(code, name))
    try:
        data = marshal.dumps(code, _WITHOUT_REFERENCES)
    except ValueError:  # a kind of constant that only a later format has, such as a slice
        data = marshal.dumps(code)
    if packing.purpose is not Purpose.SAVE:
        return marshal.loads, (data,)
    packing.codes.setdefault(data, (code, packing.variable))
    return code_sources.load, (data,)


def _reduce_module(module: types.ModuleType, packing: Packing) -> Any:
    """Reduce by name a module with a class of its own, which cloudpickle does not take for a module."""
    name = vars(module).get("__name__")
    if name in sys.modules:
        packing.note_package(name)
    is_special = type(module) is not types.ModuleType and sys.modules.get(str(name)) is module
    return (importlib.import_module, (name,)) if is_special else NotImplemented


def _is_kernels_stream(value: Any) -> TypeGuard[TextIO]:
    return type(value).__name__ == "OutStream" and type(value).__module__.startswith("ipykernel")


def _reduce_stream(stream: Any, packing: Packing) -> Any:
    """Reduce a standard stream by name. The kernel's counts even while a cell has replaced it."""
    if _is_kernels_stream(stream):
        return getattr, (sys, stream.name)
    is_usual = type(stream) is io.TextIOWrapper
    names = [
        name
        for name in _STREAMS
        if is_usual and stream is getattr(sys, name) and stream.name in ("<stdout>", "<stderr>", "<stdin>")
    ]
    return (getattr, (sys, names[-1])) if names else NotImplemented


def _reduce_view(view: Any, packing: Packing) -> Any:
    """Reduce a view of a dict, whose later changes it must go on showing."""
    (mapping,) = gc.get_referents(view)
    base = OrderedDict if type(view).__name__.startswith("odict") else dict
    return getattr(base, type(view).__name__.rpartition("_")[2]), (mapping,)


def _reduce_mapping_proxy(proxy: Any, packing: Packing) -> Any:
    (mapping,) = gc.get_referents(proxy)
    return NotImplemented if "__module__" in mapping else (types.MappingProxyType, (mapping,))


def _reduce_memoryview(view: memoryview, packing: Packing) -> Any:
    if view.readonly or not view.nbytes:
        return _memoryview, (view.tobytes(), 0, view.nbytes, view.format, view.shape)
    if not view.c_contiguous:
        raise DeviceError("a memoryview with gaps cannot be made again")
    start, base = (ctypes.addressof(ctypes.c_char.from_buffer(memory)) for memory in (view, view.obj))
    return _memoryview, (view.obj, start - base, view.nbytes, view.format, view.shape)


@rebuilder("python.memoryview")
def _memoryview(owner: Any, start: int, nbytes: int, form: Any, shape: Any) -> memoryview:
    part = memoryview(owner).cast("B")[start : start + nbytes]
    return part.cast(form, shape) if nbytes else part


def _reduce_context_variable(variable: contextvars.ContextVar[Any], packing: Packing) -> Any:
    if home := instances.constants(contextvars.ContextVar).get(id(variable)):
        return definitions.attribute, home

    def read() -> tuple[object, ...]:
        with contextlib.suppress(LookupError):
            return (variable.get(),)
        return ()

    value = (variable.get(),) if variable in contextvars.copy_context() else ()
    return _context_variable, (variable.name, contextvars.Context().run(read), value)


@rebuilder("python.context_variable")
def _context_variable(name: str, default: tuple[Any, ...], value: tuple[Any, ...]) -> Any:
    variable = contextvars.ContextVar(name, default=default[0]) if default else contextvars.ContextVar(name)
    if value:
        variable.set(*value)
    return variable


def _reduce_url(url: Any, packing: Packing) -> Any:
    """Reduce a parsed URL, which Python 3.15 cannot pickle again once it has unpickled it."""
    return built(type(url), tuple(url), dict(walk.attributes(url)), across_pythons.set_known_attributes)


def _reduce_scanner(scanner: Any, packing: Packing) -> Any:
    """Reduce the native part of a `JSONDecoder`."""
    return _scanner, (dict(walk.attributes(scanner)),)


@rebuilder("python.json_scanner")
def _scanner(options: dict[str, Any]) -> Any:
    return vars(json.JSONDecoder(**options))["scan_once"]


def _reduce_weak_proxy(proxy: Any, packing: Packing) -> Any:
    try:
        return weakref.proxy, (proxy.__getattribute__.__self__,)
    except ReferenceError:
        return weakref.proxy, (Call(set),)


def _reduce_weak_mapping(mapping: Any, packing: Packing) -> Any:
    return type(mapping), (), None, None, iter(list(mapping.items()))


def _reduce_weak_reference(reference: weakref.ref[Any], packing: Packing) -> Any:
    target = reference()
    return (_dead_reference, ()) if target is None else (weakref.ref, (target,))


@rebuilder("python.dead_reference")
def _dead_reference() -> weakref.ref[Any]:
    return weakref.ref(set())


_REDUCERS: dict[type, Reducer] = {
    **across_pythons.REDUCERS,
    **typing_objects.REDUCERS,
    types.CodeType: _reduce_code,
    types.CellType: lambda cell, _: definitions.reduce_cell(cell),
    type(os.environ): lambda environ, _: (getattr, (os, "environ" if environ is os.environ else "environb")),
    **{
        type(getattr(base(), view)()): _reduce_view
        for base in (dict, OrderedDict)
        for view in ("keys", "values", "items")
    },
    types.MappingProxyType: _reduce_mapping_proxy,
    contextvars.ContextVar: _reduce_context_variable,
    struct.Struct: lambda layout, _: (struct.Struct, (layout.format,)),
    type(vars(json.JSONDecoder())["scan_once"]): _reduce_scanner,
    memoryview: _reduce_memoryview,
    **dict.fromkeys(weakref.ProxyTypes, _reduce_weak_proxy),
    **dict.fromkeys((weakref.WeakKeyDictionary, weakref.WeakValueDictionary), _reduce_weak_mapping),
    weakref.WeakMethod: lambda method, _: (
        (weakref.WeakMethod, (method(),)) if method() else (_dead_reference, ())
    ),
    functools.cached_property: lambda cached, _: (
        functools.cached_property,
        (cached.func,),
        {"attrname": cached.attrname},
    ),
    random.Random: lambda generator, _: (
        (getattr, (random, "_inst")) if generator is vars(random)["_inst"] else NotImplemented
    ),
    random.SystemRandom: lambda *_: (random.SystemRandom, ()),
    weakref.ReferenceType: _reduce_weak_reference,
}
