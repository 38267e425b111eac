"""The carrier of Python itself: its objects, `random`, the warning filters and the user's modules."""

import functools
import marshal
import os
import random
import sys
import types
import warnings
import weakref
from collections.abc import Callable, Mapping
from typing import Any

import cloudpickle

from ..frameworks.carrier import RANDOM_STATE, Carrier, Packing, Reducer, rebuilder
from . import definitions, imports

_CACHED_FUNCTION = type(functools.lru_cache(abs))
_RANDOM, _FILTERS = f"Python's {RANDOM_STATE}", "the warning filters"
_WITHOUT_REFERENCES = 2  # later formats differ with the reference counts, so equal code would not look it


class StandardCarrier(Carrier):
    def reducer(self, kind: type) -> Reducer | None:
        return _REDUCERS.get(kind)

    def capture(self, shell: Any, variables: Mapping[str, object]) -> dict[str, object]:
        cells = shell.history_manager.input_hist_parsed if shell else ()
        return {
            _RANDOM: random.getstate(),
            _FILTERS: _filters(),
            **imports.own_modules_state(cells, variables),
        }

    def restore(self, label: str, state: Any, shell: Any) -> None:
        if label == _RANDOM:
            random.setstate(state)
        elif label == _FILTERS:
            _set_filters(state)
        else:
            imports.restore_in_module(*state)

    def release(self) -> list[str]:
        # Classes that come back would be laid over these old ones, whose deleted attributes would return.
        cloudpickle.cloudpickle._DYNAMIC_CLASS_TRACKER_BY_ID.clear()
        return []


CARRIER = StandardCarrier()


def _filters() -> list[Any]:
    """A category goes by name, so that a filter which a library set does not import that library."""
    in_force: Any = warnings.filters
    return [
        (*one[:2], one[2].__module__, one[2].__name__, *one[3:])
        for one in in_force
        if definitions.is_importable(one[2])
    ]


def _set_filters(filters: list[Any]) -> None:
    warnings.resetwarnings()
    for action, message, home, name, module, line in reversed(filters):
        if category := getattr(sys.modules.get(home), name, None):
            patterns = [getattr(one, "pattern", one) or "" for one in (message, module)]
            warnings.filterwarnings(action, patterns[0], category, patterns[1], line)


def _reduce_code(code: types.CodeType, packing: Packing) -> Any:
    packing.files.add(code.co_filename)  # cloudpickle would erase the name, and tracebacks their source
    return marshal.loads, (marshal.dumps(code, _WITHOUT_REFERENCES),)


def _reduce_module(module: types.ModuleType, packing: Packing) -> Any:
    if module.__name__ in sys.modules:
        packing.note_package(module.__name__)
    return NotImplemented


def _reduce_cached_function(wrapper: Any, packing: Packing) -> Any:
    if definitions.is_importable(wrapper):
        return NotImplemented
    return _cached_function, (wrapper.__wrapped__, wrapper.cache_parameters())


@rebuilder("python.cached_function")
def _cached_function(function: Callable[..., Any], parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def _reduce_weak_reference(reference: weakref.ref[Any], packing: Packing) -> Any:
    target = reference()
    return (_dead_reference, ()) if target is None else (weakref.ref, (target,))


@rebuilder("python.dead_reference")
def _dead_reference() -> weakref.ref[Any]:
    return weakref.ref(set())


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
}
