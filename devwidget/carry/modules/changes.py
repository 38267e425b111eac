"""What the user's code has changed in libraries: assignments, patches and registrations.

Libraries also fill their globals with caches and with facts about the device, which must stay behind. So a
change counts only if the user's code has caused it. The next process, as the baseline, takes what it lacks.
"""

import functools
import importlib
import re
import sys
import types
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from ... import frameworks, hardware
from ...core.modules import is_users
from ...core.walk import ATOMS
from ...frameworks.carrier import Carrier
from .. import front_end
from ..pickler import Rules
from . import own, patches, sources
from .reach import TABLES, Reach
from .sources import MISSING, Address, Code

_SETTER = re.compile(r"_?(?:register|add|set|enable|disable|install|config|use)|.*_register$")
_ABOUT_DEVICES = re.compile(
    "|".join(
        ("device", "accelerator", "_src", *hardware.VENDORS, *frameworks.XLA.packages, frameworks.XLA.name)
    )
)
_NOT_SETTINGS = re.compile(r"(?i)cache|lock$|seed|^__")
# Other carriers have these, or they belong to one process.
_OTHERS_PACKAGES = frozenset(
    {"IPython", "ipykernel", "ipywidgets", "devwidget", "os", "warnings", "random", "weakref", "typing"}
    | {"threading", "multiprocessing", "concurrent", "asyncio", "tempfile", "locale", "signal", "importlib"}
)
_OTHERS = re.compile(
    r"sys\.(path\w*|modules|meta_path|last_\w+)$|(os|posix)\.environ|builtins\.(_+|display|get_ipython)$"
    r"|logging\.(root|Logger\.manager|_handler)"
)


class ChangesCarrier(Carrier):
    def capture(self, shell: Any, variables: Mapping[str, object]) -> dict[str, object]:
        """In a script, the `variables` are the modules whose changes count."""
        modules: Any = own.find(variables.values()) if shell else variables
        codes = sources.of_notebook(shell, modules.values())
        changes = _Changes(codes, Rules(shell and shell.user_ns), variables)
        return {f"the change to {address}": (*address, *how) for address, how in changes.found.items()}

    def restore(self, label: str, state: Any, shell: Any) -> None:
        module, path, how, value = state
        owner = functools.reduce(getattr, path[:-1], importlib.import_module(module))
        current = sources.stored(owner, path[-1])
        if how == "delete" and current is not MISSING:
            delattr(owner, path[-1])
        elif how in ("merge", "match") and type(current) in TABLES:
            _merge(current, value, removes=how == "match")
        elif how == "register":
            for _, kind, function in value:
                owner.register(kind, function)
        elif how == "set" and current is not value:
            setattr(owner, path[-1], value)


CARRIER = ChangesCarrier()


