"""cloudpickle, with the reducers that keep a notebook's objects whole."""

import enum
import functools
import io
import pickle
import sys
import types
import weakref
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import cloudpickle

from ..core.errors import DeviceError, describe
from ..core.modules import is_library
from ..frameworks.carrier import REBUILDERS, Alive, Carrier, Item, Memory, Packing, Reducer
from . import carriers, clean_up, definitions, handles
from .placeholders import placeholder


class StandIns(enum.IntEnum):
    """Which objects become placeholders. Any other that cannot be saved is an error."""

    NONE = 0
    FOR_ALIVE = 1
    FOR_ALL = 2


@dataclass(frozen=True)
class Rules:
    """What holds for all the picklers of one snapshot."""

    namespace: dict[str, Any] | None = None
    """Functions with these globals are bound to the next process's; others take theirs along."""
    stand_ins: StandIns = StandIns.NONE
    carriers: list[Carrier] = field(default_factory=lambda: list(carriers.present().values()))
    finalizers: Mapping[int, Sequence[Any]] = field(default_factory=dict)
    _reducers: dict[type, list[Reducer]] = field(default_factory=dict)

    @functools.cached_property
    def finalized_sets(self) -> set[int]:
        living = {key: finalizers[0].peek() for key, finalizers in self.finalizers.items()}
        return {key for key, alive in living.items() if alive and type(alive[0]) in (set, frozenset)}

    def reducers(self, kind: type) -> list[Reducer]:
        if kind not in self._reducers:
            found = [reducer for carrier in self.carriers if (reducer := carrier.reducer(kind))]
            self._reducers[kind] = [*found, _leave_handle] if handles.kind_of_type(kind) else found
        return self._reducers[kind]

    def has_identity(self, value: object) -> bool:
        """False for what loads as the same object, or as good as the same, from any number of pickles."""
        kind = type(value)
        if kind is types.FunctionType or issubclass(kind, type):
            return not _goes_by_name(value)
        if kind is types.BuiltinFunctionType:
            return not isinstance(getattr(value, "__self__", None), types.ModuleType | type | None)
        if kind is types.ModuleType:
            return sys.modules.get(vars(value).get("__name__", "")) is not value
        return not any(carrier.is_value(kind) for carrier in self.carriers)


def _goes_by_name(definition: Any) -> bool:
    by_value = cloudpickle.list_registry_pickle_by_value()
    return definitions.is_importable(definition) and definition.__module__ not in by_value


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Writes one record. It does not enter the objects in `stops_at`, which makes the record useless."""

    def __init__(self, packing: Packing, rules: Rules, stops_at: Collection[int] = ()) -> None:
        self.stream = io.BytesIO()
        # A strong reference would make a cycle, which keeps all that was pickled alive.
        weak_self = weakref.proxy(self)
        super().__init__(self.stream, protocol=5, buffer_callback=lambda one: weak_self._add_buffer(one))
        self.packing, self.stops_at, self._rules = packing, stops_at, rules
        self.buffers: list[int] = []
        self.is_plain = True
        """Whether what it has written is whole, and refers to nothing in `packing`."""

    def reducer_override(self, value: Any) -> Any:
        kind, rules = type(value), self._rules
        if id(value) in self.stops_at and rules.has_identity(value):
            self.is_plain = False
            return int, ()
        if id(value) in rules.finalizers:
            self._add_finalizers(value)
        if kind is types.FunctionType:
            return self._reduce_function(value)
        if issubclass(kind, type):
            return self._reduce_class(value)
        try:
            reduced = self._reduce_instance(value)
            is_ordinary = reduced is NotImplemented and kind not in self.dispatch_table
            return value.__reduce_ex__(5) if is_ordinary and rules.stand_ins is StandIns.FOR_ALL else reduced
        except Alive as alive:
            if not rules.stand_ins:
                raise DeviceError(f"it holds a {alive}") from None
            return self._stand_in(value, str(alive))
        except Exception as error:
            if rules.stand_ins is not StandIns.FOR_ALL:
                raise
            return self._stand_in(value, describe(error))

    def _stand_in(self, value: object, what: str) -> Any:
        self.is_plain = False
        self.packing.placeholders.setdefault(self.packing.variable, {})[id(value)] = (value, what)
        return placeholder, (what,)

    def add_finalizers_of_sets(self) -> None:
        """Sets are the only objects with finalizers that pickle writes without asking `reducer_override`."""
        if self._rules.finalized_sets:
            written = self.memo.copy()
            for key in self._rules.finalized_sets & written.keys():
                self._add_finalizers(written[key][1])

    def _add_finalizers(self, value: object) -> None:
        self.is_plain, self.packing.subject = False, value
        self.packing.after_load(len, self._rules.finalizers[id(value)])  # loading them is all that it takes

    def _reduce_instance(self, value: Any) -> Any:
        if type(value) is weakref.finalize:
            self.is_plain = False
            return clean_up.reduce_finalizer(value, self.packing, self._can_move)
        # One that only takes notes returns NotImplemented, and so leaves the value to the next.
        for reducer in self._rules.reducers(type(value)):
            self.is_plain, self.packing.subject = False, value
            if (reduced := reducer(value, self.packing)) is not NotImplemented:
                return reduced
        return NotImplemented

    def _can_move(self, value: object) -> bool:
        try:
            Pickler(Packing(), Rules(self._rules.namespace)).dump(value)
        except Exception:
            return False
        return True

    def _reduce_function(self, function: types.FunctionType) -> Any:
        if REBUILDERS.get(name := vars(function).get("rebuilder", "")) is function:
            return carriers._rebuilder, (name,)
        if _goes_by_name(function):
            self.packing.note_package(function.__module__)
            return NotImplemented
        for carrier in self._rules.carriers:
            if reduced := carrier.reduce_function(function):
                return reduced
        namespace = self._rules.namespace
        if function.__globals__ is namespace:
            return definitions.reduce_function(function, None)
        module = definitions.live_module(function)
        if module and (namespace is not None or is_library(module)):
            return definitions.reduce_function(function, module)
        return super().reducer_override(function)

    def _reduce_class(self, cls: type) -> Any:
        reduced = super().reducer_override(cls)
        if reduced is NotImplemented:
            self.packing.note_package(cls.__module__)
        if reduced is NotImplemented or len(reduced) < 6:
            return reduced
        return definitions.complete_class(cls, reduced, self._rules.carriers)

    def _add_buffer(self, buffer: pickle.PickleBuffer) -> None:
        """Another library's protocol 5 buffer."""
        raw, packing, self.is_plain = buffer.raw(), self.packing, False
        key = ("buffer", len(packing.items))
        self.buffers.append(packing.add(key, Item("buffer", raw.nbytes), Memory(buffer, fetch=lambda: raw)))


def _leave_handle(value: Any, packing: Packing) -> Any:
    for name in ("stdout", "stderr"):
        if value is getattr(sys, name):
            return getattr, (sys, name)
    raise Alive(handles.kind_of(value))
