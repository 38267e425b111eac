"""How much memory the objects of a pickle take, told from samples of its opcodes.

Its own size says little: a long string takes as much loaded as pickled, and a small dict thirty times that.
"""

import contextlib
import itertools
import pickletools
import statistics
import sys
from collections.abc import Iterable, Sequence

_MOST_SAMPLES, _RUNS_PER_SAMPLE = 12, 32
_OPCODES_PER_SAMPLE = 4200  # pickle fills a container after every 1,000 entries
USUAL_GROWTH, _SAFETY = 8, 1.15
_REFERENCE, _ALIGNMENT = 10, 16
_SHARED_INTS = range(-5, 1025 if sys.version_info >= (3, 15) else 257)
_MADE = {
    **dict.fromkeys(("EMPTY_DICT", "EMPTY_LIST"), 64),
    **dict.fromkeys(("EMPTY_SET", "FROZENSET"), 224),
    **dict.fromkeys(("TUPLE", "TUPLE1", "TUPLE2", "TUPLE3"), 48),
    **dict.fromkeys(("NEWOBJ", "NEWOBJ_EX", "REDUCE", "BUILD"), 96),
    **dict.fromkeys(("SETITEM", "SETITEMS"), 100),
    **dict.fromkeys(("APPEND", "APPENDS"), 24),
    "MEMOIZE": 12,
    "POP": -170,  # the call of a setter leaves nothing
}
"""The bytes that each opcode adds in a 64-bit CPython, besides its argument and its entries."""
_PER_ENTRY = {"SETITEMS": 26, "ADDITEMS": 64, "FROZENSET": 64}
_VALUES = ("UNICODE", "BYTES", "BYTEARRAY", "FLOAT", "INT", "LONG1", "LONG4")


def spread(runs: Sequence[int]) -> Sequence[int]:
    """Pick the runs of opcodes that are worth sampling."""
    step = max(len(runs) // _MOST_SAMPLES, _RUNS_PER_SAMPLE)
    return runs[min(step, len(runs)) // 2 :: step]


def of_opcodes(nbytes: int, samples: Iterable[bytes]) -> int:
    return round(nbytes * statistics.fmean([*map(_growth, samples)] or [USUAL_GROWTH]) * _SAFETY)


def _growth(sample: bytes) -> float:
    taken = counted = end = height = 0
    marks: list[int] = []
    with contextlib.suppress(ValueError):  # it ends in the middle of the pickle
        for opcode, argument, position in itertools.islice(pickletools.genops(sample), _OPCODES_PER_SAMPLE):
            name, before = opcode.name, opcode.stack_before
            counted, end = taken, position or 0
            if name == "MARK":
                marks.append(height)
                continue
            if pickletools.markobject in before:
                start = marks.pop() if marks else min(height, 0)
                taken += (height - start) * _PER_ENTRY.get(name, 0)
                height = start - before.index(pickletools.markobject)
            else:
                height -= len(before)
            height += len(opcode.stack_after)
            taken += _MADE.get(name, 0) + (_REFERENCE if opcode.stack_after and not before else 0)
            if any(word in name for word in _VALUES) and not (
                type(argument) is int and argument in _SHARED_INTS
            ):
                taken += -(-sys.getsizeof(argument) // _ALIGNMENT) * _ALIGNMENT
    return counted / end if end else USUAL_GROWTH
