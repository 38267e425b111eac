"""What a call of a library's function can change there, as far as its bytecode tells."""

import collections
import dis
import functools
import sys
import types
import weakref
from dataclasses import dataclass, field
from typing import Any

from .sources import MISSING, Address, address_of, stored

TABLES = (
    *(dict, collections.OrderedDict, collections.defaultdict, weakref.WeakKeyDictionary),
    *(list, set, weakref.WeakSet),
)
_MAX_FUNCTIONS = 100


@dataclass(frozen=True)
class _Names:
    used: frozenset[str]
    set_globals: frozenset[str]
    set_attributes: frozenset[str]
    inner: tuple[str, ...]


@functools.lru_cache(maxsize=8192)
def _names(code: types.CodeType) -> _Names:
    nested = [one for one in code.co_consts if type(one) is types.CodeType]
    inner = list(map(_names, nested))

    def stored_by(opname: str) -> frozenset[str]:
        if dis.opmap[opname] not in code.co_code[::2]:
            return frozenset()
        return frozenset(one.argval for one in dis.get_instructions(code) if one.opname == opname)

    return _Names(
        frozenset(code.co_names).union(*(one.used for one in inner)),
        stored_by("STORE_GLOBAL").union(*(one.set_globals for one in inner)),
        stored_by("STORE_ATTR").union(*(one.set_attributes for one in inner)),
        (*(one.co_qualname for one in nested), *(deeper for one in inner for deeper in one.inner)),
    )


@dataclass
class Reach:
    """It stays within the function's own package."""

    called: Address
    max_depth: int = 3
    tables: set[Address] = field(default_factory=set)
    settings: set[Address] = field(default_factory=set)
    """The globals, and the attributes of global objects, that it assigns."""
    patches: dict[str, frozenset[str]] = field(default_factory=dict)
    """By its qualified name, each closure that it can make, with the attributes that its maker assigns."""
    other_packages: set[str] = field(default_factory=set)
    delegates: set[Address] = field(default_factory=set)
    """What the function itself may call in other packages."""
    _seen: set[int] = field(default_factory=set)

    def __post_init__(self) -> None:
        self._waiting = collections.deque([(self.called, 0)])
        while self._waiting and len(self._seen) < _MAX_FUNCTIONS:
            self._call(*self._waiting.popleft())

    def _call(self, address: Address, depth: int) -> None:
        function = address.value()
        if type(function) is types.MethodType:  # as `register = _registry.register`
            owner = _global_address(function.__self__, address.module)
            address = owner.inside(function.__name__) if owner else address
        elif issubclass(type(function), type):
            self._waiting += [(address.inside(name), depth) for name in ("__init__", "__call__")]
        while function is not MISSING and id(function) not in self._seen:
            self._seen.add(id(function))
            if type(function) is types.FunctionType:
                self._read(function, address.holder, depth)
            is_method = type(function) in (types.MethodType, classmethod, staticmethod)
            function = function.__func__ if is_method else stored(function, "__wrapped__")

    def _read(self, function: types.FunctionType, owner: Address, depth: int) -> None:
        module, names = Address(str(function.__globals__.get("__name__"))), _names(function.__code__)
        if module.package != self.called.package or module.module not in sys.modules:
            return
        self.settings.update(map(module.inside, names.set_globals))
        self.patches |= dict.fromkeys(names.inner, names.set_attributes)
        self.other_packages.update(name.partition(".")[0] for name in names.used if name in sys.modules)
        if not depth:
            self.delegates.update(self._in_other_packages(function.__globals__, names.used))
        # A name may be a global, or an attribute of `self` or of a global that the function names.
        holders = [module, *([owner] if owner.path else [])]
        for holder in holders:
            value = holder.value()
            for name in names.used:
                found, address = stored(value, name), holder.inside(name)
                if holder.path and name in names.set_attributes:
                    self.settings.add(address)
                if type(found) in TABLES:
                    self.tables.add(address)
                elif holder is module and self._is_own_object(found):
                    holders.append(address_of(found) or address)
                elif depth < self.max_depth and type(found) in (
                    types.FunctionType,
                    classmethod,
                    staticmethod,
                ):
                    self._waiting.append((address, depth + 1))

    def _in_other_packages(self, scope: dict[str, Any], names: frozenset[str]) -> list[Address]:
        named = filter(None, (address_of(scope[name]) for name in names & scope.keys()))
        found = [one for one in named if one.package != self.called.package]
        modules = [one for one in found if not one.path]
        return [*(set(found) - set(modules)), *(module.inside(name) for module in modules for name in names)]

    def _is_own_object(self, value: Any) -> bool:
        is_module = issubclass(type(value), types.ModuleType)
        kind = value if issubclass(type(value), type) else type(value)
        home = vars(value).get("__name__") if is_module else kind.__module__
        return str(home).partition(".")[0] == self.called.package


def _global_address(value: object, module: str) -> Address | None:
    scopes = (module, str(type(value).__module__))
    found = (
        Address(one, (name,))
        for one in scopes
        for name, held in vars(sys.modules[one]).items()
        if held is value
    )
    return address_of(value) or next(found, None)
