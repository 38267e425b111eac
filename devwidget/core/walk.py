"""Finding what an object holds, without running any of its code."""

import gc
import types
from collections.abc import Callable, Iterator

_ATOMS = frozenset({int, float, complex, str, bytes, bool, type(None)})
_OPAQUE = (types.ModuleType, type, types.FrameType, types.CodeType)


def reachable(
    root: object, seen: set[int] | None = None, skip: Callable[[object], bool] = lambda _: False
) -> Iterator[object]:
    """Every object that `root` holds, short of modules, classes, globals and what `skip` excludes."""
    seen = set() if seen is None else seen
    stack = [root]
    while stack:
        found = stack.pop()
        kind = type(found)
        if kind in _ATOMS or id(found) in seen or issubclass(kind, _OPAQUE) or skip(found):
            continue
        if type(found) is dict and "__builtins__" in found:
            continue
        seen.add(id(found))
        yield found
        if type(found) is types.FunctionType:
            stack += [found.__closure__, found.__defaults__, found.__kwdefaults__]
        else:
            stack += gc.get_referents(found)
