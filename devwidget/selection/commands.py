"""The commands that the host carries out. Each is parsed once, where it is typed or chosen."""

import shlex
from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar

from msgspec import Struct

from ..core.errors import DeviceError
from .preferences import COMMANDS, Preferences
from .request import Request, parse_request
from .settings import SETTINGS

SAME_AS_BEFORE = "@same"
"""In a suggested line, it stands for a value of --env that may be secret."""


class _Switch(Struct, frozen=True, tag=True):
    request: Request
    word: ClassVar[str] = ""

    def line(self) -> str:
        """What follows `%device` to give this command again."""
        request = self.request
        words = [self.word or request.spec]
        for name in ("count", "default_device", "strict", "kernel", "fresh", "dry_run"):
            if value := getattr(request, name):
                option = "--" + name.replace("_", "-")
                words += [option] if value is True else [option, str(value)]
        for name, value in request.env.items():
            shown = "" if value is None else value if name in SETTINGS else SAME_AS_BEFORE
            words += ["--env", f"{name}={shown}"]
        for option, names in (("--keep", request.keep), ("--drop", request.drop)):
            words += [option, ",".join(names)] if names else []
        return " ".join(map(_quoted, words))


def _quoted(word: str) -> str:
    """shlex would make cfg['log'] hard to read."""
    return f'"{word}"' if "'" in word and not set(word) & set('"\\') else shlex.quote(word)


class Select(_Switch, frozen=True):
    """Go to the device that the request names."""


class Restart(_Switch, frozen=True):
    word = "restart"


class Apply(_Switch, frozen=True):
    word = "apply"


class Off(_Switch, frozen=True):
    word = "off"


Switch = Select | Restart | Apply | Off


class NameGroups(Struct, frozen=True, tag=True):
    """The names count only if the notebook reaches their default."""

    groups: dict[str, str]
    default: str
    switch: Switch


class ShowDevices(Struct, frozen=True, tag=True):
    """For a worker in another kernel: only the host knows the notebook's kernelspecs."""

    kernel: str
    as_json: bool


Command = Switch | NameGroups | ShowDevices


def switch_for(request: Request, preferences: Preferences) -> Switch:
    request = preferences.expand(request)
    for kind in (Restart, Apply, Off):
        if request.spec == kind.word:
            return kind(replace(request, spec=""))
    if not request.spec or request.spec in COMMANDS:
        raise DeviceError("No device was named. Try: %device cpu. To keep the device, use: %device restart")
    return Select(request)


def parse_switch(words: Sequence[str], preferences: Preferences) -> Switch:
    return switch_for(parse_request(words), preferences)
