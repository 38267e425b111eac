"""Finding the places in which a notebook names a device. `steering.py` says which of them may change."""

import collections
import contextlib
import enum
import functools
import itertools
import operator
import re
import sys
import types
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from ... import hardware
from ...core.errors import DeviceError
from ...core.modules import is_library, is_users
from ...core.target import device_type
from ...core.walk import ATOMS, attributes, is_plumbing, own_dict, walk
from ...frameworks import TORCH
from .. import paths
from ..paths import Place, Step

CAN_GIVE_WAY = True  # see worker/giving_way.py

ACCELERATORS = frozenset({"xla", *map(TORCH.device_type_for, hardware.VENDORS)})
_DEVICE_NAME = re.compile(rf"({'|'.join(('cpu', *ACCELERATORS))})(:\d+)?")
_DECLARED_NAMES = ("device", "dev")
_SETTINGS_NAMES = ("cfg", "conf", "config", "args", "opt", "opts", "options", "hparams", "settings")
_FUNCTIONS = (types.FunctionType, staticmethod, classmethod)
_CONTAINERS = (dict, list, tuple, collections.deque)
# What lies beyond these limits is left alone like any other data, but is not listed.
_MAX_DEPTH, _MAX_ENTRIES, _MAX_ENTRIES_IN_ALL = 6, 500, 20_000


class Role(enum.Enum):
    DECLARED = enum.auto()
    """A variable, a global, a class attribute or a default argument that is called `device` or `dev`."""
    OF_SETTINGS = enum.auto()
    """The `device` of a variable that is called like settings."""
    OF_OBJECT = enum.auto()
    """The `device` of any other object that can change."""
    OTHER = enum.auto()


@dataclass(frozen=True)
class Mention:
    """A place that holds a device or its name."""

    label: str
    value: Any
    write: Callable[[Any], object]
    """A function that stores a new value. It raises if the place's owner forbids that."""
    role: Role = Role.DECLARED
    owner: Any = None
    overwrite: Callable[[Any], object] | None = None
    """A function that stores a new value despite the owner's refusal, as of a frozen dataclass."""

    @property
    def kind(self) -> str:
        return device_type(str(self.value))

    @property
    def key(self) -> str:
        """The label in the form that a snapshot's notes store."""
        return dotted(self.label)

    def is_within(self, path: str) -> bool:
        return re.match(rf"{re.escape(dotted(path))}($|[. ])", self.key) is not None


def dotted(path: str) -> str:
    return re.sub(r"""\[['"]?(.*?)['"]?\]""", r".\1", path)


def find(
    namespace: dict[str, Any],
    names: Collection[str],
    modules: Iterable[str],
    skip: Iterable[object] = (),
    first: Iterable[str] = (),
) -> list[Mention]:
    """Search the named variables and modules, but not the objects in `skip`.

    The paths in `first` go before the rest, so that what they hold is labelled as the user wrote it.
    """
    variables = {name: namespace[name] for name in names}
    settings = {name: value for name, value in variables.items() if name.lower() in _SETTINGS_NAMES}
    search = _Search(namespace, skip, settings.values())
    for path in first:
        with contextlib.suppress(DeviceError):  # it is gone, or is a default argument
            search.run(search.start_at(paths.resolve(path, variables)))
    starts = [
        holder
        for name, value in (settings | variables).items()
        for holder in search.look_at(paths.named(name, value), is_declared=True)
    ]
    search.run([*starts, *(_Holder(paths.named(name, sys.modules[name])) for name in modules)])
    return list(search.mentions.values())


class _Holder(NamedTuple):
    """An object whose parts are to be searched, and its distance from a variable."""

    place: Place
    depth: int = 0


