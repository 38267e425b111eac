"""The checkpoints that one kernel writes between two crashes. Each has a folder, so none needs a lock."""

import collections
import contextlib
import io
import os
import re
import secrets
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from ...carry.snapshot.file.format import EARLIER_FILE, SUFFIX, Index, Piece
from ...carry.snapshot.file.reader import index_of
from ...carry.snapshot.file.writer import SaveWriter
from . import owners
from .notebook_place import CHECKPOINTS, make_private

RETAINED_DAYS, RETAINED_SERIES = 7, 3
_DAY, _MAX_FILES, _PATIENCE_SECONDS = 86400, 32, 0.02
_NAME = re.compile(r"\d{8}-\d{6}-[0-9a-f]{6}", re.ASCII)
_OWNER, _CELLS, _DISMISSED, _RECOVERED = "owner", "cells", "dismissed", "recovered"


@dataclass(frozen=True)
class Series:
    folder: Path

    @classmethod
    def at(cls, folder: Path) -> "Series | None":
        return cls(folder) if _NAME.fullmatch(folder.name) else None

    def files(self) -> list[Path]:
        """Return the series' files in order. Only the last is a whole checkpoint."""
        try:
            return sorted(path for path in self.folder.iterdir() if EARLIER_FILE.fullmatch(path.name))
        except OSError:
            return []

    def newest(self) -> Path | None:
        return next(reversed(self.files()), None)

    def index(self) -> Index | None:
        return index_of(path) if (path := self.newest()) else None

    def nbytes(self) -> int:
        return sum(map(_size, self.files()))

    def changed_at(self) -> float:
        try:
            return (self.newest() or self.folder).stat().st_mtime
        except OSError:
            return time.time()  # its writer has just replaced it

    def is_too_old(self) -> bool:
        return time.time() - self.changed_at() > RETAINED_DAYS * _DAY

    def cells_since(self, timestamp: float) -> list[int]:
        rows = re.findall(r"^(\d{1,9}) (\d{1,12}\.\d+)$", self._text(_CELLS), re.MULTILINE | re.ASCII)
        return [int(number) for number, began in rows if float(began) > timestamp]

    def is_running(self) -> bool | None:
        """Whether the series' kernel still writes to it, or None for a kernel on another machine."""
        return owners.is_running(self._text(_OWNER))

    def is_dismissed(self) -> bool:
        return (self.folder / _DISMISSED).exists()

    def is_untouched(self) -> bool:
        """Whether nobody has recovered or dismissed the series."""
        return not (self.is_dismissed() or (self.folder / _RECOVERED).exists())

    def dismiss(self) -> None:
        """Mark the series so that it is not offered again."""
        self._mark(_DISMISSED)

    def note_recovery(self) -> None:
        """Mark the series as recovered, so that it is not offered beside a newer one."""
        self._mark(_RECOVERED)

    def _mark(self, name: str) -> None:
        with contextlib.suppress(OSError):
            _open_private(self.folder / name).close()

    def _text(self, name: str) -> str:
        try:
            return (self.folder / name).read_text(errors="replace")
        except OSError:
            return ""


class Journal:
    """The cells that run while a series is the one to go back to. Not their text, which may have a secret."""

    def __init__(self, series: Series) -> None:
        self.series, self._file = series, _open_private(series.folder / _CELLS)
        self._thread = ThreadPoolExecutor(1, "devwidget journal")

    def note(self, cell: int) -> None:
        """Record a cell before it runs, since it may end the kernel. But a busy disk must not hold it up."""
        with contextlib.suppress(OSError, RuntimeError):  # which take in a timeout, and being closed
            self._thread.submit(self._file.write, b"%d %.6f\n" % (cell, time.time())).result(
                _PATIENCE_SECONDS
            )

    def close(self) -> None:
        self._thread.shutdown()
        with contextlib.suppress(OSError):
            self._file.close()


class SeriesWriter:
    def __init__(self, parent: Path) -> None:
        self.series = Series(parent / f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(3)}")
        make_private(self.series.folder)
        with _open_private(self.series.folder / _OWNER) as file:
            file.write(owners.process_name(os.getpid()).encode())
        self.journal = Journal(self.series)

    def next_file(self) -> SaveWriter:
        newest = self.series.newest()
        number = int(newest.stem) + 1 if newest else 1
        return SaveWriter(
            self.series.folder / f"{number:06}{SUFFIX}", _worth_reusing(newest) if newest else []
        )

    def remove_unused(self, index: Index) -> None:
        used = {piece.file for piece in index.pieces}
        for path in self.series.files()[:-1]:
            if path.name not in used:
                with contextlib.suppress(OSError):
                    path.unlink()

    def close(self) -> None:
        self.journal.close()
        with contextlib.suppress(OSError):
            (self.series.folder / _OWNER).unlink()


def _worth_reusing(newest: Path) -> list[Piece]:
    """Return the pieces in files that are at least half in use. So a series stays within twice its size."""
    index, by_file = index_of(newest), collections.defaultdict[str, set[Piece]](set)
    for piece in index.pieces if index else ():
        name = piece.file or newest.name
        by_file[name].add(Piece(piece.checksum, piece.nbytes, name, piece.offset))
    in_use = {name: sum(piece.nbytes for piece in pieces) for name, pieces in by_file.items()}
    return [
        piece
        for name in sorted(in_use, key=in_use.__getitem__)[-_MAX_FILES:]
        if max(used.offset + used.nbytes for used in by_file[name])
        <= _size(newest.with_name(name))
        <= 2 * in_use[name]
        for piece in by_file[name]
    ]


def all_in(parent: Path) -> list[Series]:
    """Return the series in a folder, the newest first."""
    try:
        all_series = list(filter(None, map(Series.at, parent.iterdir())))
    except OSError:
        return []
    return sorted(all_series, key=Series.changed_at, reverse=True)


def expire(root: Path) -> None:
    """Delete the old series of every notebook, since one may never be opened again. Saves do not expire."""
    for parent in root.glob(f"*/{CHECKPOINTS}"):
        kept, all_series = 0, all_in(parent)
        # A few restarts, each with a little work, must not push out the one that has a day's.
        largest = max(all_series, key=Series.nbytes, default=None)
        for series in all_series:
            is_running, age = series.is_running(), time.time() - series.changed_at()
            if is_running or (is_running is None and age < _DAY):
                continue
            if series.newest() and (kept < RETAINED_SERIES or series == largest) and not series.is_too_old():
                kept += 1
            elif series.newest() or age > 60:  # a kernel may be just making an empty one
                shutil.rmtree(series.folder, ignore_errors=True)


def _size(path: Path) -> int:
    try:
        return path.stat().st_size
    except OSError:
        return 0


def _open_private(path: Path) -> io.FileIO:
    return io.FileIO(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600), "a")
