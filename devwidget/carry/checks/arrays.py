"""The check of every array that has arrived: its shape, dtype, `requires_grad` and gradient.

An array that is pickled is compared with its own copy. An object that pickles itself may hand over other
arrays than it holds, so each that it holds is also compared with what arrives in the same place.
"""

import functools
import types
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ... import carriers
from ...core.walk import ATOMS, is_globals, is_plumbing, own_dict, walk
from .. import paths
from ..api import LOADING, Describer, Packing, Traits, rebuilder
from ..paths import Place, Step
from ..pickling.placeholders import Placeholder
from ..pickling.self_pickling import is_like_cache, is_private, is_suspect

CAN_GIVE_WAY = True  # see worker/giving_way.py

Change = tuple[str, str, bool]
"""A path, how the value there differs, and whether the switch may go on."""
Part = tuple[int | None, Any, bool, Traits | None]
"""A part's holder by position, the step from there, and an array's traits. A root is its own step."""

_MAX_PATHS = 20
_CODE = (type, types.ModuleType, types.FunctionType, types.MethodType)
_MISSING = "it would be missing"


def note(
    variables: Mapping[str, object],
    packing: Packing,
    holders: Mapping[str, Sequence[object]],
    handled: Collection[type],
) -> None:
    """Have each variable's arrays checked once it is loaded.

    `holders` are its objects that pickle themselves. `handled` are the classes that a carrier has reduced.
    """
    describer = describers()
    search = _Search(describer, handled)
    distinct: dict[Traits, Traits] = {}  # pickle then writes each only once
    for name, value in variables.items():
        arrays = packing.arrays.pop(name, [])
        parts = [] if name not in holders else search.parts_in(holders[name])
        if arrays or parts:
            described = (_traits(array, describer) for array in arrays)
            traits = [
                array_traits and distinct.setdefault(array_traits, array_traits) for array_traits in described
            ]
            packing.variable, packing.subject = name, value
            packing.after_load(_expect, name, arrays, traits, parts)


def describers() -> Callable[[type], Describer | None]:
    """Return a cached function that finds a class's describer among the present carriers."""
    present = carriers.present().values()

    @functools.cache
    def describer(kind: type) -> Describer | None:
        return next(filter(None, (carrier.describer(kind) for carrier in present)), None)

    return describer


def _traits(value: object, describer: Callable[[type], Describer | None]) -> Traits | None:
    describe = describer(type(value))
    return describe(value) if describe else None


@dataclass(slots=True)
class _Visit:
    value: object
    holder: "_Visit | None" = None
    step: Step | None = None
    position: int | None = None
    """The visit's index among the parts, once it is known to lead to an array."""


class _Search:
    """The search for the arrays inside some objects. It enters no object twice."""

    def __init__(self, describer: Callable[[type], Describer | None], handled: Collection[type]) -> None:
        self._describer, self._handled = describer, handled
        self._seen: set[object] = set()

    def parts_in(self, roots: Sequence[object]) -> list[Part]:
        """Return the arrays inside some objects and the parts that lead to them, each after its holder."""
        parts: list[Part] = []
        self._seen.difference_update(map(id, roots))
        visits = walk(
            map(_Visit, roots),
            self._visits_inside,
            seen=self._seen,
            identity=self._identity,
            nearest_first=True,
        )
        for visit in visits:
            if traits := _traits(visit.value, self._describer):
                _add_with_holders(visit, traits, parts)
        return parts

    def _identity(self, visit: _Visit) -> object:
        """Return what tells visits apart. An array counts in each place that holds it."""
        return object() if self._describer(type(visit.value)) else id(visit.value)

    def _visits_inside(self, visit: _Visit) -> list[_Visit]:
        if visit.holder and self._describer(type(visit.value)):  # a root that pickles itself is entered
            return []
        return [
            _Visit(part, visit, step)
            for step, part in paths.parts(visit.value)
            if type(part) not in ATOMS and step and self._may_lead_to_array(part)
        ]

    def _may_lead_to_array(self, value: Any) -> bool:
        kind = type(value)
        if self._describer(kind):
            return True
        if id(value) in self._seen:
            return False
        if kind is dict:
            return not is_globals(value) and not ATOMS.issuperset(map(type, value.values()))
        if kind in (list, tuple):
            return not ATOMS.issuperset(map(type, value))
        return not (kind in self._handled or issubclass(kind, _CODE) or is_plumbing(value))


def _add_with_holders(array: _Visit, traits: Traits, parts: list[Part]) -> None:
    way = [array]
    while (holder := way[-1].holder) and holder.position is None:
        way.append(holder)
    for visit in reversed(way):
        visit.position = len(parts)
        own_traits = traits if visit is array else None
        if visit.holder and visit.step:
            parts.append((visit.holder.position, *visit.step, own_traits))
        else:
            parts.append((None, visit.value, False, own_traits))


