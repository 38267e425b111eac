"""Loading only some of a record's pickles, although they share one memo.

A later pickle may refer to an object that an unwanted one has made. So every pickle is read, but each opcode
that would make or fill an object which nothing wanted holds is replaced with one that has no effect.
"""

import io
import itertools
import pickle
import pickletools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

_FILLING = {"BUILD": pickle.POP, "APPEND": pickle.POP, "SETITEM": pickle.TUPLE3} | dict.fromkeys(
    ("APPENDS", "SETITEMS", "ADDITEMS"), pickle.POP_MARK
)
_MAKING = {"NEWOBJ_EX": pickle.TUPLE3, "FROZENSET": pickle.TUPLE} | dict.fromkeys(
    ("REDUCE", "NEWOBJ", "STACK_GLOBAL"), pickle.TUPLE2
)
_STAND_INS = _FILLING | _MAKING
"""For each opcode with an effect, a harmless one that takes and leaves as much on the stack."""


@dataclass(eq=False, slots=True)
class _Object:
    parts: list["_Object"] = field(default_factory=list)
    is_needed: bool = False


def prune(record: bytearray, wanted: Sequence[bool]) -> list[bool]:
    """Disable in place what no `wanted` entry's pickle needs.

    Return for each follow-up whether it applies.
    """
    results, effects = _trace(record)
    _mark(itertools.compress(results, wanted))
    follow_ups = results[len(wanted) :]
    applying = [follow_up.parts[0].is_needed for follow_up in follow_ups]
    _mark(itertools.compress(follow_ups, applying))
    for position, stand_in, affected in effects:
        if not affected.is_needed:
            record[position] = stand_in[0]
    return applying


def _mark(roots: Iterable[_Object]) -> None:
    stack = list(roots)
    while stack:
        if not (traced := stack.pop()).is_needed:
            traced.is_needed = True
            stack += traced.parts


def _trace(record: bytearray) -> tuple[list[_Object], list[tuple[int, bytes, _Object]]]:
    """Return each pickle's result, and the position, stand-in and object of each opcode with an effect."""
    stream, results, effects = io.BytesIO(record), [], []
    stack: list[_Object] = []
    memo: list[_Object] = []
    marks: list[int] = []
    while stream.tell() < len(record):
        for opcode, argument, position in pickletools.genops(stream):
            name, before = opcode.name, opcode.stack_before
            if name == "MARK":
                marks.append(len(stack))
            elif name == "MEMOIZE":
                memo.append(stack[-1])
            elif name in ("BINGET", "LONG_BINGET"):
                stack.append(memo[argument or 0])
            else:
                has_mark = pickletools.markobject in before
                start = (
                    marks.pop() - before.index(pickletools.markobject)
                    if has_mark
                    else len(stack) - len(before)
                )
                taken, stack[start:] = stack[start:], []
                if name == "STOP":
                    results += taken
                elif name == "POP" and stack and _sets_state_of(taken[0], stack[-1]):
                    stack[-1].parts += taken
                elif opcode.stack_after:
                    stack.append(taken.pop(0) if name in _FILLING else _Object())
                    stack[-1].parts += taken
                    if name in _STAND_INS:
                        effects.append((position or 0, _STAND_INS[name], stack[-1]))
    return results, effects


def _sets_state_of(call: _Object, subject: _Object) -> bool:
    """Whether a call whose result is thrown away is a reduce value's setter, given the subject's state."""
    return len(call.parts) == 2 and call.parts[1].parts[:1] == [subject]
