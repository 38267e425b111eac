"""The check of what has arrived: cheap facts of the objects, noted before a switch and compared after it.

Pickle itself copies built-in containers and plain instances exactly, so those get a glance. An object that
pickles itself in a way of its own is looked into. Arrays are all compared, in `arrays.py`.
"""

import collections
import contextlib
import functools
import gc
import itertools
import reprlib
import sys
import types
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import xxhash

from ... import carriers
from ...core.errors import DeviceError
from ...core.modules import is_users
from ...core.walk import ATOMS, attributes, with_pauses
from .. import drop_paths, paths
from ..api import LOADING, Carrier, Packing, rebuilder
from ..ownership import handles
from ..paths import Place, Step
from ..pickling import instances
from ..pickling.placeholders import Placeholder
from ..pickling.self_pickling import is_like_cache, is_private, is_suspect
from . import arrays

CAN_GIVE_WAY = True  # see worker/giving_way.py

_CONTAINERS = (dict, list, tuple, set, frozenset, collections.deque)
_MAX_PARTS, _MAX_NODES, _MAX_WALKED, _MAX_VARIABLES = 50, 200, 500, 1000
_MAX_SAMPLES, _MAX_COMPARED_BYTES = 50, 1 << 16
_RESET = "Not kept by its own class's pickling"

Facts = dict[str, str]
Outline = list[tuple[int, Any, bool, Facts]]
"""For each object, the position of its holder, the step from there, and its facts."""


def samples_wanted(kind: type) -> int:
    """Return how many of a class's instances to check, besides those that are variables."""
    if not _is_checked(kind):
        return 0
    return sys.maxsize if is_suspect(kind) else int(not instances.is_native(kind))


class Notes:
    """The saving side of the check. `handled` are the classes whose instances a carrier has reduced."""

    def __init__(self, variables: Mapping[str, object], packing: Packing, handled: set[type]) -> None:
        self._variables, self._packing, self._handled = variables, packing, handled
        self._carriers = list(carriers.present().values())
        self._pickled: Collection[int] = ()
        """The ids of the objects that have pickled themselves."""

    def note(self, samples: Sequence[tuple[str, object]], written: Iterable[list[Any]]) -> None:
        """Have the variables and the `samples` from inside them checked once they are loaded.

        Each sample comes with the name of its variable. `written` has the objects of each record, which is
        all but what only a trial has made.
        """
        suspects = set(filter(is_suspect, {type(value) for _, value in samples} - self._handled))
        names = {id(value): name for name, value in samples if type(value) in suspects}
        self._pickled = names.keys()
        holders: dict[str, list[object]] = {}
        unwritten = set(names)
        for objects in written if names else ():
            for value in itertools.compress(objects, map(names.__contains__, map(id, with_pauses(objects)))):
                unwritten.discard(id(value))
                if id(value) not in self._packing.placeholders.get(names[id(value)], ()):
                    holders.setdefault(names[id(value)], []).append(value)
        arrays.note(self._variables, self._packing, holders, self._handled)
        # To check a copy that only a trial has made would be to carry it.
        self._note_objects(
            _first_of_each_class(sample for sample in samples if id(sample[1]) not in unwritten)
        )

    def _note_objects(self, samples: Iterable[tuple[str, object]]) -> None:
        whole = (entry for entry in self._variables.items() if _is_checked(type(entry[1])))
        subjects = {
            id(subject): (name, subject)
            for name, subject in (*samples, *itertools.islice(whole, _MAX_VARIABLES))
        }
        for name, value in subjects.values():
            if name in self._variables and id(value) not in self._packing.placeholders.get(name, ()):
                is_thorough = is_suspect(type(value)) and type(value) not in self._handled
                shares = self._shares(name, value) if is_thorough else []
                self._packing.variable, self._packing.subject = name, value
                self._packing.after_load(_expect, name, value, self._outline(value, is_thorough), shares)

    def _outline(self, root: object, is_thorough: bool) -> Outline:
        # A library's helper objects have caches under any name, so inside those only arrays count.
        values, seen = [(root, False)], {id(root)}
        outline: Outline = [(0, None, False, self._facts(root))]
        for position, (value, in_helper) in enumerate(values) if is_thorough else ():
            in_helper |= (
                position > 0 and type(value) not in _CONTAINERS and not is_users(type(value).__module__)
            )
            for step, part in _public_parts(value).items() if self._is_open(type(value)) else ():
                if len(values) < _MAX_NODES and (type(part) in ATOMS or id(part) not in seen):
                    values.append((part, in_helper))
                    seen.add(id(part))
                    counts = not in_helper or _is_array(part, self._carriers)
                    facts = self._facts(part) if counts else {}
                    if counts and id(part) not in self._pickled:
                        facts |= _native_contents(part)
                    outline.append((position, *step, facts))
        for name, number in _private_numbers(root).items() if is_thorough else ():
            outline.append((0, name, False, self._facts(number)))
        return outline

    def _is_open(self, kind: type) -> bool:
        """Whether the check looks inside a class's instances."""
        package = str(kind.__module__).partition(".")[0]
        is_known = package in sys.stdlib_module_names or carriers.knows(package) or kind in self._handled
        return kind in _CONTAINERS or not (is_known or issubclass(kind, type | Placeholder))

    def _facts(self, value: object) -> Facts:
        # What a carrier hands over may rightly differ, as a mesh does on fewer devices.
        return (
            {}
            if type(value) in self._handled and not _is_array(value, self._carriers)
            else _facts(value, self._carriers)
        )

    @functools.cached_property
    def _shareable(self) -> dict[int, Place]:
        """The places of the variables and their direct parts that can change, by their values' ids."""
        places = [paths.named(*entry) for entry in itertools.islice(self._variables.items(), _MAX_VARIABLES)]
        inner = [
            Place(part, step, place)
            for place in places
            if self._is_open(type(place.value))
            for step, part in _public_parts(place.value).items()
        ]
        return {id(place.value): place for place in (*inner, *places) if self._can_change(place.value)}

    def _can_change(self, value: object) -> bool:
        kind = type(value)
        is_mutable = kind.__hash__ in (None, object.__hash__) and self._is_open(kind)
        return is_mutable or _is_array(value, self._carriers)

    def _shares(self, name: str, value: object) -> list[tuple[str, str]]:
        """Return the way to each part that another variable holds too, and its path from that variable."""
        others_paths = {
            key: path for key, path in self._paths.items() if key != id(value) and paths.root_of(path) != name
        }
        shared = (
            paths.first_places([paths.named("", value)], others_paths, _MAX_WALKED) if others_paths else {}
        )
        return [(str(place), others_paths[key]) for key, place in shared.items()]

    @functools.cached_property
    def _paths(self) -> dict[int, str]:
        return {key: str(place) for key, place in self._shareable.items()}


