"""A short search for a tensor among the values that the user's code holds. It runs none of that code."""

import itertools
import sys
import types
from collections.abc import Callable, Iterable
from typing import Any

from ..core.modules import frames_outwards, is_users, module_of
from ..core.walk import is_plumbing, own_dict, walk

_OBJECTS, _PARTS_OF_EACH = 2000, 32  # so that a look is short, however large the notebook


def users_locals(innermost: types.FrameType) -> list[object]:
    users_frames = (frame for frame in frames_outwards(innermost) if is_users(module_of(frame)))
    return [value for frame in users_frames for value in list(frame.f_locals.values())]


def finds_tensor(values: Iterable[object], is_wanted: Callable[[Any], bool]) -> bool:
    """Whether a wanted tensor is among the values, or among the nearest objects that they hold."""
    torch, roots = sys.modules["torch"], list(values)
    nearest = walk(roots, lambda value: _parts(value, torch), nearest_first=True)
    with torch._C.DisableTorchFunction():
        searched = itertools.islice(nearest, len(roots) + _OBJECTS)
        return any(issubclass(type(value), torch.Tensor) and is_wanted(value) for value in searched)


def _parts(value: Any, torch: Any) -> list[object]:
    """Return the first few parts of a value."""
    kind = type(value)
    if issubclass(kind, torch.nn.Module):
        return [vars(value).get(name) for name in ("_parameters", "_buffers", "_modules")]
    if issubclass(kind, type | types.ModuleType | torch.Tensor) or is_plumbing(value):
        return []
    parts: Iterable[object]
    if issubclass(kind, list | tuple):
        parts = (list if issubclass(kind, list) else tuple).__iter__(value)
    else:
        parts = dict.values(value if issubclass(kind, dict) else own_dict(value) or {})
    return list(itertools.islice(parts, _PARTS_OF_EACH))