class _Changes:
    def __init__(self, codes: Sequence[Code], rules: Rules, variables: Mapping[str, object]) -> None:
        self._codes, self._rules, self._variables = codes, rules, set(map(id, variables.values()))
        self.found: dict[Address, tuple[str, object]] = {}
        """What to do at each address, and with what."""
        setters = {one for one in self._addresses("called") if one.path and _SETTER.match(one.path[-1])}
        # As transformers' `disable_progress_bar` calls the hub's.
        delegates = {one for setter in setters for one in Reach(setter, max_depth=0).delegates}
        setters |= {
            sources.through_lazy_package(one)
            for one in delegates
            if _SETTER.match(one.path[-1]) and one.package not in sys.stdlib_module_names
        }
        backends = {name for adapter in frameworks.imported() for name in adapter.backend_packages()}
        setters = {one for one in setters if one.package not in backends}  # they start the old device
        callers = {*setters, *self._addresses("for_effect")}
        reaches = [Reach(one) for one in sorted(callers) if one.path and one.package not in _OTHERS_PACKAGES]
        for reach in reaches:
            self._note_call(
                reach, reach.called in setters and reach.called.package not in frameworks.PACKAGES
            )
        for address in setters:
            self._note_dispatch(address.holder)
            if address.package in frameworks.PACKAGES and not _ABOUT_DEVICES.search(str(address)):
                self._note_frameworks_setter(address)
        self._note_import_system(variables)
        # A variable that is a library's own table goes by name, so the table must be the same there.
        held = (
            codes[0].origin(name)
            for name in variables.keys() & codes[0].imported_names()
            if type(variables[name]) in TABLES
        )
        for address in (*self._addresses("mutated"), *filter(None, held)):
            if type(address.value()) in TABLES:
                self._note_table(address, "match", self._entries(address.value(), with_plain=True))
        for address in self._attached(reaches):
            if type(address.value()) in TABLES:
                self._note_table(address, "merge", self._entries(address.value(), with_plain=False))
            else:
                self._note(address, "set", address.value())
        for address in self._addresses("assigned"):
            self._note_assignment(address)
        for address in self._addresses("deleted"):
            if address.value() is MISSING:
                self._note(address, "delete", None)

    def _addresses(self, kind: str) -> Iterator[Address]:
        return (address for code in self._codes for address in code.addresses(kind))

    def _note(self, address: Address, how: str, value: object) -> None:
        if address.path and value is not MISSING and not _OTHERS.match(str(address)):
            self.found[address] = (how, value)

    def _note_assignment(self, address: Address) -> None:
        owner, value = address.holder.value(), address.value()
        is_class = issubclass(type(owner), type)
        if value is MISSING or (not is_class and hasattr(type(value), "__set__")):
            # An option behind a property. If it cannot be read, the assignment has not run.
            try:
                value = getattr(owner, address.path[-1])
            except Exception:
                return
            value = value if type(value) in ATOMS else MISSING
        self._note(address, "set", value)

    def _attached(self, reaches: Sequence[Reach]) -> Iterator[Address]:
        imported = {name for code in self._codes for one in code.uses for name in one.imports}
        closures = {key: names for reach in reaches for key, names in reach.patches.items() if names}
        patched = {name for reach in reaches if any(reach.patches.values()) for name in reach.other_packages}
        packages = {"builtins", *(name.partition(".")[0] for name in imported), *patched}
        if not (closures or any(one.defines_code for code in self._codes for one in code.uses)):
            return iter(())
        return patches.attached(packages - {"IPython", "ipykernel", "asyncio"}, closures)

    def _note_call(self, reach: Reach, is_setter: bool) -> None:
        """Any call may register what is the user's. One that is named like a setter may store anything."""
        tables = {one: one.value() for one in sorted(reach.tables) if not _NOT_SETTINGS.search(one.path[-1])}
        entries = {one: self._entries(table, with_plain=is_setter) for one, table in tables.items()}
        for address in tables:
            self._note_table(address, "merge", entries[address])
        for address in sorted(reach.settings) if is_setter else ():
            value = address.value()
            is_data = not hasattr(type(value), "__set__") and not _NOT_SETTINGS.search(address.path[-1])
            if is_data and value is not MISSING and self._rules.can_move(value):
                self._note(address, "set", value)

    def _note_frameworks_setter(self, setter: Address) -> None:
        """Only what it stores itself. The functions that it calls may start a runtime, and note that."""
        for address in Reach(setter, max_depth=0).settings:
            if type(address.value()) in ATOMS:
                self._note(address, "set", address.value())

    def _note_import_system(self, variables: Mapping[str, object]) -> None:
        names = {name for code in self._codes for one in code.uses for name in one.listed_modules}
        made = front_end.made_modules(variables) if names else {}
        present = sorted(names & sys.modules.keys())
        if listed := [(True, name, made.get(name, sys.modules[name])) for name in present]:
            self.found[Address("sys", ("modules",))] = ("merge", listed)
        finders = [one for one in sys.meta_path if is_users(getattr(one, "__module__", None))]
        if finders:
            self.found[Address("sys", ("meta_path",))] = ("merge", [(True, one) for one in finders])

    def _note_dispatch(self, function: Address) -> None:
        """What is registered with a library's `functools.singledispatch`."""
        registry = function.inside("registry")
        if type(registry.value()) is types.MappingProxyType:
            self._note_table(registry, "register", self._entries(registry.value(), with_plain=False))

    def _note_table(self, address: Address, how: str, entries: Collection[Any]) -> None:
        earlier: Any = self.found.get(address, ("", ()))[1]
        # Of two calls that reach a table, one may see more of it.
        if how == "match" or (entries and not (type(earlier) is list and len(earlier) > len(entries))):
            self._note(address, how, entries)

    def _entries(self, table: Any, *, with_plain: bool) -> list[tuple[Any, ...]]:
        """Each is a key with its value, or an element alone. First comes whether it is the user's."""
        rows = [tuple(row) for row in table.items()] if hasattr(table, "items") else [(one,) for one in table]
        marked = patches.holding_users_objects([part for row in rows for part in row], 3)
        users = {
            id(row) for row in rows if any(id(one) in marked for one in row) or self._is_variable(row[0])
        }
        plain = (
            [row for row in rows if id(row) not in users and self._is_stable(row[0])] if with_plain else []
        )
        if plain and not self._rules.can_move(plain):
            plain = list(filter(self._rules.can_move, plain))
        chosen = users | set(map(id, plain))
        return [(id(row) in users, *row) for row in rows if id(row) in chosen]

    def _is_variable(self, key: object) -> bool:
        return id(key) in self._variables and not self._is_stable(key)

    def _is_stable(self, key: object) -> bool:
        """Whether it will be equal to its counterpart in the next process."""
        if type(key) is tuple:
            return all(map(self._is_stable, key))
        is_definition = issubclass(type(key), type | types.FunctionType)
        return type(key) in ATOMS or (is_definition and self._rules.goes_by_name(key))


def _merge(table: Any, entries: Sequence[tuple[Any, ...]], *, removes: bool) -> None:
    keys = [row[1] for row in entries]
    gone = [one for one in table if type(one) in ATOMS and one not in keys] if removes else []
    if hasattr(table, "items"):
        for key in gone:
            del table[key]
        for is_own, key, value in entries:
            current = table.get(key, MISSING)
            if is_own or current is MISSING or _is_plain(value):
                table[key] = value
    elif type(table) is list:
        # An earlier visit may have left copies of the user's.
        stale = patches.holding_users_objects(table, 0 if table is sys.meta_path else 3)
        others = [one for one in table if id(one) not in stale and one not in gone]
        table[:] = (
            keys
            if all(map(_is_plain, others)) and removes
            else [*others, *(one for one in keys if one not in others)]
        )
    else:
        table.difference_update(gone)
        table.update(keys)


def _is_plain(value: Any, depth: int = 3) -> bool:
    if depth and type(value) in (dict, list, tuple, set, frozenset):
        return all(_is_plain(one, depth - 1) for one in (value.items() if type(value) is dict else value))
    return type(value) in ATOMS
