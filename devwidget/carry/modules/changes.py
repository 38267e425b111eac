"""The carrier of what has changed in libraries since their import: work, settings and registrations."""

import contextlib
import functools
import importlib
import os
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from ...core.errors import DeviceError
from ...core.modules import is_users
from ...core.text import some
from ...core.unreadable import Unreadable
from ...core.walk import ATOMS
from ..api import Call, Carrier, StateKey, rebuilder
from ..pickling.pickler import Rules
from . import baseline, by_hand, change_rules, fresh_copy, own_modules, sources
from .known_state import SESSIONS
from .sources import MISSING, Address, Code
from .state_holders import Change, Holder, identity
from .users_objects import users_objects

_Step = tuple[Address, str, object]
_WORK, _SETTING = "work", "setting"
_CURE = "to make it in each process, run its code in a %%device setup cell"

_followed: dict[StateKey, set[tuple[Holder, object]]] = {}
"""By a piece's key, the holders and their keys that the piece has changed in this process."""
_made_by_setup: set[Address] = set()


class ChangesCarrier(Carrier):
    def capture(self, shell: Any, variables: Mapping[str, object]) -> dict[StateKey, object]:
        """Return the changes to carry. In a script, `variables` are the modules whose changes count."""
        modules: Any = own_modules.find(variables.values()) if shell else variables
        codes = sources.of_notebook(shell, modules.values())
        fresh_copy.compare(codes)
        assigned = {address for code in codes for address in code.assigned()}
        earlier = set().union(*_followed.values())
        judge, measured = change_rules.ChangeRules(codes, variables.values()), baseline.changes()
        changes = judge.following(
            measured, lambda change: _place(change) in earlier or change.address in assigned
        )
        # A piece that has become empty takes back what a worker for calls was given.
        pieces: dict[StateKey, object] = {key: [] for key in _followed}
        pieces |= _pieces(changes, Rules(shell and shell.user_ns))
        doubtful = {change.address for change in measured if judge.may_be_device_setting(change)}
        for address in doubtful - _made_by_setup - {change.address for change in changes}:
            pieces[StateKey("doubtful", f"the value of {address}", str(address))] = _not_carried(
                "it may be about the old device"
            )
        if names := some(sorted(fresh_copy.unmeasured)):
            pieces[StateKey("unmeasured", f"any earlier change to {names}")] = _not_carried(
                "it was in use before devwidget was loaded"
            )
        unmeasured = assigned - {change.address for change in changes if not change.holder.is_table}
        steps = [*_assignments(unmeasured), *_import_system(codes, variables)]
        return pieces | {_key(address, is_work=False): (*address, *how) for address, *how in steps}

    def restore(self, key: StateKey, state: Any, shell: Any) -> None:
        if type(state) is tuple:
            _take_step(*state)
            return
        _revert(key)
        for module, path, is_table, name, *new in state:
            value = _find(module, path)
            in_baseline = baseline.HOLDERS.get((id(value), is_table))
            holder = in_baseline or Holder(value, Address(module, path), is_table)
            holder.write(name, new[0] if new else MISSING)
            _followed.setdefault(key, set()).add((holder, identity(name)))

    def holds_work(self, key: StateKey) -> bool:
        """Whether a piece holds the user's work. Its label is then a path, which `--drop` takes."""
        return key.kind == _WORK

    def release(self) -> list[str]:
        """Revert all changes.

        An exit handler here would end a run that goes on there, or a host hold the work.
        """
        fresh_copy.unmeasured.clear()
        for key in list(_followed):
            _revert(key)
        return []


CARRIER = ChangesCarrier()


def _key(address: object, *, is_work: bool) -> StateKey:
    if is_work:
        return StateKey(_WORK, str(address), str(address))
    return StateKey(_SETTING, f"the change to {address}", str(address))


def with_cure(key: StateKey, failure: str) -> str:
    """Add the way out to the reason why one of this carrier's pieces could not be loaded."""
    return f"{failure}; {_CURE}" if key.kind == _SETTING else failure


def has_piece(name: str) -> bool:
    """Whether a snapshot would list a change under this name, by which it can be dropped."""
    return any(key.label == name for key in _followed)


def shared_holders(variables: Mapping[str, object]) -> dict[int, tuple[Any, ...]]:
    """Return by id the reduce values that look up libraries' own objects, whose copies would be cut off.

    These are the objects that a variable is, or whose changes follow.
    """
    holders = [
        baseline.HOLDERS.get((id(value), side)) for value in variables.values() for side in (False, True)
    ]
    holders += [holder for places in _followed.values() for holder, _ in places]
    return {
        id(holder.value): (_find, tuple(holder.address))
        for holder in holders
        if holder and holder.address.path and not isinstance(holder.value, type)
        if holder.address.value() is holder.value
    }


@contextlib.contextmanager
def made_by_setup() -> Iterator[None]:
    """Note the changes inside this block as made again in each process, so that they are not missed."""
    before = {(*_place(change), id(change.new)) for change in baseline.changes()}
    yield
    new_changes = (change for change in baseline.changes() if (*_place(change), id(change.new)) not in before)
    _made_by_setup.update(change.address for change in new_changes)


