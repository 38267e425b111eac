"""The rules for which changes in libraries are the notebook's, and which belong to this process."""

import enum
import os
import re
import sys
import types
from collections.abc import Callable, Iterable, Sequence
from pathlib import PurePath
from typing import Any

from ... import carriers, frameworks
from ...core.modules import library_names
from ...core.walk import ATOMS, attributes, is_plumbing, members
from ..pickling.cached_functions import is_device_object
from .baseline import HOLDERS, home_of
from .known_state import CARRIED, DEVICE_WORDS, SESSIONS
from .sources import MISSING, Address, Code, asks_for_pid, imported_packages, names_by_package, stored
from .state_holders import WEAK, Change, identity
from .users_objects import parts_of, users_objects

CARRIED_ELSEWHERE = re.compile(
    r"sys\.(path\w*|modules|meta_path|last_\w+)\b|(os|posix)\.environ|builtins\.(_+|display|get_ipython)$"
    r"|logging\.(root|Logger\.manager|_handler)"
)
_INTERPRETERS = (
    *("sys", "builtins", "os", "posix", "signal", "atexit", "weakref", "warnings", "inspect", "linecache"),
    *("multiprocessing", "concurrent", "subprocess", "tempfile", "locale", "time", "sysconfig", "getpass"),
)
_ABOUT_DEVICES = re.compile("|".join(DEVICE_WORDS), re.IGNORECASE)
_FOUND_OUT = re.compile(r"(?i)(\b|_)(pid|has|have|available|version|checked|ident|hash)(\b|_)")
_CACHE = re.compile(r"(?i)cache|memo(?!ry)|_lru|intern(ed)?\b")
_DONE = re.compile(r"(?i)init|loaded|registered|imported|patched|installed|started|ready|done")
_PRIVATE = re.compile(r"\._(?!_)")
_QUOTED = re.compile(r"""(?=["']([^"'\n]{2,300})["'])""")
_ADDRESSES, _MAX_PARTS = range(1 << 42, 1 << 48), 2000
# A library makes these again when it needs one.
_HELPER = re.compile(r"Lock$|Thread$|Pool$|Executor$|^(_thread|threading|httpx|urllib3)\.|^requests\.Session")
_SCOPES = (type, types.ModuleType)
_PLAIN: tuple[type, ...] = (*ATOMS, dict, list, tuple, set, frozenset, enum.Enum, PurePath)


class ChangeRules:
    """The rules that judge changes in libraries, by what the user's code and variables show."""

    def __init__(self, codes: Sequence[Code], variables: Iterable[object]) -> None:
        self._quoted = {word for code in codes for text in code.texts for word in _QUOTED.findall(text)}
        self._imported = imported_packages(codes)
        self._called = names_by_package(codes, lambda uses: uses.for_effect)
        self._given_values = names_by_package(codes, lambda uses: uses.given_values)
        held = [variable for variable in variables if not issubclass(type(variable), _SCOPES)]
        held += [
            part
            for variable in held
            if (id(variable), False) in HOLDERS
            for part in attributes(variable).values()
        ]
        self._variables = {id(value) for value in held if type(value) not in ATOMS}
        backends = (name for adapter in frameworks.imported() for name in adapter.backend_packages())
        self._runtimes = {*frameworks.PACKAGES, *backends}

    def following(self, changes: Sequence[Change], is_certain: Callable[[Change], bool]) -> list[Change]:
        """Return the changes that move with the notebook."""
        # What was set up on first use stays with the flag that says so, and is set up again there.
        set_up = {
            change.holder.address for change in changes if _is_flag(change, self._telling_names(change))
        }
        transformed = {
            id(change.holder.value) for change in changes if identity(change.key) == ("__class__",)
        }
        whole = self._variables | transformed

        def follows(change: Change) -> bool:
            address = change.address
            if is_certain(change) or str(address) in SESSIONS:
                return not CARRIED_ELSEWHERE.match(str(address))
            if CARRIED_ELSEWHERE.match(str(address)) or str(address).startswith(CARRIED):
                return False
            if id(change.holder.value) in whole and address.package not in self._runtimes:
                return True
            is_bookkeeping = _is_bookkeeping(change, self._telling_names(change))
            return not is_bookkeeping and self._follows(change, address.holder in set_up)

        return list(filter(follows, changes))

    def may_be_device_setting(self, change: Change) -> bool:
        """Whether a change may be a setting as from `disable_gpu()`.

        It could also be a fact, so cannot follow.
        """
        address = change.address
        if not self._is_ordinary(address) or str(address).startswith(CARRIED):
            return False
        names = (self._telling_names(change), self._called.get(address.package, ""))
        return type(change.new) in ATOMS and all(map(_ABOUT_DEVICES.search, names))

    def _telling_names(self, change: Change) -> str:
        """Return the names that may tell what a change is, or none if the user's code has set one of them."""
        address = change.address
        steps = [step for step in address.path if type(step) is str]
        given = self._given_values.get(address.package, "") if self._is_ordinary(address) else ""
        endings = tuple(name for step in steps if len(name := step.strip("_").lower()) > 2)
        is_given = any(name.endswith(endings) for name in given.split())
        return "" if is_given else " ".join(steps)

    def _is_ordinary(self, address: Address) -> bool:
        return address.package not in self._runtimes and address.package not in _INTERPRETERS

    def _follows(self, change: Change, is_set_up: bool) -> bool:
        address, parts = change.address, _parts(change)
        if issubclass(type(change.holder.value), WEAK):  # it only keeps track of what others hold
            return self._is_ordinary(address) and bool(self._variables & {*map(id, parts[:2])})
        if users_objects(parts):
            return True
        is_typed = type(change.new) is str and change.new in self._quoted
        if address.package in _INTERPRETERS or _is_fact(
            change, self._telling_names(change), is_typed=is_typed
        ):
            return False
        if address.package in self._runtimes:  # whose own state is mostly about the device
            is_option = type(change.new) in ATOMS and issubclass(change.holder.kind, _SCOPES)
            return is_option and not (
                _PRIVATE.search(address.module) or _ABOUT_DEVICES.search(address.module)
            )
        if id(change.new) in self._variables:
            return True
        if any(map(_HELPER.search, library_names(type(change.new)))):
            return False
        if not self._quoted.isdisjoint(part for part in parts if type(part) is str):
            return True
        if _is_built_for_class(change):
            return False
        is_public = not _PRIVATE.search(str(address)) and address.package not in sys.stdlib_module_names
        is_asked_for = is_public or address.package in self._imported
        is_made_again = is_set_up and (
            not change.holder.values if change.holder.is_table else type(change.new) not in ATOMS
        )
        return not _began_empty(change) or holds_work(change) or (is_asked_for and not is_made_again)


