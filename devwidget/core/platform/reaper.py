"""A process that outlives its parent just long enough to end the parent's children.

It reads JSON lines, `[keep, group id or removal]`, and cleans up what is still listed when the parent
goes. A worker cannot do this for itself: it may be holding the GIL, and it has children of its own.
"""

import contextlib
import hashlib
import json
import os
import select
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple

OPTIONS: dict[str, Any] = {
    "stdin": subprocess.PIPE,
    "stdout": subprocess.DEVNULL,
    "stderr": subprocess.DEVNULL,
    "bufsize": 0,
    "cwd": "/",
}
_TRIES = 50  # Windows removes no file that a dying process still has open
REMOVERS: dict[str, Callable[[str], None]] = {
    "shutil.rmtree": lambda path: shutil.rmtree(path, ignore_errors=True),
    "os.remove": os.remove,
    "os.rmdir": os.rmdir,
}
"""The calls that remove a path, by the names of their audit events."""


class Removal(NamedTuple):
    """A call that is to remove a file or folder when the parent ends."""

    call: str
    path: str
    expected: str | None = None
    """The fingerprint that the path must still have, if any."""


def fingerprint(path: str) -> str:
    """A text that differs once a file, or anything in a folder, has been written, added or removed."""
    below = [
        os.path.join(folder, name) for folder, folders, files in os.walk(path) for name in folders + files
    ]
    digest = hashlib.sha256()
    for entry in sorted([path, *below]):
        with contextlib.suppress(OSError):
            entry_stat = os.lstat(entry)
            digest.update(ascii((entry, entry_stat.st_size, entry_stat.st_mtime_ns)).encode())
    return digest.hexdigest()


def command() -> list[str]:
    return [sys.executable, "-I", "-S", __file__, str(os.getpid())]


def main(parent: int) -> None:
    owned: set[int | Removal] = set()
    unread = b""
    # A fork of the parent may keep the pipe open, so its end is not the only sign.
    while True:
        if sys.platform != "win32" and not select.select([0], [], [], 2)[0]:
            if os.getppid() != parent:
                break
            continue
        data = os.read(0, 65536)
        if not data:
            break
        *lines, unread = (unread + data).split(b"\n")
        for keep, item in map(json.loads, lines):
            (owned.add if keep else owned.discard)(item if isinstance(item, int) else Removal(*item))
    for item in owned:
        if sys.platform != "win32" and isinstance(item, int):  # a job object sees to that
            with contextlib.suppress(OSError):
                os.killpg(item, signal.SIGKILL)
    removals = [item for item in owned if isinstance(item, Removal)]
    _remove([removal for removal in removals if _is_due(removal)])


def _is_due(removal: Removal) -> bool:
    return removal.expected is None or removal.expected == fingerprint(removal.path)


def _remove(removals: list[Removal]) -> None:
    for _ in range(_TRIES):
        if not any(os.path.lexists(removal.path) for removal in removals):
            return
        time.sleep(0.1)
        for removal in removals:
            with contextlib.suppress(OSError):
                REMOVERS[removal.call](removal.path)


if __name__ == "__main__":
    main(int(sys.argv[1]))