def _first_of_each_class(samples: Iterable[tuple[str, object]]) -> Iterator[tuple[str, object]]:
    counts = collections.Counter[type]()
    for name, value in samples:
        counts[type(value)] += 1
        if counts[type(value)] <= _MAX_SAMPLES:
            yield name, value


def _is_checked(kind: type) -> bool:
    is_ours = str(kind.__module__).partition(".")[0] in ("builtins", "devwidget")
    return not (is_ours or issubclass(kind, type))


def _is_array(value: object, present: Sequence[Carrier]) -> bool:
    return any(carrier.facts(value) for carrier in present)


def _public_parts(value: object) -> dict[Step, object]:
    """Return what a value holds, but for the attributes that are its class's own business."""
    parts = dict(itertools.islice(paths.items(value), _MAX_PARTS))
    for name, part in attributes(value).items():
        if not is_private(type(value), str(name)):
            parts[Step(name, False)] = part
    return parts


def _private_numbers(value: object) -> dict[str, object]:
    """Return the private numbers that may be a count or a rate. A larger one is likely an address or hash."""
    return {
        name: part
        for name, part in attributes(value).items()
        if type(part) in (int, float) and 0 < abs(part) < 1 << 30
        if is_private(type(value), str(name)) and not is_like_cache(f".{name}")
    }


def _native_contents(value: Any) -> Facts:
    """Return a checksum of the bytes that a native object pickles to, in case its holder makes it anew."""
    if is_suspect(type(value)) and not instances.can_copy(type(value)):
        with contextlib.suppress(Exception):
            reduced = value.__reduce_ex__(5)[1:3]
            if contents := [part for part in (*reduced, *gc.get_referents(*reduced)) if type(part) is bytes]:
                return {"checksum": " ".join(map(xxhash.xxh32_hexdigest, contents))}
    return {}


