"""The fields of an object's C structure, read so that an unexpected layout cannot cause a crash.

Nothing beyond the object's own memory is read, and no pointer is followed: a field yields an object only if
the collector lists one at that address.
"""

import ctypes
import gc
from typing import Any

WORD = ctypes.sizeof(ctypes.c_void_p)
EMPTY: Any = object()
"""The stand-in for a null pointer."""


def words(value: object) -> list[int]:
    """The signed words after an object's head. For a tuple, those of its items come last."""
    kind = type(value)
    size = kind.__basicsize__ + (WORD * tuple.__len__(value) if type(value) is tuple else 0)
    count = (size - object.__basicsize__) // WORD
    return list((ctypes.c_ssize_t * count).from_address(id(value) + object.__basicsize__))


def address_in(word: int) -> int:
    return word % (1 << 8 * WORD)


def object_in(holder: object, word: int) -> Any:
    """The object that one of the holder's words points to, or `EMPTY`."""
    if not word:
        return EMPTY
    for part in gc.get_referents(holder):
        if id(part) == address_in(word):
            return part
    raise LookupError(f"a {type(holder).__name__} is not laid out as expected")


def place_of(part: object, holder: object) -> int:
    """Return the index of the only word in `holder` that points to `part`."""
    (index,) = (index for index, word in enumerate(words(holder)) if address_in(word) == id(part))
    return index


def leading(kind: Any, word: int) -> int:
    """The value of a smaller C type at the start of a word, whose other bytes may be padding."""
    return int(kind.from_buffer_copy(ctypes.c_ssize_t(word)).value)
