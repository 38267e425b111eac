"""A pickler for what pickle's own cannot write: graphs of any depth, and cycles through sets and dict keys.

It keeps its own stack, and is about ten times slower. Pickle's own reader loads what it writes.
"""

import collections
import copyreg
import itertools
import pickle
import struct
import sys
import types
from collections.abc import Callable, Collection, Iterable
from typing import Any

from ..api import LOADING, Packing, rebuilder
from . import instances
from .pickler import ExactPickler, Rules, any_hashed_by_state

CAN_GIVE_WAY = True  # see worker/giving_way.py

_PYTHON_PICKLER: Any = pickle._Pickler
_ATOMS = frozenset({type(None), bool, int, float, str, bytes, bytearray, pickle.PickleBuffer})
_SHORT_TUPLES = {1: pickle.TUPLE1, 2: pickle.TUPLE2, 3: pickle.TUPLE3}
_GET = struct.Struct("<cI").pack
_NEW = copyreg.__newobj__  # type: ignore[attr-defined]


class _Then(tuple[Any, ...]):
    """A function and its arguments, as an action on the stack of things to write."""


class StepwisePickler(ExactPickler):
    def __init__(self, packing: Packing, rules: Rules, stops_at: Collection[int] = ()) -> None:
        super().__init__(packing, rules, stops_at)
        self._atoms = _PYTHON_PICKLER(self.stream, 5, buffer_callback=self.buffer_callback)
        self._write = self._atoms.write = self.stream.write
        self._opcodes: dict[bytes, _Then] = {}
        self._todo: list[Any] = []
        self._unmade: list[int] = []
        """The ids of the objects whose arguments are being written."""
        self._unfilled: dict[int, int] = {}
        """The depth of each instance whose state is being written."""
        self._calls_around: list[int] = []
        """For each unfilled instance, how many objects were waiting for their arguments when it began."""
        self._cycle_start: int | None = None
        """The depth of the outermost unfilled instance that something inside it has referred to."""
        self._postponed: list[tuple[object, list[Any]]] = []
        self._max_depth = 0

    def held(self) -> list[Any]:
        return [value for _, value in self._atoms.memo.values()]

    def dump(self, value: object) -> None:
        self._max_depth = sys.getallocatedblocks()  # only objects that are made on the way can nest deeper
        atoms, memo, todo = self._atoms, self._atoms.memo, self._todo
        self._write(pickle.PROTO + b"\5")
        todo.append(value)
        try:
            while todo:
                value = todo.pop()
                kind = type(value)
                if kind is _Then:
                    value[0](*value[1:])
                elif id(value) in self.identities:
                    self._next(self.identities[id(value)], self._opcode(pickle.BINPERSID))
                elif id(value) in memo:
                    self._refer_to(value)
                elif kind in _ATOMS or (kind is tuple and not value):
                    atoms.dispatch[kind](atoms, value)
                elif value is self.rules.namespace:
                    self._call(value, _namespace, ())
                else:
                    _WRITERS.get(kind, StepwisePickler._instance)(self, value)
        finally:
            todo.clear()
        self._write(pickle.STOP)

    def _next(self, *things: object) -> None:
        self._todo += reversed(things)

    def _opcode(self, code: bytes) -> _Then:
        return self._opcodes.get(code) or self._opcodes.setdefault(code, _Then((self._write, code)))

    def _refer_to(self, value: object) -> None:
        self._write(_GET(pickle.LONG_BINGET, self._atoms.memo[id(value)][0]))
        depth = self._unfilled.get(id(value))
        if depth is not None and (self._cycle_start is None or depth < self._cycle_start):
            self._cycle_start = depth

    def _made(self, value: object, opcode: bytes) -> None:
        memo = self._atoms.memo
        if id(value) in memo:  # it is among its own parts, and was made there
            self._write(opcode + pickle.POP)
            self._refer_to(value)
        else:
            self._write(opcode + pickle.MEMOIZE)
            memo[id(value)] = (len(memo), value)

    def _tuple(self, value: Any) -> None:
        opcode = pickle.FROZENSET if type(value) is frozenset else _SHORT_TUPLES.get(len(value), pickle.TUPLE)
        if opcode in (pickle.FROZENSET, pickle.TUPLE):
            self._write(pickle.MARK)
        self._next(*value, _Then((self._made, value, opcode)))

    def _list(self, value: list[Any]) -> None:
        self._made(value, pickle.EMPTY_LIST)
        self._next(*self._batch(value, pickle.APPENDS))

    def _dict(self, value: dict[Any, Any]) -> None:
        self._made(value, pickle.EMPTY_DICT)
        if not _ATOMS.issuperset(map(type, value)):
            self._next(*self._entries(value, list(value.items())))
        elif value:  # nearly every dict, and so worth a way of its own
            self._write(pickle.MARK)
            self._todo.append(self._opcode(pickle.SETITEMS))
            for key, item in reversed(value.items()):
                self._todo += (item, key)

    def _set(self, value: set[Any]) -> None:
        self._made(value, pickle.EMPTY_SET)
        if any_hashed_by_state(value):
            self._next(*self._hashed(value, list(value)))
        else:
            self._next(*self._batch(value, pickle.ADDITEMS))

    def _batch(self, things: Iterable[object], opcode: bytes) -> list[object]:
        listed = list(things)
        return [self._opcode(pickle.MARK), *listed, self._opcode(opcode)] if listed else []

    def _entries(self, mapping: object, pairs: list[tuple[Any, Any]]) -> list[object]:
        is_known = type(mapping) in (dict, collections.OrderedDict, collections.defaultdict)
        if is_known and any_hashed_by_state(key for key, _ in pairs):
            return self._hashed(mapping, pairs)
        return self._batch(itertools.chain.from_iterable(pairs), pickle.SETITEMS)

    def _hashed(self, container: object, contents: list[Any]) -> list[object]:
        return [contents, self._opcode(pickle.POP), _Then((self._fill, container, contents))]

    def _fill(self, container: object, contents: list[Any]) -> None:
        """Fill a set or dict, or wait for a cycle's end: a key cannot be hashed without its state."""
        # An argument of a call must be whole at once.
        if self._cycle_start is None or len(self._unmade) > self._calls_around[self._cycle_start]:
            self._next(
                container, *self._setter(instances.fill, container, contents), self._opcode(pickle.POP)
            )
        else:
            self._postponed.append((container, contents))

    def _setter(self, function: object, subject: object, state: object) -> list[object]:
        return [function, subject, state, self._opcode(pickle.TUPLE2 + pickle.REDUCE + pickle.POP)]

    def _instance(self, value: Any) -> None:
        kind, reduced = type(value), self.reducer_override(value)
        if reduced is NotImplemented and (kind is types.FunctionType or issubclass(kind, type)):
            self._atoms.save_global(value)
            return
        if reduced is NotImplemented:
            registered = self.dispatch_table.get(kind)
            reduced = registered(value) if registered else value.__reduce_ex__(5)
        if isinstance(reduced, str):
            self._atoms.save_global(value, reduced)
        else:
            self._call(value, *reduced)

    def _call(self, value: object, function: Any, arguments: tuple[Any, ...], *rest: Any) -> None:
        self._unmade.append(id(value))
        if len(self._unmade) + len(self._unfilled) > self._max_depth:
            raise RecursionError(f"the way in which a {type(value).__name__} pickles itself has no end")
        call = (arguments[0], arguments[1:]) if function is _NEW else (function, arguments)
        self._next(*call, _Then((self._give_state, value, function is _NEW, *rest)))

    def _give_state(
        self,
        value: object,
        is_new: bool,
        state: Any = None,
        items: Any = None,
        pairs: Any = None,
        setter: Any = None,
    ) -> None:
        self._unmade.pop()
        is_first = id(value) not in self._atoms.memo
        self._made(value, pickle.NEWOBJ if is_new else pickle.REDUCE)
        if not is_first or (state is None and items is None and pairs is None):
            return
        things = self._batch(items, pickle.APPENDS) if items else []
        things += self._entries(value, list(pairs)) if pairs else []
        if setter is instances.set_state and self._has_hashed_contents(value, state[0]):
            things, state = self._hashed(value, state[0]), (None, *state[1:])
        if state is not None:
            things += self._setter(setter, value, state) if setter else [state, self._opcode(pickle.BUILD)]
        self._unfilled[id(value)] = len(self._unfilled)
        self._calls_around.append(len(self._unmade))
        self._next(*things, _Then((self._filled,)))

    def _has_hashed_contents(self, value: object, contents: Any) -> bool:
        if not issubclass(type(value), dict | set):
            return False
        keys = (key for key, _ in contents) if issubclass(type(value), dict) else contents
        return any_hashed_by_state(keys)

    def _filled(self) -> None:
        self._calls_around.pop()
        if self._unfilled.popitem()[1] == self._cycle_start:
            waiting, self._postponed, self._cycle_start = self._postponed, [], None
            self._next(*(_Then((self._fill, *postponed)) for postponed in waiting))


_WRITERS: dict[type, Callable[[StepwisePickler, Any], None]] = {
    tuple: StepwisePickler._tuple,
    frozenset: StepwisePickler._tuple,
    list: StepwisePickler._list,
    dict: StepwisePickler._dict,
    set: StepwisePickler._set,
}


@rebuilder("python.namespace")
def _namespace() -> dict[str, Any]:
    return LOADING.get().namespace
