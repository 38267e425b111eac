"""Variables that name the old device."""

import functools
import re
import sys
import types
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from ..frameworks.cargo import device_type
from .placement import Site

_DEVICE_WORDS = {"device", "dev", "accelerator"}
_HOST_WORDS = {"cpu", "host", "offload"}
_SETTINGS_WORDS = {
    "cfg",
    "conf",
    "config",
    "args",
    "opt",
    "opts",
    "options",
    "hparams",
    "settings",
    "kwargs",
}
_ACCELERATORS = ("cuda", "xla", "mps", "xpu")
_MAX_DEPTH, _MAX_ENTRIES = 4, 2000


@dataclass(frozen=True)
class Mention:
    """A place that holds a device or its name."""

    label: str
    value: Any
    write: Callable[[Any], object]

    @property
    def kind(self) -> str:
        return device_type(str(self.value))


@functools.lru_cache(maxsize=4096)
def _words(name: str) -> frozenset[str]:
    return frozenset(word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name))


def mentions(namespace: dict[str, Any], names: Collection[str]) -> list[Mention]:
    """A string counts only by its name, and inside an object only if that holds settings or a model.

    A record such as {"device": "cpu", "seconds": 1.2} is data, and must not change.
    """
    torch: Any = sys.modules.get("torch")
    device_class, module_class = (torch.device, torch.nn.Module) if hasattr(torch, "nn") else ((), ())
    seen: set[int] = set()

    def search(
        prefix: str,
        entries: Mapping[Any, Any],
        write: Callable[[str, Any], object],
        strings: bool,
        depth: int,
    ) -> Iterator[Mention]:
        for name, value in list(entries.items()):
            kind = type(value)
            if not isinstance(name, str) or kind in (int, float, types.ModuleType):
                continue
            if kind is str or kind is device_class:
                words = _words(name)
                named = strings and words & _DEVICE_WORDS and re.fullmatch(r"[a-z]+(:\d+)?", str(value))
                if (named or kind is device_class) and not words & _HOST_WORDS:
                    yield Mention(prefix + name, value, functools.partial(write, name))
            elif depth < _MAX_DEPTH and id(value) not in seen:
                seen.add(id(value))
                is_settings = bool(_words(name) & _SETTINGS_WORDS)
                for inner, inner_write, own_strings in _insides(value, is_settings, module_class):
                    if len(inner) <= _MAX_ENTRIES:
                        label = prefix if name == "_modules" else f"{prefix}{name}."
                        yield from search(
                            label, inner, inner_write, own_strings, depth + (name != "_modules")
                        )

    return list(search("", {name: namespace[name] for name in names}, namespace.__setitem__, True, 0))


def _insides(
    value: Any, is_settings: bool, module_class: Any
) -> Iterator[tuple[Mapping[Any, Any], Callable[[str, Any], object], bool]]:
    """The named entries of a value, how to write one, and whether strings among them count."""
    kind = type(value)
    if issubclass(kind, dict):
        if is_settings or (
            len(value) <= _MAX_ENTRIES and any(issubclass(type(one), module_class) for one in value.values())
        ):
            yield value, value.__setitem__, is_settings
    elif kind in (list, tuple):
        models = {
            str(place): one
            for place, one in enumerate(value[:_MAX_ENTRIES])
            if issubclass(type(one), module_class)
        }
        if models:
            yield models, models.__setitem__, False
    elif kind is types.FunctionType:
        while value.__module__ == "__main__" and type(vars(value).get("__wrapped__")) is types.FunctionType:
            value = value.__wrapped__
        if value.__module__ == "__main__":
            yield from _function_insides(value)
    elif kind is functools.partial:
        yield value.keywords, value.keywords.__setitem__, True
    elif issubclass(kind, type):
        if value.__module__ == "__main__":
            yield vars(value), functools.partial(setattr, value), is_settings
    elif kind.__dictoffset__ and type(attributes := object.__getattribute__(value, "__dict__")) is dict:
        has_model = any(issubclass(type(one), module_class) for one in (value, *attributes.values()))
        yield attributes, attributes.__setitem__, is_settings or has_model


def _function_insides(
    function: Any,
) -> Iterator[tuple[Mapping[Any, Any], Callable[[str, Any], object], bool]]:
    code = function.__code__
    defaults = dict(
        zip(
            reversed(code.co_varnames[: code.co_argcount]),
            reversed(function.__defaults__ or ()),
            strict=False,
        )
    )

    def write_default(name: str, value: Any) -> None:
        defaults[name] = value
        function.__defaults__ = tuple(reversed(defaults.values()))

    yield defaults, write_default, True
    if function.__kwdefaults__:
        yield function.__kwdefaults__, function.__kwdefaults__.__setitem__, True


def to_change(
    found: list[Mention], source: Site, destination: Site, deliberate: Collection[str]
) -> list[Mention]:
    old = {device_type(source.torch)}
    variables = {one.kind for one in found if "." not in one.label}
    if source.name is None and old == {"cpu"} and variables and "cpu" not in variables:
        old = set(_ACCELERATORS)  # the user had picked one by hand, and had no tensor on it yet
    new = device_type(destination.torch)
    return [one for one in found if one.kind in old and one.kind != new and one.label not in deliberate]


def deliberately_on_cpu(found: list[Mention], source: Site, earlier: Collection[str]) -> list[str]:
    """What names the CPU beside an accelerator is meant to, also after a visit to the CPU."""
    return [
        one.label for one in found if one.kind == "cpu" and (source.torch != "cpu" or one.label in earlier)
    ]


def change(mention: Mention, destination: Site) -> None:
    name = destination.torch
    if name.startswith("xla"):
        __import__("torch_xla")  # without it, torch cannot use the name
    # Code compares such a string with "cuda", so it gets no index that it does not need.
    mention.write(name.removesuffix(":0") if isinstance(mention.value, str) else type(mention.value)(name))
