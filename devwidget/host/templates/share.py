"""The limit on the memory that waits in templates, which holds for all of a user's notebooks together.

Each template has an empty file in the user's cache. Its time is that of the notebook's last use, so that the
templates of notebooks that nobody works in are the ones to go.
"""

import contextlib
import hashlib
import os
import socket
from collections.abc import Sequence
from pathlib import Path

import psutil

from ...core.platform import machine, processes
from ...core.platform.memory import host_memory, own_bytes

NEEDS_FREE_BYTES = 2 << 30
_SHARE = 1 / 4
"""Of the memory that would be free without them, the most that the templates take together."""


def is_within(pids: Sequence[int], used_at: float, more: int = 0) -> bool:
    """Enter this notebook's templates, and return whether there is room for them and for `more` bytes."""
    own = sum(own_bytes(pid) or 0 for pid in pids)
    others = _others(pids, used_at)
    newer = sum(nbytes for nbytes, time in others if time >= used_at)
    free = host_memory()[0]
    without_any = free + own + sum(nbytes for nbytes, _ in others)
    return free >= NEEDS_FREE_BYTES and own + more + newer <= _SHARE * without_any


def withdraw(pid: int) -> None:
    """Take out a process that is a template no longer."""
    for entry in _folder().glob(f"{pid}-*"):
        with contextlib.suppress(OSError):
            entry.unlink()


def _others(pids: Sequence[int], used_at: float) -> list[tuple[int, float]]:
    """Return the bytes and the time of last use of the other notebooks' templates."""
    others, folder = [], _folder()
    with contextlib.suppress(OSError):  # with a read-only home, each notebook counts alone
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        for name in filter(None, map(_entry_name, pids)):
            (folder / name).touch()
            os.utime(folder / name, (used_at, used_at))
    for entry in folder.glob("*-*"):
        with contextlib.suppress(OSError, ValueError):  # another notebook has removed it
            pid = int(entry.name.partition("-")[0])
            if entry.name != _entry_name(pid):
                entry.unlink()
            elif pid not in pids:
                others.append((own_bytes(pid) or 0, entry.stat().st_mtime))
    return others


def _entry_name(pid: int) -> str | None:
    with contextlib.suppress(psutil.Error):
        return f"{pid}-{processes.start_mark(psutil.Process(pid))}"
    return None


def _folder() -> Path:
    """Return this machine's own folder, since a home may be on many."""
    return (
        machine.cache_folder() / "templates" / hashlib.sha256(socket.gethostname().encode()).hexdigest()[:16]
    )
