"""The things in which a library keeps state: modules, classes, singletons and tables."""

import contextvars
import gc
import operator
import threading
import types
import weakref
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from ...core.walk import ATOMS, attributes, members, own_dict
from ..pickling.instances import can_copy, native_base
from .sources import MISSING, Address

WEAK = (weakref.WeakKeyDictionary, weakref.WeakValueDictionary, weakref.WeakSet)
WHOLE = ...
"""The key of a list of plain values, which changes as one."""


def sides(kind: type) -> tuple[bool, ...]:
    """Return a flag for each side of an instance that may change: True for items, False for attributes."""
    if kind in (dict, list, set, contextvars.ContextVar) or issubclass(kind, WEAK):
        return (True,)
    if issubclass(kind, type | threading.local) or kind is types.SimpleNamespace:
        return (False,)
    # What is hashed by its value never changes, but for what it has worked out, such as that hash.
    if kind.__hash__ not in (None, object.__hash__) or hasattr(kind, "__get__") or not can_copy(kind):
        return ()
    is_table = issubclass(kind, dict | list | set)
    return (*([False] if kind.__dictoffset__ or members(kind) else []), *([True] if is_table else []))


def _has_slots(kind: type) -> bool:
    return not issubclass(kind, types.ModuleType) and bool(members(kind))


def identity(key: object) -> object:
    return (key,) if type(key) in ATOMS else id(key)


class Holder:
    """An object's attributes or its items, with the entries that it had after its library's import."""

    __slots__ = ("address", "is_table", "keys", "kind", "live", "value", "values")

    def __init__(self, value: Any, address: Address, is_table: bool) -> None:
        self.value, self.address, self.is_table, self.kind = value, address, is_table, type(value)
        self.live = self._live()
        """A live view of the values, if C code can go through them."""
        self.keys, self.values = self.now()

    def _live(self) -> Collection[Any] | None:
        value, kind = self.value, type(self.value)
        if issubclass(kind, type) or kind is types.MappingProxyType:
            return (value if self.is_table else vars(value)).values()  # type: ignore[no-any-return]
        if self.is_table:
            return value if kind in (list, set) else dict.values(value) if issubclass(kind, dict) else None
        scope = None if _has_slots(kind) or issubclass(kind, threading.local) else own_dict(value)
        return scope if scope is None else dict.values(scope)

    def now(self) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
        """Return the current keys and values. An element of a list or set is both."""
        value, kind = self.value, type(self.value)
        if self.live is not None and self.live is not value:
            entries = gc.get_referents(self.live)[0]
        elif kind is contextvars.ContextVar:
            entries = {"value": value.get()} if value in contextvars.copy_context() else {}
        elif not self.is_table:
            entries = attributes(value)
        elif hasattr(self._base(), "items"):
            entries = dict(self._base().items(value))
        else:
            return (tuple(self._base().__iter__(value)),) * 2
        return tuple(dict.keys(entries)), tuple(dict.values(entries))

    def _base(self) -> Any:
        kind = type(self.value)
        return next((weak for weak in WEAK if issubclass(kind, weak)), None) or native_base(kind)

    def is_as_it_was(self) -> bool:
        live = self.now()[1] if self.live is None else self.live
        return len(live) == len(self.values) and all(map(operator.is_, live, self.values))

    def rows(self, *, as_it_was: bool) -> dict[object, tuple[Any, Any]]:
        """Return each key with its value, by the key's identity."""
        keys, values = (self.keys, self.values) if as_it_was else self.now()
        return dict(zip(map(identity, keys), zip(keys, values, strict=False), strict=False))

    def remember(self, rows: Collection[tuple[Any, Any]]) -> None:
        self.keys, self.values = zip(*rows, strict=True) if rows else ((), ())

    def changes(self) -> list["Change"]:
        if type(self.value) is list and ATOMS.issuperset(map(type, (*self.values, *self.value))):
            old, new = list(self.values), list(self.value)
            return [] if old == new else [Change(self, WHOLE, old, new)]
        if type(self.value) is contextvars.ContextVar and not self.now()[0]:  # it was set in another context
            return []
        before, rows = self.rows(as_it_was=True), self.rows(as_it_was=False).values()
        changes = [Change(self, key, before.pop(identity(key), (key, MISSING))[1], new) for key, new in rows]
        changes += [Change(self, key, old, MISSING) for key, old in before.values()]
        changes += [] if self.is_table else [Change(self, "__class__", self.kind, type(self.value))]
        return [change for change in changes if identity(change.old) != identity(change.new)]

    def write(self, key: Any, new: Any) -> None:
        """Store or delete an entry as it was found, without the checks and hooks that have run already."""
        value, kind = self.value, type(self.value)
        if not self.is_table:
            _write_attribute(value, key, new)
        elif new is MISSING and kind in (contextvars.ContextVar, types.MappingProxyType):
            pass  # neither can forget
        elif kind is contextvars.ContextVar:
            value.set(new)
        elif kind is types.MappingProxyType:  # the registry of a `singledispatch` function
            self.address.holder.value().register(key, new)
        elif key is WHOLE:
            value[:] = new
        elif hasattr(base := self._base(), "items"):
            base.pop(value, key, None) if new is MISSING else base.__setitem__(value, key, new)
        elif new is MISSING:
            base.remove(value, key)
        elif identity(key) not in self.rows(as_it_was=False):
            base.append(value, key) if base is list else base.add(value, key)


def _write_attribute(owner: Any, name: str, new: Any) -> None:
    kind = type(owner)
    base: Any = next(
        candidate for candidate in (type, threading.local, object) if issubclass(kind, candidate)
    )
    scope: Mapping[str, Any] | None = (
        own_dict(owner) if base is object and name not in members(kind) else None
    )
    if isinstance(scope, dict) and name != "__class__":
        dict.pop(scope, name, None) if new is MISSING else dict.__setitem__(scope, name, new)
    elif new is not MISSING:
        base.__setattr__(owner, name, new)
    elif name in attributes(owner) or base is threading.local:
        base.__delattr__(owner, name)


class Change(NamedTuple):
    """An entry of a holder that differs from the baseline."""

    holder: Holder
    key: Any
    old: Any
    new: Any

    @property
    def address(self) -> Address:
        """The address of the changed attribute, or of the whole table."""
        return self.holder.address if self.holder.is_table else self.holder.address.inside(self.key)