def _facts(value: Any, present: Sequence[Carrier]) -> Facts:
    kind = type(value)
    # Whether a helper such as a lock or a callback is made anew, or only when needed, is no loss.
    if kind is Placeholder or handles.kind_of(value) or kind in (types.MethodType, type(None)):
        return {}
    if kind is types.FunctionType:
        return {"type": "function"} if is_users(getattr(value, "__module__", None)) else {}
    if kind in ATOMS:
        return {"value": reprlib.repr(value) if kind is not int or value.bit_length() < 99 else "a large int"}
    facts = {"type": kind.__name__} if kind in _CONTAINERS or kind.__module__ != "builtins" else {}
    # The length of a lazy collection would be computed.
    if kind in _CONTAINERS or (is_suspect(kind) and not hasattr(kind, "__dask_graph__")):
        with contextlib.suppress(Exception):
            facts["length"] = str(len(value))
    for name in ("shape", "dtype") if _is_array(value, present) or is_suspect(kind) else ():
        with contextlib.suppress(Exception):
            if hasattr(kind, name) and (name == "dtype" or all(type(size) is int for size in value.shape)):
                facts[name] = str(getattr(value, name))
    if kind.__name__ == "ndarray" and value.nbytes <= _MAX_COMPARED_BYTES and value.dtype.kind in "biufc":
        facts["checksum"] = xxhash.xxh32_hexdigest(value.tobytes())
    for carrier in present if kind not in _CONTAINERS else ():
        facts |= carrier.outline(value)
    return facts


@rebuilder("python.expect")
def _expect(name: str, value: object, *expected: Any) -> None:
    loading = LOADING.get()
    is_standard = str(type(value).__module__).partition(".")[0] in sys.stdlib_module_names
    if not (is_standard and loading.is_other_python):  # which has renamed some of its own classes
        loading.expectations.append((name, value, *expected))


def differences(
    expectations: Iterable[Any], variables: Mapping[str, object], remarks: dict[str, list[str]]
) -> dict[str, str]:
    """Return by path why a value is not as it was.

    A cache that its class has reset only goes in `remarks`.
    """
    reasons: dict[str, str] = {}
    present = list(carriers.present().values())
    for expected in expectations:
        if expected[0] not in variables:
            continue
        if isinstance(expected, arrays.Expected):
            changes = expected.changes(variables[expected.name])
        else:
            changes = _object_changes(expected, variables, present)
        for path, what, is_tolerable in changes:
            if not is_tolerable:
                reasons.setdefault(path, f"it would not arrive as it is: {what}")
            elif path not in remarks.setdefault(_RESET, []):
                remarks[_RESET].append(path)
    return drop_paths.widened(reasons, variables)


def _object_changes(
    expected: tuple[Any, ...], variables: Mapping[str, object], present: Sequence[Carrier]
) -> list[arrays.Change]:
    name, value, outline, shares = expected
    changes = [*_changes(value, outline, present), *_lost_shares(value, shares, variables)]
    start = paths.named(name, variables[name])
    place = paths.first_places([start], {id(value)}, None).get(id(value)) if changes else None
    return [(arrays.path_of(place, way, name), what, is_tolerable) for way, what, is_tolerable in changes]


def _changes(root: object, outline: Outline, present: Sequence[Carrier]) -> Iterator[arrays.Change]:
    places: dict[int, Place] = {}

    @functools.cache
    def parts_of(position: int) -> dict[Step, object]:
        value = places[position].value
        return _public_parts(value) | {Step(name, False): part for name, part in attributes(value).items()}

    for position, (holder, key, is_item, before) in enumerate(outline):
        step = Step(key, is_item)
        if not position:
            place = paths.named("", root)
        elif holder in places:
            place = Place(parts_of(holder).get(step), step, places[holder])
        else:
            continue
        if position and step not in parts_of(holder):
            yield from [_change(place, "it would be missing")] if _has_content(before) else []
        elif type(place.value) is not Placeholder:
            now = _facts(place.value, present) | (
                _native_contents(place.value) if "checksum" in before else {}
            )
            if fact := next((name for name in before if now.get(name) != before[name]), None):
                instead = now.get(fact) or now.get("value") or now.get("type", "lost")
                yield _change(place, f"its {fact} would be {instead} instead of {before[fact]}")
            else:
                places[position] = place


def _change(place: Place, what: str) -> arrays.Change:
    return str(place), what, arrays.is_hidden(place)


def _has_content(facts: Facts) -> bool:
    """Whether facts describe more than None or an empty container, which libraries rightly leave out."""
    return bool(facts) and facts.get("length") != "0"


def _lost_shares(
    root: object, shares: Sequence[tuple[str, str]], variables: Mapping[str, object]
) -> Iterator[arrays.Change]:
    for way, path in shares:
        with contextlib.suppress(DeviceError):  # the other variable has not come along
            shared = paths.resolve(path, variables).value
            if not any(paths.find([paths.named("", root)], {id(shared)}, 10 * _MAX_WALKED)):
                yield way, f"it would be a copy of {path}, and no longer the same object", is_like_cache(way)
