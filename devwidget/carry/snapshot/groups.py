"""Which entries share objects, and so must share a record.

Each is pickled alone, as a trial. Pickle's memo then lists exactly what it holds.
"""

import gc
import io
import itertools
import pickle
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from ...core.errors import describe
from ...frameworks.carrier import Packing
from ..pickler import Pickler, Rules

_SHORT_TEXT = 64  # Python promises no identity for a string, and a copy of a short one costs little


@dataclass(frozen=True)
class _Trial:
    name: str
    held: list[Any]
    """The objects in its memo, which stay alive here so that their ids are not used again."""
    strangers: Collection[int] = ()
    """The ids of those among them that are the pickler's own."""


class Groups:
    def __init__(self, objects: Mapping[str, object], packing: Packing, rules: Rules) -> None:
        """`packing` is only for the trials."""
        self.leaders: dict[str, str] = {}
        """For each entry that can be pickled, an earlier one of its group, or itself."""
        self.finished: dict[str, Pickler] = {}
        """The trials that need not be repeated."""
        self.failures: dict[str, str] = {}
        self._packing, self._rules = packing, rules
        self._order = {name: place for place, name in enumerate(objects)}
        self._whole_values = set(map(id, objects.values()))
        self._owners: dict[int, str] = {}
        self._trials: list[_Trial] = []
        # Most of a notebook's objects tend to be in one variable of plain data, which need never be indexed.
        largest = _Trial("", [])
        for name, value in objects.items():
            if (trial := self._try(name, value)) is None:
                continue
            if name in self.finished and len(trial.held) > len(largest.held):
                trial, largest = largest, trial
            self._join_owners(trial)
            self._owners.update(dict.fromkeys(map(id, trial.held), trial.name))
            self._trials.append(trial)
        self._join_owners(largest)

    def first_of(self, name: str) -> str:
        while self.leaders[name] != name:
            self.leaders[name] = self.leaders[self.leaders[name]]
            name = self.leaders[name]
        return name

    def _try(self, name: str, value: object) -> _Trial | None:
        if id(value) in self._owners and self._is_shared(value):
            self.leaders[name] = name
            return _Trial(name, [value])
        self._packing.variable = name
        pickler = Pickler(self._packing, self._rules, stops_at=self._owners)
        strangers = set(map(id, gc.get_referents(pickler)))
        try:
            pickler.dump(value)
        except Exception as error:
            self.failures[name] = describe(error)
            return None
        self.leaders[name] = name
        if pickler.is_plain:
            self.finished[name] = pickler
        if _MEMO_IS_VISIBLE:
            return _Trial(name, gc.get_referents(pickler), strangers)
        return _Trial(name, [one for _, one in pickler.memo.copy().values()])

    def _is_shared(self, value: Any) -> bool:
        """Whether two entries that both hold it must go on doing so."""
        if type(value) in (str, bytes):
            return len(value) >= _SHORT_TEXT or id(value) in self._whole_values
        return self._rules.has_identity(value)

    def _join_owners(self, trial: _Trial) -> None:
        owners, joined = self._owners, {trial.name}
        for one in itertools.compress(trial.held, map(owners.__contains__, map(id, trial.held))):
            if owners[id(one)] not in joined and id(one) not in trial.strangers and self._is_shared(one):
                joined.add(owners[id(one)])
        if len(joined) > 1:
            firsts = set(map(self.first_of, joined))
            self.leaders.update(dict.fromkeys(firsts, min(firsts, key=self._order.__getitem__)))


def _memo_is_visible() -> bool:
    """To the collector, which lists it ten times faster than a copy. Early releases of 3.11 hide it."""
    pickler, value = pickle.Pickler(io.BytesIO()), ["sample"]
    pickler.dump(value)
    return any(one is value for one in gc.get_referents(pickler))


_MEMO_IS_VISIBLE = _memo_is_visible()
