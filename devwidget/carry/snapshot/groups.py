"""Finding which entries share objects, and so must share a record.

Each entry is pickled alone, as a trial. Pickle's memo then lists exactly what it holds.
"""

import gc
import itertools
import sys
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

from ...compat import references
from ...core.errors import ShortOfMemory, describe
from ...core.walk import with_pauses
from ..api import Packing
from ..checks.set_order import SETS
from ..pickling import identities
from ..pickling.pickler import ExactPickler, Pickler, Rules, any_hashed_by_state, is_too_deep
from ..pickling.stepwise import StepwisePickler

_LARGE_TRIAL = 10_000
_SHORT_TEXT = 64  # Python promises no identity for a string, and a copy of a short one costs little


@dataclass(frozen=True)
class _Trial:
    name: str
    held: list[Any]
    """The objects in the trial's memo, which stay alive here so that their ids are not used again."""
    strangers: Collection[int] = ()
    """The ids of the held objects that are the pickler's own."""
    lone_count: int = 0
    """For a large trial, the reference count of an object that has one holder and is in no other trial."""

    def may_be_shared(self) -> list[Any]:
        """Return the objects that have further holders. An index of all would be larger than many of them."""
        has_more = bytes(map(self.lone_count.__lt__, map(sys.getrefcount, with_pauses(self.held))))
        return list(itertools.compress(self.held, has_more))


class Groups:
    def __init__(self, objects: Mapping[str, object], packing: Packing, rules: Rules) -> None:
        """Run the trials and group the entries. `packing` is only for the trials."""
        self.leaders: dict[str, str] = {}
        """For each entry that can be pickled, an earlier one of its group, or itself."""
        self.finished: dict[str, Pickler] = {}
        """The trials that need not be repeated."""
        self.picklers: dict[str, type[Pickler]] = {}
        """The class of pickler for each entry that needs more than the usual one."""
        self.with_sets: set[str] = set()
        self.failures: dict[str, str] = {}
        self._packing, self._rules = packing, rules
        self._order = {name: place for place, name in enumerate(objects)}
        self._whole_values = set(map(id, objects.values()))
        self._owners: dict[int, str] = {}
        trials = []
        for name, value in objects.items():
            if (trial := self._try(name, value)) is None:
                continue
            trials.append(trial)
            if not trial.lone_count:
                self._index(trial, trial.held)
            else:  # for now, only so that later trials need not go through the same objects
                shared = [] if name in self.finished else trial.may_be_shared()
                self._index(trial, shared if 0 < len(shared) < _LARGE_TRIAL else [value])
        # The counts now take in all trials. The largest, often most of a notebook, needs no index.
        large = sorted((trial for trial in trials if trial.lone_count), key=lambda trial: len(trial.held))
        for trial in large[:-1]:
            self._index(trial, trial.may_be_shared())
        for trial in large[-1:]:
            self._join_owners(trial, trial.held)
        self._owners.clear()

    def _index(self, trial: _Trial, objects: list[Any]) -> None:
        self._join_owners(trial, objects)
        self._owners.update(zip(map(id, with_pauses(objects)), itertools.repeat(trial.name)))

    def first_of(self, name: str) -> str:
        while self.leaders[name] != name:
            self.leaders[name] = self.leaders[self.leaders[name]]
            name = self.leaders[name]
        return name

    def pickler_of_each(self) -> dict[str, type[Pickler]]:
        """Return the class of pickler that can write all of a group, by the group's first entry."""
        by_first: dict[str, type[Pickler]] = {}
        for name, kind in self.picklers.items():
            if issubclass(kind, by_first.get(self.first_of(name), Pickler)):
                by_first[self.first_of(name)] = kind
        return by_first

    def _try(self, name: str, value: object) -> _Trial | None:
        if id(value) in self._owners and self._is_shared(value):
            self.leaders[name] = name
            return _Trial(name, [value])
        self._packing.variable = name
        try:
            pickler, trial = self._try_quickly(name, value) or self._try_stepwise(name, value)
        except ShortOfMemory:
            raise
        except Exception as error:
            self.failures[name] = describe(error)
            return None
        self.leaders[name] = name
        if not SETS.isdisjoint(map(type, with_pauses(trial.held))):
            self.with_sets.add(name)
        if pickler.is_plain:
            self.finished[name] = pickler
        if len(trial.held) < _LARGE_TRIAL or not references.COUNTS.works():
            return trial
        # The trial holds it too, and so does the memo of a pickler that is kept.
        return replace(trial, lone_count=references.lone_count() + 1 + pickler.is_plain)

    def _try_quickly(self, name: str, value: object) -> tuple[Pickler, _Trial] | None:
        """Run a trial with pickle's own pickler, or return None if that is not up to it."""
        pickler, namespace = Pickler(self._packing, self._rules, self._owners), self._rules.namespace
        strangers, holders = set(map(id, gc.get_referents(pickler))), sys.getrefcount(self._rules.namespace)

        def has_met_namespace() -> bool:  # which it copies like any dict, and keeps in its memo
            is_likely = sys.getrefcount(self._rules.namespace) != holders or not references.COUNTS.works()
            return (
                namespace is not None and is_likely and id(namespace) in map(id, with_pauses(pickler.held()))
            )

        try:
            pickler.dump(value)
        except Exception as error:
            if is_too_deep(error) or has_met_namespace():
                return None
            raise
        held = pickler.held()
        if has_met_namespace() or (pickler.has_hashed_holders and self._has_hashed_keys(held)):
            return None
        if identities.are_in(pickler.stream, value, held):
            self.picklers[name], pickler.is_plain = ExactPickler, False
        return pickler, _Trial(name, held, strangers)

    def _has_hashed_keys(self, held: list[Any]) -> bool:
        keys = (
            (dict if issubclass(type(value), dict) else set).__iter__(value)
            for value in held
            if issubclass(type(value), dict | set)
        )
        return any_hashed_by_state(itertools.chain.from_iterable(keys))

    def _try_stepwise(self, name: str, value: object) -> tuple[Pickler, _Trial]:
        pickler = StepwisePickler(self._packing, self._rules, self._owners)
        pickler.dump(value)
        self.picklers[name] = StepwisePickler
        return pickler, _Trial(name, pickler.held())

    def _is_shared(self, value: Any) -> bool:
        """Whether two entries that both hold a value must go on sharing it."""
        if type(value) in (str, bytes):
            return len(value) >= _SHORT_TEXT or id(value) in self._whole_values
        return self._rules.has_identity(value)

    def _join_owners(self, trial: _Trial, objects: list[Any]) -> None:
        owners, joined = self._owners, {trial.name}
        for value in itertools.compress(objects, map(owners.__contains__, map(id, with_pauses(objects)))):
            if (
                owners[id(value)] not in joined
                and id(value) not in trial.strangers
                and self._is_shared(value)
            ):
                joined.add(owners[id(value)])
        if len(joined) > 1:
            firsts = set(map(self.first_of, joined))
            self.leaders.update(dict.fromkeys(firsts, min(firsts, key=self._order.__getitem__)))
