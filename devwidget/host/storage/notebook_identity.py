"""What tells one notebook from another, although its path may change and another may take its name."""

import contextlib
import hashlib
import itertools
import os
from collections.abc import Iterator
from pathlib import Path

import msgspec
from msgspec import Struct

from ...core.platform.birth_times import birth_time

_MOST_LISTED = 300


class _Cell(Struct):
    id: str = ""
    source: str | list[str] = ""


class _Content(Struct):
    cells: list[_Cell] = []


class NotebookIdentity(Struct, frozen=True):
    path: str
    kernel: str
    """A name for the kernel that has seen it, which outlasts a restart."""
    inode: int | None = None
    """The file's inode, or None if there was no file at that path."""
    born: float | None = None
    cells: frozenset[str] = frozenset()
    """The cells' ids. Older formats have none, so there it is a checksum of each text."""

    @classmethod
    def at(cls, path: str, kernel: str) -> "NotebookIdentity":
        path = os.path.realpath(path)
        with contextlib.suppress(OSError):
            if os.path.isfile(path):
                return cls(path, kernel, os.stat(path).st_ino, birth_time(path), _cells_in(path))
        return cls(path, kernel)

    @property
    def is_untitled(self) -> bool:
        """Whether Jupyter hands this name out again and again, so that it is no evidence."""
        return os.path.basename(self.path).startswith("Untitled")

    def is_same_file(self, later: "NotebookIdentity") -> bool:
        if not self.inode or (self.inode, self.born) != (later.inode, later.born):
            return False
        # A deleted file's inode is soon used again.
        return bool(self.born or not self.cells or self.cells & later.cells)

    def is_continued_by(self, later: "NotebookIdentity") -> bool:
        """Whether `later` is this notebook, renamed, or written anew as git and some editors do."""
        if self.is_same_file(later) or (self.inode is None and self.kernel == later.kernel):
            return True
        if self.path != later.path:
            return False
        if later.inode is not None and self.renamed():
            return False
        if self.cells and later.inode is not None:
            return bool(self.cells & later.cells)
        return not self.is_untitled

    def renamed(self) -> "NotebookIdentity | None":
        """Find the same file under any name, in its folder or one step above or below that."""
        for entry in _files_near(Path(self.path).parent) if self.inode else ():
            with contextlib.suppress(OSError):
                if entry.name.endswith(Path(self.path).suffix) and os.stat(entry).st_ino == self.inode:
                    candidate = self.at(entry.path, self.kernel)
                    return candidate if self.is_same_file(candidate) else None
        return None


def _files_near(folder: Path) -> Iterator[os.DirEntry[str]]:
    entries = _entries(folder, None)
    yield from entries
    for nearby in (
        str(folder.parent),
        *(entry.path for entry in entries[:_MOST_LISTED] if os.path.isdir(entry)),
    ):
        yield from _entries(nearby, _MOST_LISTED)  # a folder of data may have millions


def _entries(folder: Path | str, limit: int | None) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(os.fspath(folder)) as entries:
            return list(itertools.islice(entries, limit))
    except OSError:
        return []


def _cells_in(path: str) -> frozenset[str]:
    try:
        cells = msgspec.json.decode(Path(path).read_bytes(), type=_Content).cells
    except (OSError, ValueError, msgspec.DecodeError):
        return frozenset()
    return frozenset(
        cell.id or hashlib.sha256("".join(cell.source).encode()).hexdigest()[:16]
        for cell in cells
        if cell.id or cell.source
    )
