"""Paths for the summary: where the placeholders are, and which sets have changed their order."""

import itertools
import sys
from collections.abc import Collection, Mapping

from ..core.modules import is_library
from . import paths
from .api import StandIn

CAN_GIVE_WAY = True  # see worker/giving_way.py

_MAX_WALKED = 100_000  # beyond that, naming the variable will do
_MAX_PER_VARIABLE = 20
_DATA = (dict, list, tuple, set, frozenset)


def placeholders(
    stand_ins: Mapping[str, Mapping[int, StandIn]], values: Mapping[str, object]
) -> dict[str, str]:
    """Return by path what each placeholder has replaced."""
    whats = {
        key: stand_in.what for of_variable in stand_ins.values() for key, stand_in in of_variable.items()
    }
    named = {name: whats[id(value)] for name, value in values.items() if id(value) in whats} if whats else {}
    for name, of_variable in stand_ins.items():
        first_ids = list(of_variable)[:_MAX_PER_VARIABLE]
        places = (
            paths.first_places([paths.named(name, values[name])], set(first_ids), _MAX_WALKED)
            if name in values
            else {}
        )
        for key in first_ids:
            place = places.get(key)
            is_exact = place is not None and place.nameable() is place
            named[str(place) if is_exact else f"a part of {place or name}"] = whats[key]
        if len(of_variable) > len(first_ids):
            named[f"{len(of_variable) - len(first_ids):,} more parts of {name}"] = of_variable[
                list(of_variable)[-1]
            ].what
    return named


def reordered(sets: Collection[object], values: Mapping[str, object]) -> list[str]:
    """Return the paths of sets among some values, but for the sets that a library keeps to itself."""
    starts = [paths.named(*entry) for entry in values.items()]
    wanted = set(map(id, itertools.islice(sets, _MAX_PER_VARIABLE)))
    places = paths.first_places(starts, wanted, _MAX_WALKED // 50).values()
    shown = [place for place in places if not any(map(_is_private, place.outwards()))]
    if len(shown) > 3 or (shown and len(sets) > len(wanted)):
        return list(dict.fromkeys(f"sets in {paths.root_of(str(place))}" for place in shown))
    if places:
        return list(map(str, shown))
    users_names = (
        name
        for name, value in values.items()
        if not is_library(type(value).__module__) or type(value) in _DATA
    )
    return [f"sets in {name}" for name in users_names]


def _is_private(place: paths.Place) -> bool:
    """Whether a place is inside a library's object, or is Python's own, as `__abstractmethods__` is."""
    if str(place.step).startswith(".__"):
        return True
    kind = type(place.holder and place.holder.value)
    packages = {str(cls.__module__).partition(".")[0] for cls in kind.__mro__} - sys.stdlib_module_names
    is_hidden = place.step is None or str(place.step).startswith("._")
    return any(map(is_library, packages)) and (is_hidden or is_library(str(kind.__module__)))
