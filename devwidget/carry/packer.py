"""cloudpickle, with the reducers that keep a notebook's objects whole."""

import contextlib
import functools
import marshal
import os
import pickle
import random
import sys
import tempfile
import types
import weakref
from collections.abc import Callable
from typing import IO, Any

import cloudpickle

from ..core.errors import DeviceError
from ..core.modules import is_library
from ..frameworks.cargo import Hold, Item, Reducer, Source
from . import carriers, definitions, handles

_CACHED_FUNCTION = type(functools.lru_cache(abs))


class Packer(cloudpickle.Pickler):  # type: ignore[misc]
    """Functions whose globals are `namespace` are bound to the next process's; others take theirs along."""

    def __init__(self, file: IO[bytes], hold: Hold, namespace: dict[str, Any] | None) -> None:
        self.buffers: list[int] = []
        super().__init__(
            file, protocol=5, buffer_callback=functools.partial(_hold_buffer, hold, self.buffers)
        )
        self._hold, self._namespace = hold, namespace
        self._carriers = carriers.present()
        self._reducers: dict[type, list[Reducer]] = {}

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if kind is types.FunctionType:
            return self._reduce_function(value)
        if issubclass(kind, type):
            return self._reduce_class(value)
        if kind not in self._reducers:
            self._reducers[kind] = self._find_reducers(kind)
        # One that only takes notes returns NotImplemented, and so leaves the value to the next.
        for reducer in self._reducers[kind]:
            if (reduced := reducer(value, self._hold)) is not NotImplemented:
                return reduced
        return NotImplemented

    def _find_reducers(self, kind: type) -> list[Reducer]:
        if kind in _REDUCERS:
            return [_REDUCERS[kind]]
        if any(base.__name__ == "InteractiveShell" for base in kind.__mro__):
            return [lambda shell, _: (sys.modules["IPython"].get_ipython, ())]
        if handles.kind_of_type(kind) in ("file", "widget"):
            return [_refuse_handle]
        return [reducer for carrier in self._carriers if (reducer := carrier.reducer(kind))]

    def _reduce_function(self, function: types.FunctionType) -> Any:
        if definitions.is_importable(function) and not self._by_value(function.__module__):
            _note_package(function.__module__, self._hold)
            return NotImplemented
        for carrier in self._carriers:
            if reduced := carrier.reduce_function(function):
                return reduced
        if function.__globals__ is self._namespace:
            return definitions.reduce_function(function, None)
        module = definitions.live_module(function)
        if module and (self._namespace is not None or is_library(module)):
            return definitions.reduce_function(function, module)
        return super().reducer_override(function)

    def _reduce_class(self, cls: type) -> Any:
        reduced = super().reducer_override(cls)
        if reduced is NotImplemented:
            _note_package(cls.__module__, self._hold)
        if reduced is NotImplemented or len(reduced) < 6:
            return reduced
        steps = [step for carrier in self._carriers for step in carrier.registrations(cls)]
        return definitions.complete_class(cls, reduced, steps)

    @staticmethod
    def _by_value(module: str) -> bool:
        return module in cloudpickle.list_registry_pickle_by_value()


def _note_package(module: str, hold: Hold) -> None:
    hold.packages.setdefault(str(module).partition(".")[0], hold.variable)


def _hold_buffer(hold: Hold, indices: list[int], buffer: pickle.PickleBuffer) -> None:
    """Another library's protocol 5 buffer."""
    raw = buffer.raw()
    indices.append(
        hold.add(("buffer", len(hold.items)), Item("buffer", raw.nbytes), Source(buffer, fetch=lambda: raw))
    )


def _refuse_handle(value: Any, hold: Hold) -> Any:
    for name in ("stdout", "stderr"):
        if value is getattr(sys, name):
            return getattr, (sys, name)
    # Pickled, a file would come back as a copy of its text, and a widget as one that nothing shows.
    raise DeviceError(f"it holds a {handles.kind_of(value)}")


def _reduce_code(code: types.CodeType, hold: Hold) -> Any:
    hold.files.add(code.co_filename)  # cloudpickle would erase the name, and tracebacks their source
    return marshal.loads, (marshal.dumps(code),)


def _reduce_module(module: types.ModuleType, hold: Hold) -> Any:
    if module.__name__ in sys.modules:
        _note_package(module.__name__, hold)
    return NotImplemented


def _reduce_cached_function(wrapper: Any, hold: Hold) -> Any:
    if definitions.is_importable(wrapper):
        return NotImplemented
    return _cached_function, (wrapper.__wrapped__, wrapper.cache_parameters())


def _cached_function(function: Callable[..., Any], parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def _reduce_weak_reference(reference: weakref.ref[Any], hold: Hold) -> Any:
    target = reference()
    return (_dead_reference, ()) if target is None else (weakref.ref, (target,))


def _dead_reference() -> weakref.ref[Any]:
    return weakref.ref(set())


def _reduce_temporary_folder(folder: Any, hold: Hold) -> Any:
    """The duty to delete it passes to the next process, but only once everything has arrived."""
    state = {name: value for name, value in vars(folder).items() if name != "_finalizer"}
    if folder._finalizer.alive and not hold.as_copy:
        hold.on_release.append(folder._finalizer.detach)
        hold.after_load.append((_own_temporary_folder, (folder,)))
    return _temporary_folder, (state,)


def _temporary_folder(state: dict[str, Any]) -> Any:
    folder: Any = object.__new__(tempfile.TemporaryDirectory)
    vars(folder).update(state, _finalizer=weakref.finalize(folder, int))
    return folder


def _own_temporary_folder(folder: Any) -> None:
    def remove(path: str, cleanup: Callable[..., None]) -> None:
        with contextlib.suppress(OSError):
            cleanup(path)

    folder._finalizer = weakref.finalize(folder, remove, folder.name, type(folder)._rmtree)


_REDUCERS: dict[type, Reducer] = {
    types.CodeType: _reduce_code,
    types.CellType: lambda cell, _: definitions.reduce_cell(cell),
    types.ModuleType: _reduce_module,
    type(os.environ): lambda environ, _: (getattr, (os, "environ" if environ is os.environ else "environb")),
    _CACHED_FUNCTION: _reduce_cached_function,
    functools.cached_property: lambda one, _: (
        functools.cached_property,
        (one.func,),
        {"attrname": one.attrname},
    ),
    random.Random: lambda one, _: (
        (getattr, (random, "_inst")) if one is vars(random)["_inst"] else NotImplemented
    ),
    weakref.ReferenceType: _reduce_weak_reference,
    tempfile.TemporaryDirectory: _reduce_temporary_folder,
}
