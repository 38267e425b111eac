"""Paths for the summary: where the placeholders are, and which sets have changed their order."""

from collections.abc import Collection, Mapping

from ..core.modules import is_library
from ..frameworks.carrier import StandIn
from . import paths

_MAX_WALKED = 100_000  # beyond that, naming the variable will do
_MAX_PER_VARIABLE = 20


def placeholders(
    stand_ins: Mapping[str, Mapping[int, StandIn]], values: Mapping[str, object]
) -> dict[str, str]:
    """What was at each path."""
    whats = {key: one.what for found in stand_ins.values() for key, one in found.items()}
    named = {name: whats[id(value)] for name, value in values.items() if id(value) in whats} if whats else {}
    for name, found in stand_ins.items():
        some = list(found)[:_MAX_PER_VARIABLE]
        places = (
            paths.first_places(paths.named(name, values[name]), set(some), _MAX_WALKED)
            if name in values
            else {}
        )
        for key in some:
            place = places.get(key)
            is_exact = place is not None and place.nameable() is place
            named[str(place) if is_exact else f"a part of {place or name}"] = whats[key]
        if len(found) > len(some):
            named[f"{len(found) - len(some):,} more parts of {name}"] = found[list(found)[-1]].what
    return named


def reordered(sets: Mapping[str, Collection[object]], values: Mapping[str, object]) -> list[str]:
    """But for those that a library keeps to itself."""
    named: list[str] = []
    wanted = {id(one) for found in sets.values() for one in found}
    for name, value in values.items() if wanted else ():
        if id(value) in wanted:
            named.append(name)
        elif sets.get(name):
            places = paths.first_places(paths.named(name, value), set(map(id, sets[name])), _MAX_WALKED)
            shown = [str(place) for place in places.values() if not any(map(_is_private, place.outwards()))]
            is_elsewhere = len(places) < len(sets[name]) and not (
                places or is_library(type(value).__module__)
            )
            named += [f"sets in {name}"] if is_elsewhere or len(shown) > 3 else shown
    return named


def _is_private(place: paths.Place) -> bool:
    holder = place.holder and place.holder.value
    kind = holder if issubclass(type(holder), type) else type(holder)
    is_hidden = place.step is None or (not place.step.is_item and place.step.key.startswith("_"))
    owners = (one for one in kind.__mro__[:-1] if one.__module__ != "builtins")  # type: ignore[union-attr]
    return is_hidden and any(is_library(one.__module__) for one in owners)
