"""The objects that a pickler has written. A copy of its memo would take several times their own memory."""

import array
import ctypes
import gc
import io
import pickle
from typing import Any

from . import fields
from .tricks import self_test


def objects_in(pickler: pickle.Pickler) -> list[Any]:
    """The objects in a pickler's memo, and perhaps some of its own."""
    if not MEMO.works():
        return [value for _, value in pickler.memo.copy().values()]
    if _IS_VISIBLE:
        return gc.get_referents(pickler)
    addresses = _addresses_in_table(pickler)
    return (ctypes.py_object * len(addresses)).from_buffer(addresses)[:]


def _head_of_table(pickler: pickle.Pickler) -> list[int]:
    """Return the memo table's mask, number of entries, number of slots, and the address of the slots."""
    return list((ctypes.c_size_t * 4).from_address(fields.address_in(fields.words(pickler)[0])))


def _addresses_in_table(pickler: pickle.Pickler) -> "array.array[int]":
    """Return the addresses of the memo's objects. Each slot has an object and its number."""
    _, _, slots, table = _head_of_table(pickler)
    words = memoryview((ctypes.c_char * (2 * slots * fields.WORD)).from_address(table)).cast("B").cast("P")
    return array.array("Q" if fields.WORD == 8 else "I", filter(None, words[::2]))


def _is_visible() -> bool:
    """Whether the collector sees the memo. Early releases of 3.11, such as Debian 12's, hide it."""
    pickler, value = pickle.Pickler(io.BytesIO()), ["sample"]
    pickler.dump(value)
    return any(part is value for part in gc.get_referents(pickler))


_IS_VISIBLE = _is_visible()


@self_test("the memo of a pickler", otherwise="it is copied, which takes more memory")
def MEMO() -> bool:
    pickler = pickle.Pickler(io.BytesIO())
    before = fields.words(pickler)
    pickler.memo = {}  # which makes a new table, and so shows the word that points to it
    changed = [place for place, word in enumerate(fields.words(pickler)) if word != before[place]]
    sample = [[number] for number in range(20)]
    pickler.dump(sample)
    written = set(map(id, (sample, *sample)))
    if _IS_VISIBLE:
        return written <= set(map(id, gc.get_referents(pickler)))
    if changed != [0]:
        return False
    mask, count, slots, _ = _head_of_table(pickler)
    has_expected_counts = mask + 1 == slots and count == len(written)
    fits_in_pickler = 2 * slots * fields.WORD < pickler.__sizeof__()
    return has_expected_counts and fits_in_pickler and set(_addresses_in_table(pickler)) == written