def _place(change: Change) -> tuple[Holder, object]:
    return change.holder, identity(change.key)


def _pieces(changes: Iterable[Change], rules: Rules) -> dict[StateKey, object]:
    """Return a piece for each changed global or class attribute, with the user's work apart from settings."""
    groups, lost = defaultdict[tuple[Address, bool], list[Change]](list), defaultdict[str, list[str]](list)
    for change in changes:
        module, path = change.address
        is_in_class = isinstance(Address(module, path[:1]).value(), type)
        groups[Address(module, path[: 1 + is_in_class]), change_rules.holds_work(change)].append(change)
    for (address, is_work), group in list(groups.items()):
        is_made = any(change.address in _made_by_setup for change in group)
        if (is_made or not is_work) and not rules.can_move(list(map(_edit, group))):
            del groups[address, is_work]
            lost[address.package] += [] if is_made else [SESSIONS.get(str(address), str(address))]
    whys = {package: some(sorted(names, key=len), 2) for package, names in lost.items() if names}
    pieces = {
        StateKey("lost", f"{package}'s state", package): _not_carried(f"{what} cannot move")
        for package, what in whys.items()
    }
    for (address, is_work), group in groups.items():
        # Half of a session that stays behind would only be in the way of the next one.
        if is_work or address.package not in lost or all(map(change_rules.is_plain, group)):
            key = _key(address, is_work=is_work)
            pieces[key] = list(map(_edit, group))
            _followed.setdefault(key, set()).update(map(_place, group))
    return pieces


def _not_carried(why: str) -> object:
    return Unreadable(DeviceError(f"{why}; {_CURE}"))


def _edit(change: Change) -> tuple[object, ...]:
    """Return where a change writes, and what. A deletion has no value."""
    new = change.new
    # A library's guard against forks needs the new process's id.
    if type(new) is tuple and any(change_rules.is_pid(part, change) for part in new):
        new = tuple(Call(os.getpid) if change_rules.is_pid(part, change) else part for part in new)
    return (*change.holder.address, change.holder.is_table, change.key, *([] if new is MISSING else [new]))


def _revert(key: StateKey) -> None:
    places = _followed.pop(key, set())
    for holder in {holder for holder, _ in places}:
        for change in holder.changes():
            if _place(change) in places and change.old is not fresh_copy.UNKNOWN:
                holder.write(change.key, change.old)


@rebuilder("changes.find")
def _find(module: str, path: Sequence[Any]) -> Any:
    def enter(owner: Any, step: Any) -> Any:
        if (value := sources.stored(owner, step)) is not MISSING:
            return value
        return getattr(owner, step) if type(step) is str else owner[step[0]]

    return functools.reduce(enter, path, importlib.import_module(module))


def _assignments(assigned: Iterable[Address]) -> Iterator[_Step]:
    """Yield the assignments that only the code shows: behind a property, or in the kernel's own modules."""
    for address in sorted(assigned):
        owner, value = address.holder.value(), address.value()
        if value is MISSING or (not issubclass(type(owner), type) and hasattr(type(value), "__set__")):
            value = MISSING
            with contextlib.suppress(Exception):  # then the assignment has not run
                value = getattr(owner, address.path[-1])
            value = value if type(value) in ATOMS else MISSING
        if address.path and value is not MISSING and not change_rules.CARRIED_ELSEWHERE.match(str(address)):
            yield address, "set", value


def _import_system(codes: Sequence[Code], variables: Mapping[str, object]) -> Iterator[_Step]:
    names = {
        name for code in codes for uses in code.uses for name in uses.listed_modules
    } & sys.modules.keys()
    if names:
        hand_made = by_hand.made_modules(variables)
        rows = [(True, name, hand_made.get(name, sys.modules[name])) for name in sorted(names)]
        yield Address("sys", ("modules",)), "merge", rows
    if finders := [
        (True, finder) for finder in sys.meta_path if is_users(getattr(finder, "__module__", None))
    ]:
        yield Address("sys", ("meta_path",)), "merge", finders


def _take_step(module: str, path: Sequence[str], how: str, value: Any) -> None:
    """Make one change. Saves have more kinds of steps than `capture` makes.

    Each row of a table's step begins with whether the row is the user's.
    """
    owner = _find(module, path[:-1])
    current = sources.stored(owner, path[-1])
    if how == "set" and current is not value:
        setattr(owner, path[-1], value)
    elif how == "delete" and current is not MISSING:
        delattr(owner, path[-1])
    elif how in ("merge", "match", "register") and current is not MISSING:
        table, keys = Holder(current, Address(module, tuple(path)), True), [row[1] for row in value]
        stale = users_objects(current) if type(current) is list else ()
        for key in table.keys:
            is_gone = how == "match" and type(key) in ATOMS and (key not in keys or type(current) is list)
            if is_gone or id(key) in stale:
                table.write(key, MISSING)
        for is_own, *row in value:
            if is_own or row[0] not in current or type(row[-1]) in (*ATOMS, dict, list, tuple, set):
                table.write(row[0], row[-1])
