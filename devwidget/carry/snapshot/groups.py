"""Which entries share objects, and so must share a record.

Each is pickled alone, as a trial. Pickle's memo then lists exactly what it holds.
"""

import gc
import io
import pickle
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ...core.errors import describe
from ...frameworks.carrier import Packing
from ..pickler import Pickler, Rules

_SHORT_TEXT = 64  # Python promises no identity for a string, and a copy of a short one costs little


@dataclass
class Groups:
    leaders: dict[str, str] = field(default_factory=dict)
    """For each entry that can be pickled, an earlier one of its group, or itself."""
    finished: dict[str, Pickler] = field(default_factory=dict)
    """The trials that need not be repeated."""
    failures: dict[str, str] = field(default_factory=dict)

    def first_of(self, name: str) -> str:
        while self.leaders[name] != name:
            self.leaders[name] = self.leaders[self.leaders[name]]
            name = self.leaders[name]
        return name


def find_groups(objects: Mapping[str, object], trials: Packing, rules: Rules) -> Groups:
    groups, order = Groups(), {name: place for place, name in enumerate(objects)}
    whole_values = set(map(id, objects.values()))
    owners: dict[int, str] = {}
    alive: list[object] = []  # the id of a short-lived object would be used again
    for name, value in objects.items():
        trials.variable, pickler = name, Pickler(trials, rules, stops_at=owners)
        try:
            held: list[Any] = (
                [value] if id(value) in owners and rules.has_identity(value) else _dump(pickler, value)
            )
        except Exception as error:
            groups.failures[name] = describe(error)
            continue
        groups.leaders[name] = name
        if pickler.is_plain and pickler.stream.tell():
            groups.finished[name] = pickler
        alive.append(held)
        for one in held:
            if type(one) in (str, bytes) and len(one) < _SHORT_TEXT and id(one) not in whole_values:
                continue
            owner = owners.setdefault(id(one), name)
            if (
                owner is not name
                and groups.first_of(owner) != groups.first_of(name)
                and rules.has_identity(one)
            ):
                first, second = sorted(map(groups.first_of, (owner, name)), key=order.__getitem__)
                groups.leaders[second] = first
    return groups


def _dump(pickler: Pickler, value: object) -> list[Any]:
    """Returns the objects in the memo."""
    own = set(map(id, gc.get_referents(pickler)))
    pickler.dump(value)
    if not _MEMO_IS_VISIBLE:
        return [one for _, one in pickler.memo.copy().values()]
    return [one for one in gc.get_referents(pickler) if id(one) not in own]


def _memo_is_visible() -> bool:
    """To the collector, which lists it ten times faster than a copy. Early releases of 3.11 hide it."""
    pickler, value = pickle.Pickler(io.BytesIO()), ["sample"]
    pickler.dump(value)
    return any(one is value for one in gc.get_referents(pickler))


_MEMO_IS_VISIBLE = _memo_is_visible()
