"""The order of sets. It depends on the order of past insertions and removals, which pickle forgets."""

import contextlib
import ctypes
import heapq
import itertools
import operator
from collections.abc import Iterator, Sequence
from typing import Any

from ..core.walk import with_pauses
from ..frameworks.carrier import LOADING, Packing, rebuilder

CAN_GIVE_WAY = True  # see worker/giving_way.py

SETS = frozenset({set, frozenset})
_MAX_ARRANGED = 20_000  # elements in one snapshot, since arranging takes microseconds for each
_MAX_SETS, _MAX_COMPARED = 1000, 100_000
_SMALLEST_TABLE = 8
_LINEAR_PROBES = 9
_WORD = ctypes.sizeof(ctypes.c_void_p)

Layout = tuple[int, list[int], list[int]]
"""The size of a set's table, the slots of its elements, and those that removals have marked."""


class Orders:
    """Notes each set's order in a snapshot, so that the reader can bring it back, or else name the set."""

    def __init__(self, packing: Packing) -> None:
        self._packing, self._sets, self._elements = packing, _MAX_SETS, _MAX_ARRANGED

    def note(self, held: Sequence[Any]) -> None:
        found = list(itertools.compress(held, map(SETS.__contains__, map(type, with_pauses(held)))))
        packing, rest = self._packing, found[_MAX_SETS:]
        for one in found[:_MAX_SETS]:
            if self._sets and 1 < len(one) <= self._elements and type(one) is set:
                self._sets, self._elements, packing.subject = self._sets - 1, self._elements - len(one), one
                packing.after_load(_arrange, packing.variable, one, tuple(one), _layout(one))
            else:
                rest.append(one)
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
    LOADING.get().reordered.setdefault(variable, []).extend(one for one in sets if len(one) > 1)


def _layout(elements: set[Any]) -> Layout:
    """Read from CPython's own structure: after two counts come the table's mask and its address."""
    mask, table = (ctypes.c_size_t * 2).from_address(id(elements) + object.__basicsize__ + 2 * _WORD)
    entries: Any = (ctypes.c_ssize_t * (2 * mask + 2)).from_address(table)
    used, hashes = list(itertools.compress(itertools.count(), entries[::2])), entries[1::2]
    return (
        mask + 1,
        [slot for slot in used if hashes[slot] != -1],
        [slot for slot in used if hashes[slot] == -1],
    )


@rebuilder("python.arrange_set")
def _arrange(variable: str, elements: set[Any], order: tuple[Any, ...], layout: Layout) -> None:
    def is_in_order() -> bool:
        return list(map(id, elements)) == list(map(id, order)) or tuple(elements) == order

    size, slots, removed = layout
    fillers = [_Filler(slot) for slot in removed]
    if len(elements) == len(order) and (removed or not is_in_order()):
        insertions = _insertions([*zip(fillers, removed, strict=True), *zip(order, slots, strict=True)], size)
        if insertions:
            elements.clear()
            elements.add(insertions[0])
            _grow(elements, size)
            elements.update(insertions)
            for filler in fillers:
                elements.remove(filler)
    if not is_in_order():
        LOADING.get().reordered.setdefault(variable, []).append(elements)


class _Filler:
    """Takes a slot, and is removed again."""

    def __init__(self, slot: int) -> None:
        self._slot = slot

    def __hash__(self) -> int:
        return self._slot


class _Brake(_Filler):
    __hash__ = _Filler.__hash__

    def __eq__(self, other: object) -> bool:
        raise LookupError


def _grow(elements: set[Any], size: int) -> None:
    """`update` makes room for a whole dict before it adds a key, and the first key stops it."""
    if size > _SMALLEST_TABLE:
        (first,) = elements
        keys = dict.fromkeys([_Brake(hash(first)), *(object() for _ in range(size // 2 - 3))])
        with contextlib.suppress(LookupError):
            elements.update(keys)


def _insertions(wanted: list[tuple[Any, int]], size: int) -> list[Any] | None:
    """An order in which each element lands in its slot. There is none if the hashes have changed."""
    taken: set[int] = set()
    found = []
    while wanted:
        waiting = []
        for element, slot in wanted:
            if next(one for one in _probes(hash(element), size - 1) if one not in taken) == slot:
                taken.add(slot)
                found.append(element)
            else:
                waiting.append((element, slot))
        if len(waiting) == len(wanted):
            return None
        wanted = waiting
    return found


def _probes(hashed: int, mask: int) -> Iterator[int]:
    """The slots that CPython tries, in their order."""
    perturbation = hashed % (1 << 8 * _WORD)
    slot = perturbation & mask
    while True:
        yield from range(slot, slot + 1 + (_LINEAR_PROBES if slot + _LINEAR_PROBES <= mask else 0))
        perturbation >>= 5
        slot = (slot * 5 + 1 + perturbation) & mask
