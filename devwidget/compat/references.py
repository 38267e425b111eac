"""Telling from its reference count whether an object has a second holder."""

import sys
import types

from .tricks import self_test


def _counts(holder: types.SimpleNamespace) -> tuple[int, int]:
    return sys.getrefcount(holder.part), max(map(sys.getrefcount, [holder.part]))


_LONE = _counts(types.SimpleNamespace(part={}))[0]


@self_test("reference counts", otherwise="every object is taken to be shared, which is slower")
def COUNTS() -> bool:
    holder = types.SimpleNamespace(part={})
    alone = _counts(holder)
    holder.alias = holder.part
    return (alone, _counts(holder)) == ((_LONE, _LONE + 1), (_LONE + 1, _LONE + 2))


def lone_count() -> int:
    """What `sys.getrefcount` gives for an object with one holder, or 0, which every count exceeds.

    Its argument must be an attribute or a call's result. Whether a local variable adds one reference or two
    differs between versions.
    """
    return _LONE if COUNTS.works() else 0