class _Search:
    """The search for mentions. Its methods note those that they see, and yield the holders to go on with."""

    def __init__(self, namespace: dict[str, Any], skip: Iterable[object], settings: Iterable[object]) -> None:
        self._device, self._model = TORCH.classes()
        self._namespace, self._settings = namespace, set(map(id, settings))
        self._seen = set(map(id, skip))
        self._entries_left = _MAX_ENTRIES_IN_ALL
        self.mentions: dict[tuple[int, object], Mention] = {}

    def start_at(self, place: Place) -> list[_Holder]:
        if issubclass(type(place.value), types.ModuleType):
            return [_Holder(place)]
        owner = type(place.holder.value) if place.holder else type
        return self.look_at(place, is_declared=issubclass(owner, type | types.ModuleType))

    def look_at(self, place: Place, depth: int = 0, *, is_declared: bool = False) -> list[_Holder]:
        kind = type(place.value)
        if self._names_device(place.value):
            self._note(place, is_declared)
        elif kind not in ATOMS and depth <= _MAX_DEPTH and not issubclass(kind, types.ModuleType):
            return [_Holder(place, depth)]
        return []

    def run(self, starts: Iterable[_Holder]) -> None:
        for holder in walk(
            starts,
            self._search,
            seen=self._seen,
            identity=lambda holder: id(holder.place.value),
            nearest_first=True,
        ):
            if type(holder.place.value) in _FUNCTIONS:
                self._search_defaults(holder.place)

    def _search(self, holder: _Holder) -> Iterable[_Holder]:
        kind = type(holder.place.value)
        if issubclass(kind, type | types.ModuleType):
            return self._search_scope(*holder)
        if kind in _CONTAINERS:
            return self._search_entries(*holder)
        return () if kind in _FUNCTIONS or is_plumbing(holder.place.value) else self._search_object(*holder)

    def _names_device(self, value: Any) -> bool:
        kind = type(value)
        return kind is self._device or (kind is str and _DEVICE_NAME.fullmatch(value) is not None)

    def _search_scope(self, place: Place, depth: int) -> Iterator[_Holder]:
        scope = place.value
        if issubclass(type(scope), type):
            if not is_users(scope.__module__):
                return
            for base in scope.__bases__:
                yield _Holder(paths.named(base.__name__, base), depth)
        for name, value in list(vars(scope).items()):
            if type(name) is str and (not name.startswith("__") or type(value) is types.FunctionType):
                yield from self.look_at(Place(value, Step(name, False), place), depth + 1, is_declared=True)

    def _search_entries(self, place: Place, depth: int) -> Iterator[_Holder]:
        is_settings = id(place.value) in self._settings
        if self._entries_left > 0 or is_settings:
            for step, value in itertools.islice(
                paths.items(place.value), None if is_settings else _MAX_ENTRIES
            ):
                self._entries_left -= 1
                if type(value) not in ATOMS or self._names_device(value):
                    yield from self.look_at(Place(value, step, place), depth + 1)

    def _search_object(self, place: Place, depth: int) -> Iterator[_Holder]:
        value, kind = place.value, type(place.value)
        if is_users(kind.__module__):
            yield _Holder(paths.named(kind.__name__, kind), depth)
        if issubclass(kind, _CONTAINERS):
            yield from self._search_entries(place, depth)
        elif id(value) in self._settings:
            yield from self._search_wrapped_settings(place)
        is_model = issubclass(kind, self._model)
        is_private = is_model or is_library(str(kind.__module__))
        for name, part in attributes(value).items():
            step = Step(name, False)
            if is_model and name == "_modules":  # these count at any depth, and in any number
                for inner, module in paths.items(part):
                    yield from self.look_at(Place(module, inner, Place(part, step, place)), depth)
            elif type(name) is str and (_is_its_device(kind, name) or not (is_private and name[:1] == "_")):
                yield from self.look_at(Place(part, step, place), depth + 1)

    def _search_wrapped_settings(self, place: Place) -> Iterator[_Holder]:
        """Search settings that keep their entries in an inner dict, as OmegaConf and ml_collections do."""
        tables = [part for part in attributes(place.value).values() if type(part) is dict]
        keys = [key for table in tables for key in table if type(key) is str and key.lower() == "device"]
        for key in keys if hasattr(type(place.value), "__getitem__") else ():
            with contextlib.suppress(Exception):
                yield from self.look_at(Place(place.value[key], Step(key, True), place), _MAX_DEPTH)
                self._seen.update(id(table) for table in tables if key in table)

    def _search_defaults(self, place: Place) -> None:
        function = getattr(place.value, "__func__", place.value)
        if type(function) is not types.FunctionType or not is_users(function.__module__):
            return
        while type(vars(function).get("__wrapped__")) is types.FunctionType:
            function = vars(function)["__wrapped__"]
        for name, value in _defaults(function).items():
            if self._names_device(value):
                role = Role.DECLARED if name.lower() in _DECLARED_NAMES else Role.OTHER
                write = functools.partial(_set_default, function, name)
                self.mentions.setdefault((id(function), name), Mention(f"{place}.{name}", value, write, role))

    def _note(self, place: Place, is_declared: bool) -> None:
        assert place.step
        owner, key = place.holder.value if place.holder else self._namespace, place.step.key
        overwrite = functools.partial(paths.replace, place, variables=self._namespace)
        set_part: Any = operator.setitem if place.step.is_item else setattr
        # A key that is neither text nor a number is known only by its position.
        write = overwrite if type(key) is tuple else functools.partial(set_part, owner, key)
        role = self._role(owner, place.step, is_declared)
        mention = Mention(str(place), place.value, write, role, owner, overwrite)
        table = owner if place.step.is_item else own_dict(owner) or owner  # `vars(args)` has the same places
        self.mentions.setdefault((id(table), key), mention)

    def _role(self, owner: object, step: Step, is_declared: bool) -> Role:
        name = str(step.key).lower()
        if is_declared:
            return Role.DECLARED if name in _DECLARED_NAMES else Role.OTHER
        if not _is_its_device(type(owner), name) or _is_frozen(owner):
            return Role.OTHER
        if id(owner) in self._settings:
            return Role.OF_SETTINGS
        return Role.OTHER if issubclass(type(owner), dict) or step.is_item else Role.OF_OBJECT


def _is_its_device(kind: type, name: str) -> bool:
    """Whether an attribute is an object's `device`, also behind a property, as in Lightning's modules."""
    return name == "device" or (name == "_device" and isinstance(getattr(kind, "device", None), property))


def _is_frozen(owner: object) -> bool:
    of_dataclass = getattr(type(owner), "__dataclass_params__", None)
    return issubclass(type(owner), tuple) or bool(of_dataclass and of_dataclass.frozen)


def _positional_defaults(function: Any) -> Iterator[tuple[str, object]]:
    code, values = function.__code__, function.__defaults__ or ()
    return zip(code.co_varnames[code.co_argcount - len(values) : code.co_argcount], values, strict=False)


def _defaults(function: Any) -> dict[str, object]:
    return dict(_positional_defaults(function)) | (function.__kwdefaults__ or {})


def _set_default(function: Any, name: str, new: object) -> None:
    if name in (function.__kwdefaults__ or {}):
        function.__kwdefaults__[name] = new
    else:
        function.__defaults__ = tuple(
            new if key == name else old for key, old in _positional_defaults(function)
        )
