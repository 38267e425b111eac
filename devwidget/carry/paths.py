"""Paths such as `learner.logs['train']`: finding them, reading them, and cutting what is there."""

import collections
import contextlib
import functools
import gc
import itertools
import re
import types
from collections.abc import Callable, Collection, Iterator, Mapping, MutableMapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..core.errors import DeviceError, closest
from ..core.modules import is_users
from ..core.walk import ATOMS, attributes, is_globals, own_dict
from .modules import own_modules
from .pickling.placeholders import Placeholder

_SEQUENCES = (list, tuple, collections.deque)
_OF_FUNCTIONS = ("__closure__", "__defaults__", "__kwdefaults__")
_READ_ONLY = (types.MethodType, functools.partial, staticmethod, classmethod, property)
_STEP = re.compile(r"""\.(\w+)|\[\s*(?:(['"])(.*?)\2|([^\]]*?))\s*\]""")
THROUGH_CALLBACK = re.compile(r"\._trait_notifiers\[|\._\w+\.callbacks\[")
"""The pattern of a path that leads through a widget's callback."""


class Step(NamedTuple):
    """One step of a path: to an item or to an attribute."""

    key: Any
    """The name or key. A dict's key that is neither text nor a number is given as `(position,)`."""
    is_item: bool

    def __str__(self) -> str:
        if type(self.key) is tuple:
            return f"[#{self.key[0]}]"
        return f"[{self.key!r}]" if self.is_item else f".{self.key}"


@dataclass(frozen=True, slots=True)
class Place:
    """A value, and the way to it from a name. A step is None where Python has no way to write it."""

    value: Any
    step: Step | None
    holder: "Place | None" = None

    def outwards(self) -> Iterator["Place"]:
        place: Place | None = self
        while place:
            yield place
            place = place.holder

    def nameable(self) -> "Place":
        """Return this place, or else the nearest holder that has a path."""
        unnamed = [place.holder for place in self.outwards() if place.step is None and place.holder]
        return unnamed[-1] if unnamed else self

    def cuttable(self) -> "Place":
        """Return this place, or else the nearest holder that can be replaced."""
        nearest = self.nameable()
        for place in nearest.outwards():
            kind = type(place.holder.value) if place.holder else dict
            if issubclass(kind, _READ_ONLY) or place.step == Step("__closure__", False):
                nearest = place.holder or nearest
            elif not issubclass(kind, tuple):
                break
        return nearest

    def __str__(self) -> str:
        steps = [place.step for place in self.nameable().outwards()][::-1]
        text = str(steps[0] and steps[0].key) + "".join(map(str, steps[1:]))
        # As one writes a submodule or a trait.
        return re.sub(r"\._(?:modules|trait_values)\['([A-Za-z]\w*)'\]", r".\1", text)


def named(name: str, value: object) -> Place:
    return Place(value, Step(name, True))


def items(value: Any) -> Iterator[tuple[Step, object]]:
    """Yield what a dict or a sequence holds, each value after its step."""
    kind = type(value)
    if issubclass(kind, dict):
        for number, (key, part) in enumerate(dict.items(value)):
            yield Step(key if type(key) in (str, int) else (number,), True), part
    elif base := next((sequence for sequence in _SEQUENCES if issubclass(kind, sequence)), None):
        yield from ((Step(number, True), part) for number, part in enumerate(base.__iter__(value)))


def parts(value: Any) -> Iterator[tuple[Step | None, object]]:
    """Yield all that a value holds directly, without running any of its code."""
    kind = type(value)
    yield from items(value)
    if kind is types.FunctionType:
        yield from ((Step(name, False), getattr(value, name)) for name in _OF_FUNCTIONS)
    elif kind is types.CellType:
        yield from ((Step("cell_contents", False), part) for part in gc.get_referents(value))
    if kind not in (dict, list, tuple):
        for name, part in attributes(value).items():
            yield (Step(name, False) if type(name) is str and name.isidentifier() else None), part


def _all_parts(value: Any, limit: int | None) -> Iterator[tuple[Step | None, object]]:
    direct = list(itertools.islice(parts(value), limit))
    yield from direct
    is_whole = len(direct) != limit and type(value) not in (list, tuple, types.FunctionType)
    if is_whole and not issubclass(type(value), type):
        yielded = {id(part) for _, part in direct} | {id(own_dict(value))}
        yield from ((None, part) for part in gc.get_referents(value) if id(part) not in yielded)


def _is_border(value: Any) -> bool:
    """Whether a search stops at a value, which is pickled by name and leads to the whole process."""
    kind = type(value)
    if issubclass(kind, type):
        return not is_users(value.__module__)
    if kind is dict:
        return is_globals(value)
    is_kernels = str(kind.__module__).startswith(("IPython", "ipykernel")) or kind.__name__.endswith("Logger")
    return issubclass(kind, types.ModuleType | types.FrameType) or (
        is_kernels and not is_users(kind.__module__)
    )


