"""Keeping an old worker's exit handlers from removing a file that the notebook still needs.

In a plain kernel they would run when the kernel ends, so that is when the host removes such a file.
"""

import contextlib
import gc
import os
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ..core.patches import Patches
from ..core.walk import is_plumbing, reachable
from .snapshot.tape import Tape

_REMOVALS = ("shutil.rmtree", "os.remove", "os.rmdir")


class _StillNeeded(OSError):
    """Raised in the place of a removal. Most handlers expect that one may fail."""


@contextlib.contextmanager
def spared(tapes: Sequence[Tape], values: list[object]) -> Iterator[list[str]]:
    """Spare what the records of a snapshot or some values name, and give the list of those paths.

    It is for a process that ends, since an audit hook stays for good.
    """
    kept: list[str] = []
    patches, is_watching = Patches(), [True]

    def is_mentioned(text: str) -> bool:
        parts = (part for holder in reachable(values, skip=is_plumbing) for part in gc.get_referents(holder))
        is_in_snapshot = any(tape.has_any(os.fsencode(text)) for tape in tapes)
        return is_in_snapshot or any(type(part) is str and text in part for part in parts)

    def stop_removal(event: str, arguments: tuple[Any, ...]) -> None:
        # With a folder's descriptor, it is a step of a removal that has been let through.
        if event in _REMOVALS and is_watching and arguments[-1] in (None, -1):
            path = os.path.abspath(os.fsdecode(arguments[0]))
            if os.path.lexists(path) and any(map(is_mentioned, _spellings(path))):
                kept.append(path)
                raise _StillNeeded

    sys.addaudithook(stop_removal)
    patches.wrap(sys, "excepthook", lambda show, *error: _is_ours(error[1]) or show(*error))
    patches.wrap(sys, "unraisablehook", lambda show, facts: _is_ours(facts.exc_value) or show(facts))
    try:
        yield kept
    finally:
        is_watching.clear()
        patches.undo()


def _spellings(path: str) -> list[str]:
    """A `Path` pickles its parts, and the first name below the temporary folder is as good as unique."""
    for folder in {tempfile.gettempdir(), os.path.realpath(tempfile.gettempdir())}:
        if Path(folder) in Path(path).parents:
            return [Path(path).relative_to(folder).parts[0]]
    return [path]


def _is_ours(error: BaseException | None) -> bool:
    return error is not None and (isinstance(error, _StillNeeded) or _is_ours(error.__context__))
