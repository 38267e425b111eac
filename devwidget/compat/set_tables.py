"""The hash table of a set, which decides its order, and how to build the same table again."""

import contextlib
import ctypes
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from . import fields
from .tricks import self_test

CAN_GIVE_WAY = True  # see worker/giving_way.py

_SMALLEST_TABLE = 8
_LINEAR_PROBES = 9
_MASK, _TABLE = 2, 3
"""The indices of these two words in a set, which follow two counts."""

Layout = tuple[int, list[int], list[int]]
"""The size of a set's table, the slots of its elements, and those that removals have marked."""


@self_test("the order of sets", otherwise="a set whose order has changed is named")
def TABLES() -> bool:
    small = {1, 2}
    words = fields.words(small)
    # A small set has its table inside itself, which shows that this word is the pointer.
    start = fields.address_in(words[_TABLE]) - id(small)
    if (
        words[_MASK] + 1 != _SMALLEST_TABLE
        or not 0 < start <= set.__basicsize__ - 2 * _SMALLEST_TABLE * fields.WORD
        or layout_of(small) != (_SMALLEST_TABLE, [1, 2], [])
    ):
        return False
    large = set(range(640, 0, -32))
    large.remove(320)
    if large.__sizeof__() - set.__basicsize__ != 2 * (fields.words(large)[_MASK] + 1) * fields.WORD:
        return False
    twin = set(sorted(large))  # noqa: C414
    arrange(twin, tuple(large), layout_of(large))
    return list(twin) == list(large) and layout_of(twin) == layout_of(large)


def layout_of(elements: set[Any]) -> Layout:
    words = fields.words(elements)
    size = words[_MASK] + 1
    entries: Any = (ctypes.c_ssize_t * (2 * size)).from_address(fields.address_in(words[_TABLE]))
    used, hashes = list(itertools.compress(itertools.count(), entries[::2])), entries[1::2]
    return size, [slot for slot in used if hashes[slot] != -1], [slot for slot in used if hashes[slot] == -1]


def arrange(elements: set[Any], order: Sequence[Any], layout: Layout) -> None:
    """Fill a set again so that it gets this layout, if the hashes of its elements allow."""
    size, slots, removed = layout
    fillers = [_Filler(slot) for slot in removed]
    insertions = _insertions([*zip(fillers, removed, strict=True), *zip(order, slots, strict=True)], size)
    if insertions:
        elements.clear()
        elements.add(insertions[0])
        _grow(elements, size)
        elements.update(insertions)
        for filler in fillers:
            elements.remove(filler)


class _Filler:
    """An element that takes a slot and is removed again, which leaves the slot marked."""

    def __init__(self, slot: int) -> None:
        self._slot = slot

    def __hash__(self) -> int:
        return self._slot


class _Brake(_Filler):
    """A key that stops `set.update` by raising when it is compared."""

    __hash__ = _Filler.__hash__

    def __eq__(self, other: object) -> bool:
        raise LookupError


def _grow(elements: set[Any], size: int) -> None:
    """Grow a set's table: `update` makes room for a whole dict, and then the first key stops it."""
    if size > _SMALLEST_TABLE:
        (first,) = elements
        keys = dict.fromkeys([_Brake(hash(first)), *(object() for _ in range(size // 2 - 3))])
        with contextlib.suppress(LookupError):
            elements.update(keys)


def _insertions(wanted: list[tuple[Any, int]], size: int) -> list[Any] | None:
    """An order in which each element lands in its slot. There is none if the hashes have changed."""
    taken: set[int] = set()
    order = []
    while wanted:
        waiting = []
        for element, slot in wanted:
            if next(probe for probe in _probes(hash(element), size - 1) if probe not in taken) == slot:
                taken.add(slot)
                order.append(element)
            else:
                waiting.append((element, slot))
        if len(waiting) == len(wanted):
            return None
        wanted = waiting
    return order


def _probes(hashed: int, mask: int) -> Iterator[int]:
    """The slots that CPython tries, in their order."""
    perturbation = hashed % (1 << 8 * fields.WORD)
    slot = perturbation & mask
    while True:
        yield from range(slot, slot + 1 + (_LINEAR_PROBES if slot + _LINEAR_PROBES <= mask else 0))
        perturbation >>= 5
        slot = (slot * 5 + 1 + perturbation) & mask
