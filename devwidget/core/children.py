"""Child processes, folders and files that never outlive this process."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
from collections.abc import Mapping
from pathlib import Path

from .platform import files, processes
from .platform.reaper import Removal

_PACKAGE_ROOT = str(Path(__file__).parents[2])


class _Reaper:
    """The reaper process, started on demand, and the groups and paths that it is to clean up."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._process: subprocess.Popen[bytes] | None = None
        self._parent = 0
        self._owned: set[int | Removal] = set()

    def tell(self, keep: bool, item: int | Removal) -> None:
        with self._lock:
            if self._parent != os.getpid():
                self._parent, self._process, self._owned = os.getpid(), None, set()
            (self._owned.add if keep else self._owned.discard)(item)
            messages = [(keep, item)]
            if self._process is None or self._process.poll() is not None:
                self._process = processes.start_reaper()
                messages = [(True, owned) for owned in self._owned]
            assert self._process.stdin
            self._process.stdin.write("".join(json.dumps(message) + "\n" for message in messages).encode())

    def dismiss(self) -> None:
        with self._lock:
            if self._process and self._parent == os.getpid():
                self._process.communicate()
            self._process = None


_REAPER = _Reaper()


def dismiss_reaper() -> None:
    """Clean up now, for a process that is about to become another program."""
    _REAPER.dismiss()


def own_group(leader: int) -> None:
    """Make a child's process group end with this process.

    The child must come from `start_group`, or have been launched with `GROUP_OPTIONS`.
    """
    processes.form_group(leader)
    _REAPER.tell(True, leader)


def end_group(leader: int, patience: float = 0) -> None:
    """Kill what is left of a process group that `own_group` listed, and forget it."""
    processes.kill_group(leader)
    if patience:
        processes.wait_for_group(leader, patience)
    processes.forget_group(leader)
    _REAPER.tell(False, leader)


def private_folder(parent: str | None = None) -> Path:
    """Create a folder that only this user can open. By default its path is short enough for Unix sockets."""
    folder = tempfile.mkdtemp(prefix="devwidget-", dir=parent or files.socket_parent())
    remove_at_end(Removal("shutil.rmtree", folder))
    return Path(folder)


def remove_folder(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    _forget_if_gone(Removal("shutil.rmtree", str(folder)))


def own_file(path: str) -> None:
    remove_at_end(Removal("os.remove", path))


def remove_file(path: str) -> None:
    with contextlib.suppress(OSError):
        os.unlink(path)
    _forget_if_gone(Removal("os.remove", path))


def remove_at_end(removal: Removal) -> None:
    _REAPER.tell(True, removal)


def _forget_if_gone(removal: Removal) -> None:
    """Cancel a removal if its path is gone. Windows removes no file that another process has open."""
    if not os.path.lexists(removal.path):
        _REAPER.tell(False, removal)


def python_command(module: str) -> list[str]:
    """Return the command that runs one of our modules, even if only this `sys.path` leads to devwidget."""
    # -P keeps a user's random.py in the working folder from shadowing the real one.
    bootstrap = (
        "import runpy, sys; root = sys.argv.pop(1); sys.path.count(root) or sys.path.append(root); "
        "runpy.run_module(sys.argv.pop(1), run_name='__main__')"
    )
    return [sys.executable, "-P", "-c", bootstrap, _PACKAGE_ROOT, module]


def last_words(output: str, env: Mapping[str, str]) -> str:
    """The end of a process's output, without the values of variables that look like secrets."""
    for name, value in env.items():
        if len(value) >= 6 and any(
            word in name.upper() for word in ("TOKEN", "SECRET", "PASSW", "KEY", "CRED")
        ):
            output = output.replace(value, f"<{name}>")
    lines = [line[:400] for line in output.replace("\0", "").splitlines() if line.strip()]
    # A native stack trace would push out the message above it.
    lines = [line for line in lines if not line.lstrip().startswith(("@ ", "*** "))]
    return "\n".join("  " + line for line in lines[-8:])
