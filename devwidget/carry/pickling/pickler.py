"""cloudpickle, with the reducers that keep a notebook's objects whole."""

import dataclasses
import enum
import functools
import gc
import pathlib
import pickle
import sys
import types
import weakref
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import cloudpickle

from ... import carriers
from ...compat import pickler_memo
from ...core.errors import DeviceError, ShortOfMemory, describe
from ...core.modules import is_library, is_users
from ...core.walk import attributes, for_each_class, reachable
from ..api import REBUILDERS, Alive, Carrier, Item, Memory, Packing, Purpose, Reducer, StandIn
from ..checks import arrival
from ..modules import own_modules
from ..ownership import clean_up, handles
from ..snapshot.record_buffer import Overflow, RecordBuffer
from . import (
    across_pythons,
    cached_functions,
    classes,
    declarations,
    definitions,
    generated_code,
    identities,
    instances,
    iterators,
    native_libraries,
    omissions,
    typing_objects,
)
from .placeholders import placeholder

CAN_GIVE_WAY = True  # see worker/giving_way.py

_DEPEND_ON_RULES = (weakref.finalize, cached_functions.KIND, types.BuiltinFunctionType)


class StandIns(enum.IntEnum):
    """Which objects become placeholders. Any other that cannot be saved is an error."""

    NONE = 0
    FOR_ALIVE = 1
    FOR_ALL = 2


@dataclass(slots=True)
class _Plan:
    """How the instances of one class are saved."""

    reducers: list[tuple[Reducer, Carrier]]
    fallback: Reducer | None
    constants: dict[int, tuple[str, str]]
    handle: str | None
    may_be_connection: bool
    samples_wanted: int
    hashes_by_state: bool
    runs_carried_code: bool
    """Whether the class's own pickling is code of a module that goes by value."""

    @property
    def is_simple(self) -> bool:
        is_special = self.reducers or self.constants or self.hashes_by_state or self.runs_carried_code
        return not (is_special or self.handle or self.may_be_connection)


