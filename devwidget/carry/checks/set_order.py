"""Keeping the order of sets. It depends on past insertions and removals, which pickle forgets."""

import heapq
import itertools
import operator
from collections.abc import Sequence
from typing import Any

from ...compat import set_tables
from ...core.walk import with_pauses
from ..api import LOADING, Packing, rebuilder

CAN_GIVE_WAY = True  # see worker/giving_way.py

SETS = frozenset({set, frozenset})
_MAX_ARRANGED = 20_000  # elements in one snapshot, since arranging takes microseconds for each
_MAX_SETS, _MAX_COMPARED = 1000, 100_000


class Orders:
    """The notes on each set's order in a snapshot, by which the reader restores it or else names the set."""

    def __init__(self, packing: Packing) -> None:
        self._packing, self._sets_left, self._elements_left = packing, _MAX_SETS, _MAX_ARRANGED

    def note(self, held: Sequence[Any]) -> None:
        sets = list(itertools.compress(held, map(SETS.__contains__, map(type, with_pauses(held)))))
        packing, rest = self._packing, sets[_MAX_SETS:]
        for elements in sets[:_MAX_SETS]:
            has_room = self._sets_left and 1 < len(elements) <= self._elements_left
            if has_room and type(elements) is set and set_tables.TABLES.works():
                self._sets_left, self._elements_left = (
                    self._sets_left - 1,
                    self._elements_left - len(elements),
                )
                packing.subject, layout = elements, set_tables.layout_of(elements)
                packing.after_load(_arrange, packing.variable, elements, tuple(elements), layout)
            else:
                rest.append(elements)
        if rest:
            packing.subject = []  # which nothing holds, so this is skipped if the record is loaded in part
            if sum(map(len, rest)) <= _MAX_COMPARED:
                packing.after_load(_compare, packing.variable, rest, _fingerprints(rest))
            else:  # with so many, some order is all but sure to change
                largest = heapq.nlargest(_MAX_SETS, rest, key=len)
                packing.after_load(_compare, packing.variable, largest, None)


def _fingerprints(sets: Sequence[Any]) -> list[int]:
    return list(map(hash, map(tuple, sets)))


@rebuilder("python.compare_sets")
def _compare(variable: str, sets: Sequence[Any], before: Sequence[int] | None) -> None:
    if before is not None:
        sets = list(itertools.compress(sets, map(operator.ne, before, _fingerprints(sets))))
    LOADING.get().reordered.setdefault(variable, []).extend(
        elements for elements in sets if len(elements) > 1
    )


@rebuilder("python.arrange_set")
def _arrange(variable: str, elements: set[Any], order: tuple[Any, ...], layout: set_tables.Layout) -> None:
    def is_in_order() -> bool:
        return list(map(id, elements)) == list(map(id, order)) or tuple(elements) == order

    _, _, removed = layout
    if len(elements) == len(order) and (removed or not is_in_order()) and set_tables.TABLES.works():
        set_tables.arrange(elements, order, layout)
    if not is_in_order():
        LOADING.get().reordered.setdefault(variable, []).append(elements)