def find(starts: Sequence[Place], wanted: Collection[int], limit: int | None = None) -> Iterator[Place]:
    """Yield each place that holds an object with a wanted id, nearest first, in up to `limit` objects."""
    # What is reached by a step without a name waits, in case it also has a path.
    queue, unnamed, seen = collections.deque(starts), collections.deque[Place](), set()
    for _ in itertools.islice(itertools.count(), limit):
        if not (queue or unnamed):
            return
        place = (queue or unnamed).popleft()
        if id(place.value) in wanted:
            yield from [place] if id(place.value) not in seen else ()
        elif id(place.value) not in seen and not _is_border(place.value):
            seen.add(id(place.value))
            for step, part in _all_parts(place.value, limit):
                if step and id(part) in wanted:
                    seen.add(id(part))
                    yield Place(part, step, place)
                elif type(part) not in ATOMS:
                    (queue if step else unnamed).append(Place(part, step, place))


def first_places(starts: Sequence[Place], wanted: Collection[int], limit: int | None) -> dict[int, Place]:
    places: dict[int, Place] = {}
    for place in find(starts, wanted, limit):
        places.setdefault(id(place.value), place)
        if len(places) == len(wanted):
            break
    return places


def common_holder(places: Sequence[Place]) -> Place:
    """Return the innermost holder of some places that one search has found."""
    ways = [[*place.outwards()][::-1] for place in places]
    shared: list[Place] = [level[0] for level in zip(*ways, strict=False) if len(set(map(id, level))) == 1]
    return shared[-1]


def root_of(path: str) -> str:
    return re.split(r"[.\[]", path, maxsplit=1)[0]


def resolve(path: str, variables: Mapping[str, object]) -> Place:
    """Return the place of a path, which starts at a variable or else at one of the user's modules."""
    name, failure = root_of(path), None
    if name in variables:
        try:
            return _follow(named(name, variables[name]), path)
        except DeviceError as error:  # as after `from config import config`, it may mean the module
            failure = error
    modules = own_modules.find(variables.values())
    for key in sorted((key for key in modules if path.startswith(f"{key}.")), key=len, reverse=True)[:1]:
        return _follow(named(key, modules[key]), path)
    guess = closest(name, variables)
    raise failure or DeviceError(
        f"there is no variable named {name}" + (f". Did you mean {guess}?" if guess else "")
    )


def _follow(place: Place, path: str) -> Place:
    rest = path.removeprefix(str(place))
    while rest and type(place.value) is not Placeholder:
        if not (match := _STEP.match(rest)):
            raise DeviceError(f"cannot read the path {path}. Write it as in Python: model.log, cfg['log']")
        attribute, _, quoted, bare = match.groups()
        keys = [attribute or quoted] if bare is None else _readings(bare, place.value)
        place, rest = _enter(place, [Step(key, not attribute) for key in keys]), rest[match.end() :]
    return place


def _readings(key: str, holder: Any) -> list[object]:
    """Return what a bare key may mean. Splitting a line into words takes the quotes out of cfg['log']."""
    if re.fullmatch(r"#\d+", key):
        return [(int(key[1:]),), key]
    if not re.fullmatch(r"-?\d+", key):
        return [key]
    is_from_end = int(key) < 0 and issubclass(type(holder), _SEQUENCES)
    return [int(key) + (len(holder) if is_from_end else 0), key]


def _enter(place: Place, steps: Sequence[Step]) -> Place:
    held = {step: part for step, part in parts(place.value) if step}
    for step in steps:
        if step in held:
            return Place(held[step], step, place)
        with contextlib.suppress(Exception):  # a submodule or a property, which is stored under another name
            part = place.value[step.key] if step.is_item else getattr(place.value, step.key)
            if type(part) not in ATOMS:
                return next(find([place], {id(part)}, 10_000))
    guess = closest(str(steps[0]), map(str, itertools.islice(held, 1000)))
    raise DeviceError(f"there is no {place}{steps[0]}" + (f". Did you mean {place}{guess}?" if guess else ""))


def cut(place: Place, why: str, variables: MutableMapping[str, Any]) -> Callable[[], object]:
    """Put a placeholder in a place. Return a function that puts the value back."""
    place = place.cuttable()
    try:
        return replace(place, Placeholder(why, ""), variables)
    except AttributeError:  # each version of Python has more classes with read-only attributes
        if place.holder is None:
            raise
        return cut(place.holder, why, variables)


def replace(place: Place, new: object, variables: MutableMapping[str, Any]) -> Callable[[], object]:
    """Put a value in a place, whatever its holder's class would say. Return a function that undoes it."""
    while place.holder and place.step and place.step.is_item and issubclass(type(place.holder.value), tuple):
        old, at = place.holder.value, place.step.key
        items = list(tuple.__iter__(old))
        place, new = place.holder, tuple.__new__(type(old), [*items[:at], new, *items[at + 1 :]])
    assert place.step
    write = functools.partial(_write, place.holder.value if place.holder else variables, place.step)
    write(new)
    return functools.partial(write, place.value)


def _write(holder: Any, step: Step, value: object) -> None:
    kind = type(holder)
    if step.is_item:
        base: Any = next(container for container in (dict, *_SEQUENCES) if issubclass(kind, container))
        key = list(dict.keys(holder))[step.key[0]] if type(step.key) is tuple else step.key
        base.__setitem__(holder, key, value)
    elif issubclass(kind, type):
        type.__setattr__(holder, step.key, value)
    elif step.key in (stored := own_dict(holder) or {}):
        stored[step.key] = value
    else:
        getattr(kind, step.key).__set__(holder, value)