@dataclass(frozen=True)
class Rules:
    """What holds for all the picklers of one snapshot."""

    namespace: dict[str, Any] | None = None
    """The notebook's globals. Its functions are bound to the next process's; others take theirs along."""
    stand_ins: StandIns = StandIns.NONE
    modules: Mapping[str, types.ModuleType] = field(default_factory=dict)
    """The modules that go by value."""
    remade: Mapping[int, object] = field(default_factory=dict)
    """By id, the objects that the next process makes for itself, each with the reduce value that finds it."""
    finalizers: Mapping[int, Sequence[Any]] = field(default_factory=dict)
    purpose: Purpose = Purpose.SWITCH
    is_probe: bool = False
    carriers: list[Carrier] = field(default_factory=lambda: list(carriers.present().values()))
    left_out: omissions.Omissions = field(default_factory=omissions.Omissions)
    """The choices about objects that pickle themselves, which the snapshot's probes share."""
    overflow: Overflow = field(default_factory=Overflow, init=False)
    handled: set[type] = field(default_factory=set, init=False)
    """The classes of which a carrier has reduced an instance."""
    samples: list[tuple[str, object]] = field(default_factory=list, init=False)
    """Objects to check once they have arrived, each with its variable."""
    shortcuts: dict[type, Reducer] = field(default_factory=dict, init=False)
    """The reducers of the classes whose further instances need no other treatment."""
    _plans: dict[type, _Plan] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        self.left_out.scopes = [self.namespace or {}, *map(vars, self.modules.values())]

    @functools.cached_property
    def finalized_sets(self) -> set[int]:
        living = {key: finalizers[0].peek() for key, finalizers in self.finalizers.items()}
        return {key for key, alive in living.items() if alive and type(alive[0]) in (set, frozenset)}

    @functools.cached_property
    def scopes(self) -> dict[int, str | None]:
        """By the id of its globals, the key of each module that goes by value. None is the notebook's."""
        return {id(self.namespace): None, **{id(vars(module)): key for key, module in self.modules.items()}}

    @functools.cached_property
    def modules_globals(self) -> frozenset[str]:
        """The names of the snapshot's entries for the globals of the modules that go by value."""
        return frozenset(own_modules.globals_of(self.modules))

    def plan(self, kind: type) -> _Plan:
        if kind not in self._plans:
            self._plans[kind] = _Plan(
                [(reducer, carrier) for carrier in self.carriers if (reducer := carrier.reducer(kind))],
                self._fallback(kind),
                instances.constants(kind),
                handles.kind_of_type(kind),
                handles.may_be_connection(kind),
                arrival.samples_wanted(kind),
                _hashes_by_state(kind),
                self._runs_carried_code(kind),
            )
        return self._plans[kind]

    def _runs_carried_code(self, kind: type) -> bool:
        is_plain = instances.can_copy(kind) and not issubclass(kind, enum.Enum)
        return is_plain and any(
            str(cls.__module__) in self.modules for cls in instances.owners_of_hooks(kind)
        )

    def _fallback(self, kind: type) -> Reducer | None:
        if issubclass(kind, enum.Enum):
            return (
                None if self.goes_by_name(kind) or not instances.can_copy(kind) else instances.reduce_member
            )
        if kind in Pickler.dispatch_table or kind in _DEPEND_ON_RULES:
            return None
        if kind.__module__ == "itertools":
            return iterators.reduce
        if instances.inherits_standard_way(kind):
            # Each version of Python keeps the parts of a path in other slots.
            is_saved_path = self.purpose is Purpose.SAVE and issubclass(kind, pathlib.PurePath)
            return (
                instances.reduce
                if instances.can_copy(kind) and not is_saved_path
                else instances.reduce_through_base
            )
        if instances.can_copy(kind) and instances.pickles_itself(kind):
            can_move = functools.partial(_can_pickle, self._for_probes())
            own_way = functools.partial(_reduce_own_way, {"__main__", *self.modules})
            return self.left_out.reducer(kind, can_move) or own_way
        return instances.reducer(kind) or _reduce_as_usual

    def is_carried(self, module: object) -> bool:
        return module == "__main__" or (isinstance(module, str) and module in self.modules)

    def goes_by_name(self, definition: Any) -> bool:
        # functools.wraps gives a patch the name of what it replaces.
        if type(definition) is types.FunctionType and self.is_carried(definition.__globals__.get("__name__")):
            return False
        is_function = type(definition) is types.FunctionType
        if (
            self.purpose is Purpose.SAVE
            and is_function
            and generated_code.evaluates_annotations(definition.__code__)
        ):
            return False  # an older Python has no such function under any name
        module = getattr(definition, "__module__", None)
        by_value = cloudpickle.list_registry_pickle_by_value()
        return (
            not self.is_carried(module) and definitions.is_importable(definition) and module not in by_value
        )

    def has_identity(self, value: object) -> bool:
        """Whether a value would load as different objects from several pickles, in a way that could show."""
        kind = type(value)
        if kind is types.FunctionType or issubclass(kind, type):
            return not self.goes_by_name(value)
        if kind is types.BuiltinFunctionType:
            return not isinstance(getattr(value, "__self__", None), types.ModuleType | type | None)
        if issubclass(kind, types.ModuleType) and id(vars(value)) in self.scopes:
            return False
        if kind is types.ModuleType:
            is_listed = sys.modules.get(vars(value).get("__name__", "")) is value
            return not is_listed
        return not any(carrier.is_value(kind) for carrier in self.carriers)

    def can_move(self, value: object) -> bool:
        """Whether all of a value can move, with no placeholder."""
        return _can_pickle(self._for_probes(), value)

    def _for_probes(self) -> "Rules":
        return dataclasses.replace(self, stand_ins=StandIns.NONE, finalizers={}, is_probe=True)


def _can_pickle(rules: Rules, value: object, stops_at: Collection[int] = ()) -> bool:
    try:
        Pickler(Packing(rules.purpose), rules, stops_at).dump(value)
    except ShortOfMemory:
        raise
    except Exception as error:
        return is_too_deep(error)
    return True


