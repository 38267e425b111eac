"""What a cell needs, as far as its text tells before any process has run it."""

import contextlib

from ...core.errors import DeviceError
from ...core.protocol import Json
from ...selection.commands import Apply, LoadFrom, Recover, SaveTo, Switch, parse_command
from ...selection.preferences import Preferences
from ...selection.request import split_words
from ...selection.syntax import asks_for_help, forms_of
from ...worker import background
from ...worker.handover import Handover, Resume

_EXPANDED = frozenset("${\\")
"""With these characters, IPython reads a variable for a magic's line, or joins the next line to it."""


def is_hidden(content: Json) -> bool:
    """Whether an execute request is no cell of the notebook, and so has no number."""
    return bool(content.get("silent") or not content.get("store_history", True))


def is_background(content: Json) -> bool:
    """Whether a request is a front end's own, which is answered wherever the notebook is.

    A request with a `%device` command in it counts as the user's.
    """
    if not background.is_front_ends(content):
        return False
    first_words = (line.split()[0] for line in content.get("code", "").splitlines() if line.strip())
    return all(word.rstrip("?") not in ("%device", "%%device") for word in first_words)


def only_looks(code: str, resume: Resume | None = None) -> bool:
    """Whether what is left of a cell needs neither the variables nor the device."""
    lines = code.lstrip().splitlines()[resume.line if resume else 0 :]
    if lines and lines[0].startswith("%%"):
        return asks_for_help(_command_words(lines[0][1:]) or [])
    return all(map(_line_only_looks, lines))


def only_looks_or_stores(code: str) -> bool:
    """Whether a cell at most saves or recovers, and so does no work that a checkpoint lacks."""
    return all(
        _line_only_looks(line) or _command_name(line) in (SaveTo.word, Recover.word)
        for line in code.splitlines()
    )


def in_place(body: str, cell: str) -> str:
    """Return the body of a cell magic, with blank lines in the place of what is above it."""
    return "\n" * max(cell.rstrip().count("\n") - body.rstrip().count("\n"), 1) + body


def opening_move(code: str, preferences: Preferences, *, is_parked: bool) -> Handover | None:
    """Return the cell's first statement, if that takes the notebook to another process."""
    lines = enumerate(code.lstrip().split("\n"), 1)
    number, line = next(((number, line) for number, line in lines if not _does_nothing(line)), (0, ""))
    if (words := _command_words(line)) and _EXPANDED.isdisjoint(line):
        with contextlib.suppress(DeviceError):
            command = parse_command(words, preferences)
            if isinstance(command, Switch | LoadFrom | Recover) and not isinstance(command, Apply):
                handover = Handover(command, Resume(number), has_more=True)
                return handover if is_parked or not command.request.dry_run else None
    return None


def _command_words(line: str) -> list[str] | None:
    """Return the words after `%device`, as the magic splits them, or None for any other line."""
    magic, _, arguments = line.rstrip().partition(" ")
    with contextlib.suppress(DeviceError):
        return split_words(arguments) if magic == "%device" else None
    return None


def _command_name(line: str) -> str | None:
    words = _command_words(line)
    return words[0].lower() if words else None


def _does_nothing(line: str) -> bool:
    words = line.split()
    return not words or words[0].startswith("#") or words == ["%load_ext", "devwidget"]


def _line_only_looks(line: str) -> bool:
    words = _command_words(line)
    if words is None:
        return _does_nothing(line)
    if not words or asks_for_help(words):
        return True
    return _EXPANDED.isdisjoint(line) and any(not form.needs_variables for form in forms_of(words[0].lower()))
