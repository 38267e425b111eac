"""A short search for a tensor among the values that the user's code holds. It runs none of that code."""

import collections
import itertools
import sys
import types
from collections.abc import Callable, Iterable
from typing import Any

from ..core.modules import frames_outwards, is_users, module_of
from ..core.walk import is_plumbing, own_dict

_OBJECTS, _PARTS_OF_EACH = 2000, 32  # so that a look is short, however large the notebook


def users_locals(innermost: types.FrameType) -> list[object]:
    users = (frame for frame in frames_outwards(innermost) if is_users(module_of(frame)))
    return [value for frame in users for value in list(frame.f_locals.values())]


def finds_tensor(values: Iterable[object], is_wanted: Callable[[Any], bool]) -> bool:
    torch, waiting, seen = sys.modules["torch"], collections.deque(values), set[int]()
    with torch._C.DisableTorchFunction():
        for _ in range(len(waiting) + _OBJECTS):
            if not waiting:
                break
            value: Any = waiting.popleft()
            if issubclass(type(value), torch.Tensor):
                if is_wanted(value):
                    return True
            elif id(value) not in seen and len(waiting) < 10 * _OBJECTS:
                seen.add(id(value))
                waiting += _parts(value, torch)
    return False


def _parts(value: Any, torch: Any) -> list[object]:
    kind = type(value)
    if issubclass(kind, torch.nn.Module):
        return [vars(value).get(name) for name in ("_parameters", "_buffers", "_modules")]
    if issubclass(kind, type | types.ModuleType) or is_plumbing(value):
        return []
    parts: Iterable[object]
    if issubclass(kind, list | tuple):
        parts = (list if issubclass(kind, list) else tuple).__iter__(value)
    else:
        parts = dict.values(value if issubclass(kind, dict) else own_dict(value) or {})
    return list(itertools.islice(parts, _PARTS_OF_EACH))
