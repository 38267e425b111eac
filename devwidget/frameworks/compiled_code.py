"""The private folder in which compiled code outlasts a worker.

Its entries are files, which may go at any time, and folders, which go only as a whole and while nobody
holds them. All notebooks share it, also from several machines.
"""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path

import xxhash

from ..core.debugger import unseen_thread
from ..core.platform import descriptors, files, machine

_LIMIT = 2 << 30
_LOCK = "devwidget.lock"
"""The file on which each process that uses a folder has a shared lock."""
_OPEN = "devwidget.open"
"""The file that a folder has for as long as new processes may join it."""


class CompiledCode:
    def __init__(self, root: Path) -> None:
        self._root = root
        # Inductor builds for this very processor, and leaves that out of its keys.
        self._machine = xxhash.xxh3_64_hexdigest(repr(machine.identity()).encode())

    @classmethod
    def chosen_in(cls, env: Mapping[str, str]) -> "CompiledCode | None":
        choice = env.get("DEVWIDGET_COMPILED", "").strip()
        if choice.lower() in ("0", "off", "false", "no"):
            return None
        if choice:  # whose other contents must never be trimmed
            return cls(Path(os.path.expanduser(choice), "devwidget-compiled").absolute())
        return cls(machine.cache_folder() / "compiled")

    def contains(self, path: str) -> bool:
        return Path(path).parent == self._root

    def read(self, key: str) -> bytes:
        self._root.chmod(0o700)  # raises if it is another user's, whose code must not run here
        os.utime(file := self._file(key))
        return file.read_bytes()

    def write(self, key: str, content: bytes) -> None:
        self._make_root()
        with tempfile.NamedTemporaryFile(dir=self._root, delete=False) as file:
            file.write(content)
        os.replace(file.name, self._file(key))
        self.trim_soon()

    def hold_folder(self, name: str) -> Path:
        """Return a folder that stays until this process and its forks have ended, or raise OSError."""
        self._make_root()
        prefix = f"{name}-{self._machine}-"
        marker = min(self._root.glob(f"{prefix}*/{_OPEN}"), default=None)
        if marker is None:
            (marker := Path(tempfile.mkdtemp(prefix=prefix, dir=self._root), _OPEN)).touch()
        lock = _lock(marker.parent, is_exclusive=False)
        try:
            os.utime(marker)  # raises if it was closed before the lock was ours
            os.utime(marker.parent)
            os.write(lock, b"\n")  # the free space says nothing of a quota
            if not os.access(marker.with_name(_LOCK), os.X_OK):
                raise PermissionError("no code can be loaded from this mount")
        except OSError:
            os.close(lock)
            raise
        return marker.parent

    def trim_soon(self) -> None:
        unseen_thread("devwidget-trim", self.trim)

    def trim(self) -> None:
        """Remove the entries that were used longest ago, until the rest are within the limit."""
        entries = []
        with contextlib.suppress(OSError):
            for entry in self._root.iterdir():
                with contextlib.suppress(OSError):  # another notebook may be trimming too
                    entries.append((entry.stat().st_mtime_ns, _size(entry), entry))
        room = _LIMIT
        for _, size, entry in sorted(entries, reverse=True):
            # A folder that is joined again and again would never grow old, and crowd out all else.
            if size > _LIMIT // 2 or (room := room - size) < 0:
                _remove(entry)

    def _file(self, key: str) -> Path:
        return self._root / f"{self._machine}-{xxhash.xxh3_128_hexdigest(key.encode())}"

    def _make_root(self) -> None:
        for folder in (self._root.parent, self._root):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._root.chmod(0o700)
        if (free := files.free_bytes(self._root)) is not None and free < _LIMIT // 2:
            raise OSError("the disk is nearly full")


def _lock(folder: Path, *, is_exclusive: bool) -> int:
    lock = os.open(folder / _LOCK, os.O_RDWR | os.O_CREAT, 0o700)
    try:
        descriptors.take_lock(lock, (True, is_exclusive, 0, 0))
    except OSError:
        os.close(lock)
        raise
    return lock


def _size(entry: Path) -> int:
    size = entry.lstat().st_size
    for folder, _, names in os.walk(entry):
        for name in names:
            with contextlib.suppress(OSError):  # a compiler's temporary file
                size += os.lstat(os.path.join(folder, name)).st_size
    return size


def _remove(entry: Path) -> None:
    """Remove an entry. A folder that is held is only closed, so that a later trim finds it free."""
    with contextlib.suppress(OSError):
        if not entry.is_dir():
            return entry.unlink()
        (entry / _OPEN).unlink(missing_ok=True)
        os.close(_lock(entry, is_exclusive=True))
        shutil.rmtree(entry)
