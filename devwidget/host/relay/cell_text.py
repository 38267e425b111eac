"""What a cell needs, as far as its text tells before any process has run it."""

import contextlib
import re

from ...core.errors import DeviceError
from ...core.protocol import Json
from ...selection.commands import Apply, LoadFrom, Recover, Switch, parse_command
from ...selection.preferences import Preferences
from ...selection.request import split_words
from ...worker.handover import Handover, Resume

_IDLE_LINE = r"[ \t]*(?:#.*|%load_ext +devwidget *)?"
# With a dollar sign or a brace, it would read a variable.
_OPENING = re.compile(rf"((?:{_IDLE_LINE}\n)*)%device +([^\n$\\{{]+)(\n|$)")
_COMMANDS = "status|list|doctor|saves|autosave|idle|park|help|--help|-h"
_LOOKING = re.compile(rf"{_IDLE_LINE}|%device(?: +(?i:{_COMMANDS})(?: [^$\\{{]*)?| +#.*)?")
_KEEPING = re.compile(r"%device +(?i:recover|save)\b")


def is_hidden(content: Json) -> bool:
    """A front end's own request, as for its view of the variables."""
    return bool(content.get("silent") or not content.get("store_history", True))


def only_looks(code: str, resume: Resume | None = None) -> bool:
    """Whether what is left of it needs neither the variables nor the device."""
    lines = code.lstrip().splitlines()[resume.line if resume else 0 :]
    return all(_LOOKING.fullmatch(line.rstrip()) for line in lines)


def only_keeps(code: str) -> bool:
    """Such a cell is no work that a checkpoint lacks."""
    return all(
        _LOOKING.fullmatch(line) or _KEEPING.match(line) for line in map(str.rstrip, code.splitlines())
    )


def opening_move(code: str, preferences: Preferences, *, is_parked: bool) -> Handover | None:
    """Its first statement, if that takes the notebook to another process."""
    if match := _OPENING.match(code.lstrip()):
        with contextlib.suppress(DeviceError):
            command = parse_command(split_words(match[2]), preferences)
            if isinstance(command, Switch | LoadFrom | Recover) and not isinstance(command, Apply):
                handover = Handover(command, Resume(match[1].count("\n") + 1), has_more=True)
                return handover if is_parked or not command.request.dry_run else None
    return None
