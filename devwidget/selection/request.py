"""A request for a device, with its options, and how it is read from a command line."""

import itertools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ..core.errors import DeviceError, closest
from ..core.platform import command_lines
from .settings import CHOOSERS
from .spec import parse_spec
from .syntax import SWITCH_OPTIONS, Option

MAX_COUNT = 256
OWN_ENVIRONMENT = "local"
"""The value of --kernel that names the environment of the notebook's own kernel."""
PATH_OPTIONS = ("drop", "keep", "retarget")
_BEFORE_COMMENT = re.compile(r"""(?:"[^"]*"|'[^']*'|(?<=\S)\#|[^\#])*""")


@dataclass(frozen=True)
class Request:
    """What the user asked for. In `env`, None unsets a variable."""

    spec: str = ""
    count: int | None = None
    env: Mapping[str, str | None] = field(default_factory=dict)
    default_device: bool = False
    kernel: str | None = None
    fresh: bool = False
    drop: Sequence[str] = ()
    keep: Sequence[str] = ()
    dry_run: bool = False
    strict: bool = False
    inherited: Mapping[str, str | None] = field(default_factory=dict)
    """With the spec UNSELECTED, the settings that choose a device, as the notebook had them."""
    no_setup: bool = False
    retarget: Sequence[str] = ()
    is_return: bool = False
    """Whether the request ends a `%%device` cell."""

    def __post_init__(self) -> None:
        if self.count is not None and (type(self.count) is not int or not 1 <= self.count <= MAX_COUNT):
            raise DeviceError(f"--count takes a whole number from 1 to {MAX_COUNT}, not {self.count!r}.")
        for name, value in self.env.items():
            if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) or "\0" in (value or ""):
                raise DeviceError(f"{name!r} cannot be set in the environment. Write: --env NAME=VALUE")
            if name in CHOOSERS and value is not None:
                raise DeviceError(
                    f"{name} chooses the device, so the spec decides it. "
                    "Name the device instead, as in: %device cuda:1"
                )
        for first, second in itertools.combinations(PATH_OPTIONS, 2):
            if both := set(getattr(self, first)) & set(getattr(self, second)):
                raise DeviceError(
                    f"{', '.join(sorted(both))} is in both --{first} and --{second}. Choose one."
                )


def split_words(line: str) -> list[str]:
    """Split as a shell does, but forgive spaces after commas and a word processor's punctuation."""
    line = line.translate(str.maketrans("\u2018\u2019\u201c\u201d", "''\"\""))
    match = _BEFORE_COMMENT.match(line)
    try:
        pieces = command_lines.split(match[0] if match else line)
    except ValueError as error:
        raise DeviceError(f"Cannot read the command: {str(error).lower()}. Check its quotes.") from None
    words: list[str] = []
    for piece in pieces:
        piece = re.sub("^[\u2013\u2014]+", "--", piece)
        if words and not piece.startswith("--") and (words[-1][-1:] in (",", ":") or piece[:1] in (",", ":")):
            words[-1] += piece
        else:
            words.append(piece)
    return words


def take_options(words: Sequence[str], allowed: Sequence[Option]) -> tuple[list[str], dict[str, list[str]]]:
    """Separate plain words from options. Each option maps to the values it was given."""
    switches = [option.name for option in allowed if not option.value]
    valued = [option.name for option in allowed if option.value]
    plain: list[str] = []
    options: dict[str, list[str]] = {}
    remaining = iter(words)
    for word in remaining:
        name, equals, value = word.partition("=")
        name = name.lower()
        if not word.startswith("-"):
            plain.append(word)
        elif name in switches and not equals:
            options[name] = []
        elif name in valued:
            given = value if equals else next(remaining, None)
            if given is None or given.startswith("--"):
                raise DeviceError(f"{name} needs a value after it. For examples, run: %device?")
            options.setdefault(name, []).append(given)
        elif name in switches:
            raise DeviceError(f"{name} takes no value. Write it alone.")
        else:
            guess = closest(name, [*switches, *valued])
            advice = f"Did you mean {guess}?" if guess else "For the options, run: %device?"
            raise DeviceError(f"{name} is not an option here. {advice}")
    return plain, options


def parse_request(words: Sequence[str]) -> Request:
    """Read a spec and its options. The spec is empty if only options were given."""
    plain, options = take_options(words, SWITCH_OPTIONS)
    if len(plain) > 1:
        raise DeviceError(f"Expected one device, got: {' '.join(plain)}. Several cards are written cuda:0,1.")
    return request_with(options, plain[0] if plain else None)


def request_with(options: Mapping[str, Sequence[str]], spec: str | None = None) -> Request:
    """Make a request from the options that `take_options` has found."""
    values: dict[str, Any] = {name[2:].replace("-", "_"): True for name in options if not options[name]}
    for name in PATH_OPTIONS:
        listed = ",".join(options.get(f"--{name}", []))
        values[name] = tuple(filter(None, map(str.strip, re.split(r",(?![^\[]*\])", listed))))
    for text in options.get("--count", []):
        values["count"] = int(text) if re.fullmatch(r"-?[0-9]{1,18}", text) else text
    for text in options.get("--kernel", []):
        values["kernel"] = text
    env = dict(map(_assignment, options.get("--env", [])))
    return Request(spec="" if spec is None else str(parse_spec(spec)), env=env, **values)


def request_for(
    spec: object,
    count: int | None = None,
    env: Mapping[str, object] | None = None,
    kernel: str | None = None,
) -> Request:
    """A request from Python arguments. `spec` may carry options, or be a framework's device object."""
    request = parse_request(split_words(str(spec)))
    if not request.spec:
        raise DeviceError("No device was named. Try cpu, cuda, cuda:1 or xla.")
    given_env = {name: None if value in (None, "") else str(value) for name, value in (env or {}).items()}
    return replace(
        request,
        count=request.count if count is None else count,
        env={**request.env, **given_env},
        kernel=request.kernel if kernel is None else kernel,
    )


def _assignment(text: str) -> tuple[str, str | None]:
    name, equals, value = text.partition("=")
    if not equals:
        raise DeviceError(
            f"--env {name} has no value. Write --env {name}=VALUE, or --env {name}= to unset it."
        )
    return name, value or None