def _reduce_own_way(carried: Collection[str], value: Any, packing: Packing) -> Any:
    reduced = value.__reduce_ex__(5)
    # A bare name would be looked up in a module that is not imported but carried.
    is_by_name = isinstance(reduced, str) and getattr(value, "__module__", None) in carried
    return instances.reduce(value, packing) if is_by_name else reduced


def _reduce_as_usual(value: object, packing: Packing) -> Any:
    return value.__reduce_ex__(5)


def is_too_deep(error: BaseException) -> bool:
    return isinstance(error.__cause__ or error, RecursionError)  # cloudpickle wraps it


def any_hashed_by_state(keys: Iterable[Any]) -> bool:
    level = list(keys)
    while level:
        kinds = set(map(type, level))
        if any(map(_hashes_by_state, kinds)):
            return True
        level = (
            [part for key in level if type(key) in (tuple, frozenset) for part in key]
            if kinds & {tuple, frozenset}
            else []
        )
    return False


@for_each_class
def _hashes_by_state(kind: type) -> bool:
    owner = next(cls for cls in kind.__mro__ if "__hash__" in vars(cls))
    return kind.__hash__ is not None and is_users(owner.__module__)


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """The pickler of one record. It does not enter the objects in `stops_at`, which spoils the record."""

    def __init__(self, packing: Packing, rules: Rules, stops_at: Collection[int] = ()) -> None:
        self.stream = RecordBuffer(rules.overflow, weakref.ref(self))
        # A strong reference would make a cycle, which keeps all that was pickled alive.
        weak_self = weakref.proxy(self)
        self.buffer_callback = lambda buffer: weak_self._add_buffer(buffer)
        super().__init__(self.stream, protocol=5, buffer_callback=self.buffer_callback)
        self.packing, self.stops_at, self.rules = packing, stops_at, rules
        self.buffers: list[int] = []
        self.is_plain = True
        """Whether what has been written is whole, and refers to nothing in `packing`."""
        self.has_hashed_holders = False
        """Whether an object whose hash depends on its state holds others, and so may be in a cycle."""

    def held(self) -> list[Any]:
        """Return the objects in the memo, and perhaps some of the pickler's own."""
        return pickler_memo.objects_in(self)

    def reducer_override(self, value: Any) -> Any:
        kind, key, rules = type(value), id(value), self.rules
        if key in self.stops_at and rules.has_identity(value):
            self.is_plain = False
            return int, ()
        if key in rules.finalizers:
            self._add_finalizers(value)
        if key in rules.remade:
            return rules.remade[key]
        if kind in typing_objects.KINDS and (
            rules.is_carried(value.__module__) or typing_objects.has_no_name(value)
        ):
            return typing_objects.reduce(value)
        if shortcut := rules.shortcuts.get(kind):
            return shortcut(value, self.packing)
        try:
            if kind is types.FunctionType:
                return self._reduce_function(value)
            if issubclass(kind, type):
                return self._reduce_class(value)
            if issubclass(kind, types.ModuleType) and id(vars(value)) in rules.scopes:
                return definitions.reduce_module(value, rules.scopes[id(vars(value))])
            reduced = self._reduce_instance(value, rules.plan(kind))
            if reduced is NotImplemented and rules.stand_ins is StandIns.FOR_ALL:
                return NotImplemented if kind in self.dispatch_table else value.__reduce_ex__(5)
            return reduced
        except Alive as alive:
            return self._reduce_alive(value, str(alive))
        except Exception as error:
            # Native code pickles no cursor, but its connection shows what it is a part of.
            if isinstance(error, TypeError) and any(map(handles.is_open_connection, gc.get_referents(value))):
                return self._reduce_alive(value, "part of a connection")
            if rules.stand_ins is not StandIns.FOR_ALL or isinstance(error, RecursionError):
                raise
            return self._stand_in(StandIn(value, describe(error), is_alive=False))

    def _reduce_alive(self, value: object, noun: str) -> Any:
        if not self.rules.stand_ins:
            raise DeviceError(f"it holds a {noun}") from None
        return self._stand_in(StandIn(value, noun, is_alive=True))

    def _stand_in(self, stand_in: StandIn) -> Any:
        self.is_plain, destructible = False, self.packing.destructible
        if destructible and destructible[-1] is stand_in.value:  # it stays, and so does its clean-up
            destructible.pop()
        self.packing.placeholders.setdefault(self.packing.variable, {})[id(stand_in.value)] = stand_in
        return placeholder, (stand_in.what,)

    def add_finalizers_of_sets(self) -> None:
        """Add the finalizers of sets, the only such objects that pickle writes without `reducer_override`."""
        for value in self.held() if self.rules.finalized_sets else ():
            if id(value) in self.rules.finalized_sets:
                self._add_finalizers(value)

    def _add_finalizers(self, value: object) -> None:
        self.is_plain, self.packing.subject = False, value
        self.packing.after_load(len, self.rules.finalizers[id(value)])  # loading them is all that it takes

    def _reduce_instance(self, value: Any, plan: _Plan) -> Any:
        # A reducer that only takes notes returns NotImplemented, and so leaves the value to the next.
        for reducer, carrier in plan.reducers:
            self.is_plain, self.packing.subject = self.is_plain and carrier.is_pure, value
            if (reduced := reducer(value, self.packing)) is not NotImplemented:
                if carrier.is_vouched_for:
                    self.rules.handled.add(type(value))
                return reduced
        if plan.handle and not (plan.handle == "iterator" and self._can_move(value)):
            raise Alive(plan.handle)
        if plan.may_be_connection and handles.is_open_connection(value):
            raise Alive("connection")
        if id(value) in plan.constants:
            return instances.reduce_constant(value, plan.constants[id(value)], self.packing)
        if plan.samples_wanted:
            plan.samples_wanted -= 1
            self.rules.samples.append((self.packing.variable, value))
        elif plan.fallback and plan.is_simple and self.rules.stand_ins is not StandIns.FOR_ALL:
            self.rules.shortcuts[type(value)] = plan.fallback
        if plan.hashes_by_state and not self.has_hashed_holders:
            self.has_hashed_holders = instances.holds_others(value)
        if plan.runs_carried_code and self._is_copied_with_module(value):
            return instances.reduce(value, self.packing)
        return plan.fallback(value, self.packing) if plan.fallback else self._reduce_native(value)

    def _is_copied_with_module(self, value: object) -> bool:
        """Whether an object that a module holds does without its own pickling, which needs the module whole.

        It cannot, if that pickling is what gets it around a part that does not move.
        """
        rules = self.rules
        if self.packing.variable not in rules.modules_globals:
            return False

        def is_carried(part: object) -> bool:
            return type(part) is types.FunctionType or rules.is_carried(type(part).__module__)

        parts = reachable(list(attributes(value).values()), skip=is_carried)
        foreign = [part for part in parts if type(part) not in (dict, list, tuple, set, frozenset)]
        return not foreign or self._can_move(foreign)

    def _can_move(self, value: object) -> bool:
        """Whether a value can move. A probe says yes and just tries, or it would start probes without end."""
        return self.rules.is_probe or self.rules.can_move(value)

    def _reduce_native(self, value: Any) -> Any:
        kind, rules = type(value), self.rules
        if kind is weakref.finalize:
            self.is_plain = False
            return clean_up.reduce_finalizer(value, self.packing, rules.can_move)
        if kind is cached_functions.KIND and not rules.goes_by_name(value):
            return cached_functions.reduce(value, self.packing, self._can_move)
        if kind is not types.BuiltinFunctionType:
            return NotImplemented
        # A binding's function has a module, and is a method of some record of the binding's.
        is_binding = value.__module__ and not isinstance(value.__self__, types.ModuleType | None)
        return definitions.reduce_exported(value) if is_binding else self._reduce_displaced(value)

    def _reduce_displaced(self, definition: Any) -> Any:
        reduced = definitions.reduce_displaced(definition, self.packing)
        self.is_plain &= reduced is NotImplemented
        return reduced

    def _reduce_portably(self, definition: Any) -> Any:
        return (
            across_pythons.reduce_definition(definition)
            if self.rules.purpose is Purpose.SAVE
            else NotImplemented
        )

    def _reduce_function(self, function: types.FunctionType) -> Any:
        rules = self.rules
        if REBUILDERS.get(name := vars(function).get("rebuilder", "")) is function:
            return carriers._rebuilder, (name,)
        if rules.goes_by_name(function):
            self.packing.note_package(function.__module__)
            return self._reduce_portably(function)
        if (
            rules.purpose is Purpose.SAVE
            and (reduced := across_pythons.reduce_dispatcher(function)) is not NotImplemented
        ):
            return reduced
        for carrier in rules.carriers:
            if reduced := carrier.reduce_function(function):
                return reduced
        if id(function.__globals__) in rules.scopes:
            return definitions.reduce_function(function, rules.scopes[id(function.__globals__)], self.packing)
        module = definitions.live_module(function)
        is_guards = module and module.startswith("devwidget.guard") and "__wrapped__" in vars(function)
        if is_guards and (reduced := definitions.reduce_exported(function)) is not NotImplemented:
            return reduced
        if (
            module
            and is_library(module)
            and (reduced := self._reduce_displaced(function)) is not NotImplemented
        ):
            return reduced
        if module and is_library(module):
            self.packing.note_package(module)
            self.packing.inner_code.setdefault(module.partition(".")[0], {})[self.packing.variable] = None
        if module and (rules.namespace is not None or is_library(module)):
            return definitions.reduce_function(function, module, self.packing)
        return definitions.reduce_with_globals(function, self._dynamic_function_reduce, self.packing)

    def _reduce_class(self, cls: type) -> Any:
        # pybind11's classes look like Python's own, and only their base tells.
        is_lost = (
            instances.native_base(cls).__flags__ & instances.IS_HEAP_TYPE
            and not definitions.is_importable(cls)
            and (instances.is_native(cls) or is_library(str(cls.__module__)))
        )
        if is_lost and (reduced := definitions.reduce_exported(cls)) is not NotImplemented:
            return reduced
        if native_libraries.is_made_at_run_time(cls) and not self.rules.goes_by_name(cls):
            return native_libraries.reduce_class(cls)
        if instances.is_native(cls) or self.rules.goes_by_name(cls):
            self.packing.note_package(cls.__module__)
            reduced = self._reduce_portably(cls)
            if reduced is NotImplemented and declarations.is_unexported(cls):
                return declarations.unexported_class, (cls.__module__, cls.__qualname__)
            return super().reducer_override(cls) if reduced is NotImplemented else reduced
        if issubclass(cls, enum.Enum) and not instances.can_copy(cls):
            return super().reducer_override(cls)
        reduced = self._reduce_displaced(cls)
        return (
            classes.reduce(cls, self.rules.carriers, self.packing) if reduced is NotImplemented else reduced
        )

    def _add_buffer(self, buffer: pickle.PickleBuffer) -> None:
        """List another library's protocol 5 buffer as an item."""
        raw, packing, self.is_plain = buffer.raw(), self.packing, False
        key = ("buffer", len(packing.items))
        self.buffers.append(packing.add(key, Item("buffer", raw.nbytes), Memory(buffer, fetch=lambda: raw)))


class ExactPickler(Pickler):
    """A pickler that keeps the identity of `np.nan` and the like, at the cost of a call for every value."""

    def __init__(self, packing: Packing, rules: Rules, stops_at: Collection[int] = ()) -> None:
        self.identities = identities.here()
        super().__init__(packing, rules, stops_at)

    def persistent_id(self, value: object) -> str | None:
        return self.identities.get(id(value))