def holds_work(change: Change) -> bool:
    parts = [] if issubclass(type(change.holder.value), WEAK) else _parts(change)
    return bool(users_objects(parts) or any(carriers.arrays_among(parts)))


def is_plain(change: Change) -> bool:
    return all(issubclass(type(part), _PLAIN) or part is MISSING for part in _parts(change, depth=2))


def is_pid(value: object, change: Change) -> bool:
    """Whether a value is the process id.

    In a container that is small, so a setting may equal it by chance.
    """
    if type(value) is not int or value != os.getpid():
        return False
    module, path = change.holder.address
    owners = (Address(module, path[:length]).value() for length in range(1, len(path) + 1))
    return any(map(asks_for_pid, [module, *map(home_of, owners)]))


def _parts(change: Change, depth: int = 3) -> list[Any]:
    """Return a change's key and new value, and what they hold within `depth` steps."""
    parts = level = [change.key if change.holder.is_table and change.key is not ... else None, change.new]
    for _ in range(depth):
        holders = [
            part for part in level if not (issubclass(type(part), (*_SCOPES, enum.Enum)) or is_plumbing(part))
        ]
        parts = parts + (level := parts_of(holders)[:_MAX_PARTS])
    return parts


def _is_bookkeeping(change: Change, names: str) -> bool:
    address, new, holder = change.address, change.new, change.holder
    if any(home_of(value).startswith("devwidget") for value in change[2:]):
        return True
    if names and _CACHE.search(str(address.path)):  # but for an option such as `cache_dir`
        return holder.is_table or type(new) not in ATOMS or "cached" in str(address).lower()
    if users_objects([new]) or holder.is_table:
        return False
    if change.old is MISSING and not isinstance(holder.value, type):
        is_memoized = hasattr(type(stored(type(holder.value), change.key)), "__get__") and not callable(new)
        if is_memoized or (stored(holder.value, "__getattr__") is not MISSING and callable(new)):
            return change.key not in members(type(holder.value))
    return issubclass(type(new), types.ModuleType) or str(change.key).startswith("__")


def _began_empty(change: Change) -> bool:
    old = change.old
    if old is MISSING and not change.holder.is_table:
        old = stored(type(change.holder.value), change.key)  # its class may have the default
    return old is MISSING or (type(old) in (type(None), bool, dict, list, set, tuple, str) and not old)


def _is_flag(change: Change, names: str) -> bool:
    is_raised = identity(change.new) in ((1,), (2,)) and (
        _began_empty(change) or identity(change.old) == (0,)
    )
    return is_raised and not change.holder.is_table and bool(names and _DONE.search(str(change.key)))


def _is_fact(change: Change, names: str, *, is_typed: bool) -> bool:
    """Whether a change tells of this process, of a place in its memory, or of its device."""
    key, new = _parts(change, depth=0)
    is_found_out = _FOUND_OUT.search(names) and _began_empty(change) and not is_typed
    if is_found_out or _ABOUT_DEVICES.search(names) or _is_flag(change, names):
        return True
    is_number = any(
        is_pid(value, change) or (type(value) is int and value in _ADDRESSES) for value in (key, new)
    )
    return is_number or any(map(is_device_object, _parts(change, depth=1)))


def _is_built_for_class(change: Change) -> bool:
    """Whether a change is a helper for a class's instances, such as a parser or a lock.

    A class's only instance may hold settings, though.
    """
    module, path = change.address
    owner, held = Address(module, path[:1]).value(), Address(module, path[:2]).value()
    if not isinstance(owner, type) or not str(path[1:2]).startswith("('_"):
        return False
    if type(held) is owner:
        return holds_work(change)  # a constant such as a unit square
    if type(held) in (dict, list, set):
        return not is_plain(change) and type(change.new) is not change.key
    return not (callable(held) or type(held) in _PLAIN)