@rebuilder("python.expect_arrays")
def _expect(name: str, arrays: list[object], traits: list[Traits | None], parts: list[Part]) -> None:
    LOADING.get().expectations.append(Expected(name, arrays, traits, parts))


class Expected(NamedTuple):
    """One variable's arrays as they have arrived, with the traits that they had."""

    name: str
    arrays: list[object]
    traits: list[Traits | None]
    parts: list[Part]

    def changes(self, variable: object) -> list[Change]:
        describer = describers()
        changed = {
            id(array): _difference(before, now)
            for array, before in zip(self.arrays, self.traits, strict=True)
            if before and (now := _traits(array, describer)) != before and type(array) is not Placeholder
        }
        inside = list(self._changes_inside(describer))
        if not (changed or inside):
            return []
        wanted = {*changed, *(id(root) for root, _ in inside)}
        places = paths.first_places([paths.named(self.name, variable)], wanted, None)
        changes = [
            (path_of(places.get(id(root)), way, self.name), what, is_tolerable)
            for root, (way, what, is_tolerable) in inside
        ]
        # An object that pickles itself may change what it has handed over, and is judged by the result.
        changes += [
            (path_of(place, "", self.name), changed[key], False)
            for key, place in places.items()
            if key in changed and not _is_in_suspect(place)
        ]
        unplaced = [what for key, what in changed.items() if key not in places]
        if unplaced and all(is_tolerable for *_, is_tolerable in changes):
            changes.append((self.name, f"as for an array in it, {unplaced[0]}", False))
        return _shortened(changes, self.name)

    def _changes_inside(
        self, describer: Callable[[type], Describer | None]
    ) -> Iterator[tuple[object, Change]]:
        """Yield the changes inside the objects that pickle themselves, each after its object."""
        values: dict[int, object] = {}
        parts_of = functools.lru_cache(64)(lambda position: dict(paths.parts(values[position])))
        for position, (holder, key, is_item, before) in enumerate(self.parts):
            if holder is None:
                value = key
            elif holder not in values:
                continue
            elif is_item or (value := (own_dict(values[holder]) or {}).get(key)) is None:
                value = parts_of(holder).get(Step(key, is_item))
            if type(value) is Placeholder:
                continue
            now = _traits(value, describer) if before else None
            if value is not None and now == before:
                values[position] = value
                continue
            place = self._place(position, value, values)
            what = _difference(before, now) if before and value is not None else _MISSING
            # No tensor that learns is a cache.
            learns = bool(before and now and (before[2] or now[2]))
            yield [*place.outwards()][-1].value, (str(place), what, is_hidden(place) and not learns)

    def _place(self, position: int, value: object, values: Mapping[int, object]) -> Place:
        """Return the place of a part, starting from the object that pickles itself."""
        way = []
        while (holder := self.parts[position][0]) is not None:
            way.append((value, Step(*self.parts[position][1:3])))
            position, value = holder, values[holder]
        place = paths.named("", value)
        for part, step in reversed(way):
            place = Place(part, step, place)
        return place


def path_of(place: Place | None, way: str, variable: str) -> str:
    """Return the path that `way` leads to from a place, or else that of the nearest holder with a path."""
    return f"{place}{way}" if place and place.nameable() is place else str(place or variable)


def _is_in_suspect(place: Place) -> bool:
    holders = place.holder.outwards() if place.holder else ()
    return any(is_suspect(type(holder.value)) for holder in holders)


def is_hidden(place: Place) -> bool:
    """Whether a part is one that its class may rightly leave out, or make anew."""
    return is_like_cache(str(place)) or any(
        is_private(type(part.holder.value), part.step.key)
        for part in place.outwards()
        if part.holder and part.step and not part.step.is_item
    )


def _difference(before: Traits, now: Traits | None) -> str:
    if now is None:
        return "it would no longer be an array"
    for trait, old, new in zip(("shape", "dtype", "requires_grad"), before, now, strict=False):
        if old != new:
            return f"its {trait} would be {new} instead of {old}"
    if now[3] is None:
        return "its gradient would be missing (set its .grad to None if that is not needed)"
    return f"its gradient would be {now[3]} instead of {before[3]}"


def _shortened(changes: list[Change], variable: str) -> list[Change]:
    """Return the changes, with the variable in the place of more paths than anyone would type."""
    stopping = [change for change in changes if not change[2]]
    if len(stopping) > _MAX_PATHS:
        path, what, _ = stopping[0]
        return [(variable, f"{len(stopping)} of its arrays differ. As for {path}, {what}", False)]
    return stopping + [change for change in changes if change[2]][:_MAX_PATHS]
