"""Keeping the old process's clean-up from removing a file that the notebook still needs.

In a plain kernel that clean-up would not have run yet, so the host removes the file when the kernel ends.
"""

import contextlib
import functools
import gc
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ...core.patches import Patches
from ...core.platform.reaper import REMOVERS, Removal, fingerprint
from ...core.walk import is_plumbing, reachable
from ..snapshot.record_buffer import RecordBuffer


class _StillNeeded(OSError):
    """Raised in the place of a removal. Most handlers expect that one may fail."""


class NeededFiles:
    """The files and folders that the records of a snapshot, or some values, name."""

    def __init__(self, record_buffers: Sequence[RecordBuffer], values: list[object]) -> None:
        self._record_buffers, self._values = record_buffers, values
        self._by_objects: list[Removal] = []
        self._by_exit_handlers: list[Removal] = []

    def skipped(self) -> list[Removal]:
        """Return the removals that were skipped.

        An object's clean-up is about what is there now, so it must not take what is written there later.
        """
        guarded = [removal._replace(expected=fingerprint(removal.path)) for removal in self._by_objects]
        return guarded + self._by_exit_handlers

    @contextlib.contextmanager
    def sparing(self) -> Iterator[None]:
        """Skip each removal of a needed file inside this block."""

        def remove(call: str, original: Callable[..., None], path: Any, *rest: Any, **options: Any) -> None:
            if options.get("dir_fd") is not None or not self._spares(call, path, self._by_objects):
                original(path, *rest, **options)

        patches = Patches()
        patches.wrap(shutil, "rmtree", functools.partial(remove, "shutil.rmtree"))
        for name in ("remove", "unlink"):
            patches.wrap(os, name, functools.partial(remove, "os.remove"))
        try:
            yield
        finally:
            patches.undo()

    @contextlib.contextmanager
    def sparing_at_exit(self) -> Iterator[None]:
        """Stop each exit handler's removal of a needed file inside this block.

        A handler may hold the very function that removes, which only an audit hook sees. Such a hook stays
        for good, so this is for a process that ends.
        """
        patches, is_watching = Patches(), [True]

        def stop_removal(event: str, arguments: tuple[Any, ...]) -> None:
            # With a folder's descriptor, it is a step of a removal that has been let through.
            if (
                event in REMOVERS
                and is_watching
                and arguments[-1] in (None, -1)
                and self._spares(event, arguments[0], self._by_exit_handlers)
            ):
                raise _StillNeeded

        sys.addaudithook(stop_removal)
        patches.wrap(sys, "excepthook", lambda show, *error: _is_ours(error[1]) or show(*error))
        patches.wrap(sys, "unraisablehook", lambda show, facts: _is_ours(facts.exc_value) or show(facts))
        try:
            yield
        finally:
            is_watching.clear()
            patches.undo()

    def _spares(self, call: str, given: Any, skipped: list[Removal]) -> bool:
        path = os.path.abspath(os.fsdecode(given))
        is_needed = os.path.lexists(path) and self._is_mentioned(_text_to_seek(path))
        if is_needed:
            skipped.append(Removal(call, path))
        return is_needed

    def _is_mentioned(self, text: str) -> bool:
        if any(record_buffer.has_any(os.fsencode(text)) for record_buffer in self._record_buffers):
            return True
        holders = reachable(self._values, skip=is_plumbing)
        return any(
            type(part) is str and text in part for holder in holders for part in gc.get_referents(holder)
        )


def _text_to_seek(path: str) -> str:
    """Return the text by which a value names a file: its path, or only the name of a temporary file.

    A `Path` pickles its parts, and a name that `tempfile` has drawn is as good as unique.
    """
    is_temporary = os.path.realpath(os.path.dirname(path)) == os.path.realpath(tempfile.gettempdir())
    name = os.path.basename(path)
    return name if is_temporary or name.startswith(tempfile.gettempprefix()) else path


def _is_ours(error: BaseException | None) -> bool:
    return error is not None and (isinstance(error, _StillNeeded) or _is_ours(error.__context__))
