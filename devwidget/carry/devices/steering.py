"""Which of the places that name a device steer computation, and so follow a switch. The rest are data.

Bridging makes a name that was left alone merely slower, while one that was wrongly changed is lost.
"""

import collections
import functools
import gc
import types
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from ... import carriers
from ...core.modules import is_users, library_names
from ...core.target import device_type
from ...core.walk import for_each_class, is_plumbing, own_dict, reachable, walk
from ...frameworks import TORCH
from ..api import ArrayFacts
from ..paths import root_of
from .mentions import Mention, Role

CAN_GIVE_WAY = True  # see worker/giving_way.py

_COLLECTIONS = (list, tuple, set, frozenset, collections.deque)


@dataclass(frozen=True)
class Steering:
    """The rule for which device names follow, with what it needs to know of one switch."""

    new_type: str
    sharers: Callable[[str], Iterable[object]]
    """A function that returns, for a variable, the values that may share objects with it."""
    landing: Callable[[ArrayFacts], str] = lambda facts: facts.device
    """A function that tells where a tensor is after the switch."""
    idle: Collection[str] = ()
    """The labels whose owners had no tensor on the device that they named."""
    changed: Mapping[str, str] = field(default_factory=dict)
    """By label, the device that an earlier switch has written there."""
    is_return: bool = False
    """Whether the switch ends a `%%device` cell, whose results may well have a device and a tensor."""
    _without_moved: set[int] = field(default_factory=set)
    _entries: dict[str, set[int]] = field(default_factory=dict)

    def steers(self, mention: Mention) -> bool:
        if mention.role is Role.OF_SETTINGS and not self._is_recorded(mention):
            return True
        if mention.role in (Role.OF_SETTINGS, Role.OF_OBJECT):
            return not _has_own_hash(type(mention.owner)) and self._moves(mention)
        return mention.role is Role.DECLARED

    def is_key(self, mention: Mention) -> bool:
        """Whether changing a mention would lose an entry of a dict or a set."""
        if mention.role is Role.DECLARED or not _has_own_hash(type(mention.owner)):
            return False
        return not issubclass(type(mention.owner), tuple) and self._is_recorded(mention)

    def _is_recorded(self, mention: Mention) -> bool:
        """Whether a mention's owner is an entry of a list, set, dict or table."""
        if (variable := root_of(mention.label)) not in self._entries:
            self._entries[variable] = _ids_of_entries(self.sharers(variable))
        return not self._entries[variable].isdisjoint(
            (id(mention.owner), id(own_dict(mention.owner) or mention.owner))
        )

    def _moves(self, mention: Mention) -> bool:
        """Whether the mention's owner changes its device in this switch, so that the name must follow."""
        owner, model = mention.owner, TORCH.classes()[1]
        if mention.role is Role.OF_SETTINGS and not isinstance(owner, model):
            return False
        if self.changed.get(mention.label) == str(mention.value):
            return True
        if mention.label in self.idle or not _has_tensor_on(
            self.new_type, owner, self.landing, self._without_moved
        ):
            return False
        if isinstance(owner, model):
            return True
        # A result holds tensors too. It is told by standing in a table, or by coming from a visit.
        has_model = any(issubclass(type(part), model) for part in reachable(owner, skip=is_plumbing))
        if self.is_return:
            return has_model and not self._is_recorded(mention)
        return has_model or not self._is_recorded(mention)


def idle_labels(mentions: Iterable[Mention]) -> list[str]:
    """Return the labels of the objects that name a device on which they have no tensor."""
    without: dict[str, set[int]] = collections.defaultdict(set)
    return [
        mention.label
        for mention in mentions
        if mention.role is Role.OF_OBJECT
        and not _has_tensor_on(mention.kind, mention.owner, lambda facts: facts.device, without[mention.kind])
    ]


def _has_tensor_on(kind: str, owner: object, device: Callable[[ArrayFacts], str], without: set[int]) -> bool:
    """Whether `owner` holds a tensor on that kind of device, or is a model with no tensors at all.

    `without` gathers the ids of the objects that hold none there, so that they are walked once.
    """
    carrier, visited, has_any = carriers.present().get(TORCH.name), set[int](), False
    is_model = issubclass(type(owner), TORCH.classes()[1])
    for part in reachable(
        owner, visited, lambda part: is_plumbing(part) or (not is_model and id(part) in without)
    ):
        if carrier and (facts := carrier.facts(part)):
            if device_type(device(facts)) == kind:
                return True
            has_any = True
    without |= visited
    return is_model and not has_any


def _has_own_hash(kind: Any) -> bool:
    return kind.__hash__ not in (None, object.__hash__)


def _ids_of_entries(roots: Iterable[object]) -> set[int]:
    """Return the id of each key, value and element of each list, set, dict and table in the roots."""
    ids: set[int] = set()

    def note_entries(holder: object) -> list[object]:
        entries = _entries(holder)
        ids.update(map(id, entries))
        return [*entries, *_other_parts(holder)]

    for _ in walk(roots, note_entries):
        pass
    return ids


def _entries(value: Any) -> list[object]:
    kind = type(value)
    if issubclass(kind, dict):
        return [] if "__builtins__" in dict.keys(value) else [*dict.keys(value), *dict.values(value)]
    if base := next((base for base in _COLLECTIONS if issubclass(kind, base)), None):
        return list(base.__iter__(value))
    return list(value.flat) if _is_table(kind) and value.dtype.hasobject else []


@for_each_class
def _is_table(kind: type) -> bool:
    """Whether a class is a NumPy array's, as in tables. The collector does not see the objects in those."""
    return "numpy.ndarray" in library_names(kind)


def _other_parts(value: Any) -> list[object]:
    """Return what a value holds other than as entries: attributes, a closure, or a partial's arguments."""
    kind = type(value)
    if kind in (dict, *_COLLECTIONS) or is_plumbing(value) or issubclass(kind, types.ModuleType):
        return []
    if kind is types.FunctionType:
        return list(value.__closure__ or ())
    if issubclass(kind, type):
        return list(vars(value).values()) if is_users(value.__module__) else []
    if issubclass(kind, functools.partial):
        return [value.func, *value.args, *value.keywords.values()]
    attributes = own_dict(value)
    others = (part for part in gc.get_referents(value) if part is not attributes)
    return [*others, *dict.values(attributes or {})]
