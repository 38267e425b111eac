"""Splitting and joining command lines. On Windows a backslash belongs to a path, and escapes nothing."""

import shlex
import subprocess
from collections.abc import Sequence
from pathlib import Path

from .machine import IS_WINDOWS


def split(line: str) -> list[str]:
    lexer = shlex.shlex(line, posix=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    if IS_WINDOWS:
        lexer.escape = ""
    return list(lexer)


def for_shell(words: Sequence[str]) -> str:
    return subprocess.list2cmdline(words) if IS_WINDOWS else shlex.join(words)


def removing(folder: Path) -> str:
    """Return the shell command that removes a folder."""
    return for_shell([*(["rmdir", "/s", "/q"] if IS_WINDOWS else ["rm", "-r"]), str(folder)])
