"""Finding the variables that hold the `id()` of a carried object, whose address changes in a move.

The pickles show cheaply whether any number is such an address. Only then are the variables searched.
"""

import builtins
import gc
import itertools
import pickle
import re
import sys
import types
from collections.abc import Iterable, Iterator, Mapping, Sequence

from ...core.modules import is_library, is_users
from ...core.walk import (
    ATOMS,
    attributes,
    for_each_class,
    is_globals,
    is_plumbing,
    own_dict,
    walk,
    with_pauses,
)
from ..api import Packing
from ..pickling.pickler import Pickler

CAN_GIVE_WAY = True  # see worker/giving_way.py

_OPENING = "Holding an id(), which is valid only in the old process"
_LOWEST = 1 << 31  # below that, an address is too like an ordinary number
_REACH = 1 << 38  # how far objects may lie from those that a variable names
_MAX_NUMBERS = 100_000  # of one record
_REGION_BITS, _LEAST_SHARE = 32, 0.1
_MAX_SEARCHED = 300_000  # parts of the variables of one record


def note_holders(records: Sequence[tuple[Pickler, Mapping[str, object]]], packing: Packing) -> None:
    """Remark on the variables that hold an id. `records` has each pickler with the variables it wrote."""
    # A class is large enough to lie in another part of memory than small objects.
    pattern = _pattern_near(
        [Pickler, object(), *(value for _, variables in records for value in variables.values())]
    )
    suspects = [
        (numbers, variables)
        for pickler, variables in records
        if variables and (numbers := _numbers(pattern, pickler.stream.opcodes()))
    ]
    if not suspects:
        return
    wanted = set().union(*(numbers for numbers, _ in suspects))
    carried = (map(id, with_pauses(pickler.held())) for pickler, _ in records)
    addresses = wanted.intersection(itertools.chain.from_iterable(carried))
    for numbers, variables in suspects:
        if (ids := numbers & addresses) and not _is_chance(ids, numbers):
            packing.remarks.setdefault(_OPENING, {}).update(dict.fromkeys(_holders(variables, ids)))


def _pattern_near(samples: Iterable[object]) -> re.Pattern[bytes]:
    """Return a pattern for a pickled multiple of 8 whose highest byte is as in the samples' addresses."""
    addresses = (address for address in map(id, samples) if address >= _LOWEST)
    highest = {max(address + step, 0) >> 40 & 0xFF for address in addresses for step in (-_REACH, _REACH)}
    aligned = b"[%s]" % re.escape(bytes(range(0, 256, 8)))
    forms = [b"\x06%s.{4}%s" % (aligned, re.escape(bytes([byte]))) for byte in sorted(highest)]
    if 0 in highest or not highest:
        forms.append(b"\x05%s.{4}" % aligned)
    return re.compile(b"%s(%s)" % (pickle.LONG1, b"|".join(forms)), re.DOTALL)


def _numbers(pattern: re.Pattern[bytes], runs: Iterable[bytes | bytearray]) -> set[int]:
    matches = itertools.islice(itertools.chain.from_iterable(map(pattern.findall, runs)), _MAX_NUMBERS)
    return {int.from_bytes(with_length[1:], "little") for with_length in matches}


def _is_chance(ids: set[int], numbers: set[int]) -> bool:
    """Whether so few numbers are ids that it is chance, as among times on Windows, which look alike."""
    regions = {address >> _REGION_BITS for address in ids}
    return len(ids) < _LEAST_SHARE * sum(number >> _REGION_BITS in regions for number in numbers)


def _holders(variables: Mapping[str, object], ids: set[int]) -> list[str]:
    """Return the variables that hold one of the ids. A library's private ids are mere keys, and skipped.

    If the search ends before it has found any id, return the variables that were too large for it.
    """
    limit = max(_MAX_SEARCHED // len(variables), 1000)
    named, unfinished, has_found_any = [], [], False
    for name, value in variables.items():
        searched = 0
        for parts, is_private in _contents(value):
            searched += len(parts)
            has_id = not ids.isdisjoint(part for part in parts if type(part) is int)
            has_found_any |= has_id
            if has_id and not is_private:
                named.append(name)
                break
            if searched > limit:
                unfinished.append(name)
                break
    return named if has_found_any else unfinished


def _contents(root: object) -> Iterator[tuple[list[object], bool]]:
    """Yield what each object within `root` holds, nearest first, and whether a library keeps that private."""
    start: tuple[object, bool] = ([root], False)
    held: list[tuple[list[object], bool]] = []
    # The walk asks for the parts of the holder that it has just yielded, which are in `held` by then.
    holders = walk(
        [start], lambda _: _holders_among(held), identity=lambda node: id(node[0]), nearest_first=True
    )
    for holder, is_private in holders:
        held = _parts(holder, is_private)
        yield from held


def _holders_among(held: list[tuple[list[object], bool]]) -> Iterator[tuple[object, bool]]:
    for parts, is_private in held:
        yield from ((part, is_private) for part in parts if type(part) not in ATOMS and not _is_border(part))


def _parts(holder: object, is_private: bool) -> list[tuple[list[object], bool]]:
    kind, parts = type(holder), gc.get_referents(holder)
    if not _is_librarys(kind):
        return [(parts, is_private and not is_users(kind.__module__))]
    hidden = [part for name, part in attributes(holder).items() if str(name).startswith("_")]
    others = {id(own_dict(holder)), *map(id, hidden)}
    shown = [part for part in (*attributes(holder).values(), *parts) if id(part) not in others]
    return [(shown, is_private), (hidden, True)]


@for_each_class
def _is_librarys(kind: type) -> bool:
    package = str(kind.__module__).partition(".")[0]
    return package not in sys.stdlib_module_names and is_library(package)


def _is_border(value: object) -> bool:
    """Whether a search stops at a value, which is pickled by name and leads to the whole process."""
    if type(value) is dict:
        return is_globals(value) or value is vars(builtins)
    if issubclass(type(value), type):
        return not is_users(value.__module__)
    return issubclass(type(value), types.ModuleType | types.FrameType) or is_plumbing(value)
