"""The commands that the host carries out. Each is parsed once, where it is typed or chosen."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar

from msgspec import Struct

from ..core.errors import DeviceError, closest
from .preferences import RESERVED_COMMANDS, UNRESERVED_COMMANDS, Preferences
from .request import Request, parse_request, request_with, take_options
from .settings import SETTINGS
from .syntax import options_of

SAME_AS_BEFORE = "@same"
"""What stands in a suggested line for a value of --env that may be secret."""
_ON, _OFF = ("on", "true", "yes", "1"), ("off", "false", "no", "never", "0")
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_AMOUNT = r"(\d{1,9}(?:[.,]\d{1,9})?|\.\d{1,9}) ?((?:second|sec|minute|min|hour|hr|day)s?|[smhd]) ?"


class _Switch(Struct, frozen=True, tag=True):
    request: Request
    word: ClassVar[str] = ""

    def line(self) -> str:
        """What follows `%device` to give this command again."""
        request = self.request
        words = [self.word or request.spec, *filter(None, [getattr(self, "path", "")])]
        for name in ("count", "default_device", "strict", "kernel", "fresh", "no_setup", "dry_run"):
            if value := getattr(request, name):
                option = "--" + name.replace("_", "-")
                words += [option] if value is True else [option, str(value)]
        for name, value in request.env.items():
            shown = "" if value is None else value if name in SETTINGS else SAME_AS_BEFORE
            words += ["--env", f"{name}={shown}"]
        for option, names in (
            ("--retarget", request.retarget),
            ("--keep", request.keep),
            ("--drop", request.drop),
        ):
            words += [option, ",".join(names)] if names else []
        return " ".join(map(_quoted, words))


def _quoted(word: str) -> str:
    """Quote a word for a command line. shlex alone would make cfg['log'] hard to read."""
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


class SaveTo(_Switch, frozen=True):
    word = "save"
    path: str = ""


class LoadFrom(_Switch, frozen=True):
    word = "load"
    path: str = ""


class Recover(_Switch, frozen=True):
    word = "recover"


class Park(_Switch, frozen=True):
    word = "park"


class SetAutosave(Struct, frozen=True, tag=True):
    on: bool | None
    """The new state, or None only to ask for the present one."""


class SetIdle(Struct, frozen=True, tag=True):
    seconds: float | None
    """The idle time before parking. 0 turns parking off, and None only asks."""


class ShowSaves(Struct, frozen=True, tag=True):
    pass


Moving = Switch | SaveTo | LoadFrom | Recover | Park
StorageCommand = SaveTo | LoadFrom | Recover | Park | SetAutosave | SetIdle | ShowSaves


class NameGroups(Struct, frozen=True, tag=True):
    """Name groups of devices. The names count only if the notebook reaches their default."""

    groups: dict[str, str]
    default: str
    switch: Switch


class ShowDevices(Struct, frozen=True, tag=True):
    """List a kernel's devices for a worker in another: only the host knows the notebook's kernelspecs."""

    kernel: str
    as_json: bool


Command = Switch | StorageCommand | NameGroups | ShowDevices


def switch_for(request: Request, preferences: Preferences) -> Switch:
    request = preferences.expand(request)
    for kind in (Restart, Apply, Off):
        if request.spec == kind.word:
            return kind(replace(request, spec=""))
    if not request.spec or request.spec in RESERVED_COMMANDS:
        raise DeviceError("No device was named. Try: %device cpu. To keep the device, use: %device restart")
    return Select(request)


def parse_switch(words: Sequence[str], preferences: Preferences) -> Switch:
    return switch_for(parse_request(words), preferences)


def parse_command(words: Sequence[str], preferences: Preferences) -> Switch | StorageCommand:
    word, rest = words[0].lower() if words else "", words[1:]
    if word not in UNRESERVED_COMMANDS or preferences.has_named(word):
        return parse_switch(words, preferences)
    if word == "autosave":
        return SetAutosave(_on_or_off(" ".join(rest).lower()))
    if word == "idle":
        return SetIdle(parse_duration(" ".join(rest), "%device idle ") if rest else None)
    plain, options = take_options(rest, options_of(word))
    request = request_with(options)
    if word in ("save", "load"):
        return (SaveTo if word == "save" else LoadFrom)(request, " ".join(plain))
    _refuse_arguments(word, plain)
    if word == "saves":
        return ShowSaves()
    return Recover(request) if word == "recover" else Park(request)


def _refuse_arguments(word: str, plain: Sequence[str]) -> None:
    advice = {
        "recover": "To load one checkpoint of several, run: %device load PATH",
        "park": "To park after some idle time, run: %device idle 30m",
    }
    if plain:
        raise DeviceError(f"%device {word} does not take {plain[0]!r}. {advice.get(word, 'Write it alone.')}")


def _on_or_off(text: str) -> bool | None:
    if text and text not in (*_ON, *_OFF):
        raise DeviceError(
            f"Autosave is on or off, not {text!r}. Run: %device autosave {closest(text, ['off']) or 'on'}"
        )
    return text in _ON if text else None


def parse_duration(text: str, example: str) -> float:
    """Read `30m`, `1 h 30 min` or `off` as seconds. The advice in an error begins with `example`."""
    cleaned = text.strip().lower()
    if cleaned in _OFF:
        return 0
    parts = re.findall(_AMOUNT, cleaned) if re.fullmatch(f"(?:{_AMOUNT})+", cleaned) else []
    seconds = sum(float(number.replace(",", ".")) * _UNITS[unit[0]] for number, unit in parts)
    if not parts or seconds > 1e8:
        raise DeviceError(f"{text.strip()!r} is not a length of time. Write {example}30m, or 90s, 2h or off")
    return seconds
