"""Finding the places in which a notebook names a device."""

import functools
import re
import sys
import types
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from ..core.modules import is_users
from ..core.target import device_type
from ..core.walk import own_dict
from ..frameworks import EXPLICIT

_DEVICE_WORDS = {"device", "devices", "dev", "accelerator"}
_HOST_WORDS = {"cpu", "host", "offload"}
_SETTINGS_WORDS = {
    *("cfg", "conf", "config", "configuration", "settings", "options", "opt", "opts"),
    *("args", "arguments", "kwargs", "hparams", "hyperparameters", "hyperparams", "hp"),
}
_RECORD_WORDS = {"record", "records", "result", "results", "log", "logs", "history", "timing", "timings"}
_MAX_DEPTH, _MAX_ENTRIES = 4, 2000

Write = Callable[[Any], object]


@dataclass(frozen=True)
class Mention:
    """A place that holds a device or its name."""

    label: str
    value: Any
    write: Write

    @property
    def kind(self) -> str:
        return device_type(str(self.value))


@dataclass(frozen=True)
class _Entries:
    """The named parts of a value, how to write one, and whether strings among them count."""

    values: Mapping[Any, Any]
    write: Callable[[Any, Any], object]
    strings: bool = True


def mentions(
    namespace: dict[str, Any], names: Collection[str], modules: Iterable[str], skip: Iterable[object]
) -> list[Mention]:
    """In the named modules and variables, but not inside the objects in `skip`.

    A string counts only by its name, and inside an object only if that holds settings or a model.
    A record such as {"device": "cpu", "seconds": 1.2} is data, and must not change.
    """
    search, found = _Search(skip), list[Mention]()
    for name in modules:
        scope = vars(sys.modules[name])
        public = {key: value for key, value in scope.items() if not key.startswith("__")}
        found += search.among(f"{name}.", _Entries(public, scope.__setitem__))
    return [
        *found,
        *search.among("", _Entries({name: namespace[name] for name in names}, namespace.__setitem__)),
    ]


@functools.lru_cache(maxsize=4096)
def _words(name: str) -> frozenset[str]:
    return frozenset(word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name))


class _Search:
    def __init__(self, skip: Iterable[object]) -> None:
        self._device, self._module, self._dataset = EXPLICIT.classes()
        self._seen = set(map(id, skip))

    def among(
        self, prefix: str, entries: _Entries, depth: int = 0, in_settings: bool = False
    ) -> Iterator[Mention]:
        for key, value in list(entries.values.items()):
            kind = type(value)
            if kind in (int, float, types.ModuleType) or type(key) not in (str, int):
                continue
            name, write = str(key), functools.partial(entries.write, key)
            words = _words(name)
            if kind is str or kind is self._device:
                named = (
                    entries.strings and words & _DEVICE_WORDS and re.fullmatch(r"[a-z]+(:\d+)?", str(value))
                )
                if (named or kind is self._device) and not words & _HOST_WORDS:
                    yield Mention(prefix + name, value, write)
            elif depth < _MAX_DEPTH and id(value) not in self._seen:
                is_settings = (in_settings or bool(words & _SETTINGS_WORDS)) and not words & _RECORD_WORDS
                label = prefix if name == "_modules" else f"{prefix}{name}."
                # Submodules and settings count at any depth.
                deeper = depth + (name != "_modules" and not (in_settings and kind in (dict, list, tuple)))
                for inner in self._insides(value, words, is_settings, write):
                    self._seen.add(id(value))
                    if len(inner.values) <= _MAX_ENTRIES:
                        found = self.among(label, inner, deeper, is_settings and self._is_container(value))
                        yield from _but_cpu(found) if self._is_dataset(value) else found

    @staticmethod
    def _is_container(value: Any) -> bool:
        return issubclass(type(value), dict | list | tuple | types.SimpleNamespace)

    def _is_dataset(self, value: Any) -> bool:
        return issubclass(value if issubclass(type(value), type) else type(value), self._dataset)

    def _holds_model(self, values: Iterable[Any]) -> bool:
        return any(issubclass(kind, self._module) for kind in set(map(type, values)))

    def _insides(
        self, value: Any, words: frozenset[str], is_settings: bool, write: Write
    ) -> Iterator[_Entries]:
        kind = type(value)
        if issubclass(kind, dict):
            if len(value) <= _MAX_ENTRIES and not words & _HOST_WORDS:
                if is_settings or self._holds_model(dict.values(value)):
                    yield _Entries(value, value.__setitem__, is_settings)
                elif not words & _RECORD_WORDS:
                    nested = {key: one for key, one in dict.items(value) if type(one) in (self._device, dict)}
                    yield _Entries(nested, value.__setitem__, False)
        elif kind in (list, tuple):
            if is_settings or self._holds_model(value[:_MAX_ENTRIES]):
                yield self._sequence(value, is_settings and not words & _HOST_WORDS, write)
        elif kind in (types.FunctionType, staticmethod, classmethod):
            yield from _default_arguments(getattr(value, "__func__", value))
        elif kind is functools.partial:
            yield _Entries(value.keywords, value.keywords.__setitem__)
        elif issubclass(kind, type):
            for cls in value.__mro__:
                if is_users(cls.__module__) and (cls is value or id(cls) not in self._seen):
                    self._seen.add(id(cls))
                    yield _Entries(vars(cls), functools.partial(setattr, cls))
        elif attributes := own_dict(value):
            is_settings = is_settings or bool(_words(kind.__name__) & _SETTINGS_WORDS)
            has_model = self._holds_model((value, *attributes.values()))
            yield _Entries(attributes, attributes.__setitem__, is_settings or has_model)

    def _sequence(self, value: Any, is_settings: bool, write: Write) -> _Entries:
        """Outside settings, a list of devices is a list of choices, so only its models are searched."""
        parts = value if type(value) is list else list(value[: _MAX_ENTRIES + 1])

        def write_part(place: int, part: Any) -> None:
            parts[place] = part
            if parts is not value:
                write(tuple(parts))

        numbered = dict(enumerate(value[: _MAX_ENTRIES + 1 if is_settings else _MAX_ENTRIES]))
        wanted = {place: one for place, one in numbered.items() if is_settings or self._holds_model([one])}
        return _Entries(wanted, write_part, False)


def _but_cpu(found: Iterable[Mention]) -> Iterator[Mention]:
    """A dataset that is on the host stays there."""
    return (one for one in found if one.kind != "cpu")


def _default_arguments(function: Any) -> Iterator[_Entries]:
    if type(function) is not types.FunctionType or not is_users(function.__module__):
        return
    while type(vars(function).get("__wrapped__")) is types.FunctionType:
        function = vars(function)["__wrapped__"]
    code = function.__code__
    names, values = code.co_varnames[: code.co_argcount], function.__defaults__ or ()
    defaults = dict(zip(reversed(names), reversed(values), strict=False))

    def write_default(name: str, value: Any) -> None:
        defaults[name] = value
        function.__defaults__ = tuple(reversed(defaults.values()))

    yield _Entries(defaults, write_default)
    if function.__kwdefaults__:
        yield _Entries(function.__kwdefaults__, function.__kwdefaults__.__setitem__)
