"""Reading a save as the snapshot that it holds. Nothing here runs any of it."""

import bisect
import contextlib
import io
import itertools
from collections.abc import Callable
from pathlib import Path

from ....core.errors import DeviceError
from ....core.platform import files
from .. import blocks
from .format import Index, checksum, open_file, read_index


class SaveFile:
    """An open save. Its files stay open, so a later save under the same name does not change it."""

    def __init__(self, path: str) -> None:
        self.path = path
        with contextlib.ExitStack() as opened:
            self._files = {"": opened.enter_context(open_file(path))}
            self.index = read_index(self._files[""])
            for name in {piece.file for piece in self.index.pieces} - {""}:
                try:
                    self._files[name] = opened.enter_context(open_file(Path(path).with_name(name)))
                except DeviceError:
                    raise DeviceError(f"it is a checkpoint that needs the file {name} beside it") from None
            opened.pop_all()
        self._starts = list(itertools.accumulate((piece.nbytes for piece in self.index.pieces), initial=0))
        self.nbytes = self._starts[-1]

    @property
    def identity(self) -> str:
        return checksum(self.index.encode())

    def verify(self, progress: Callable[[int], None] = lambda _: None) -> None:
        """Raise unless each byte is as it was written. `progress` hears how many have been read."""
        memory, done = memoryview(bytearray(blocks.PIECE)), 0
        for piece in dict.fromkeys(self.index.pieces):
            data = memory[: piece.nbytes]
            with contextlib.suppress(DeviceError):  # an earlier file is too short
                blocks.read_into(self._files[piece.file], piece.offset, data)
            if checksum(data) != piece.checksum:
                raise DeviceError(
                    f"it is damaged at byte {piece.offset:,}" + (piece.file and f" of {piece.file}")
                )
            progress(done := done + piece.nbytes)

    def read_at(self, start: int, into: memoryview) -> int:
        if not 0 <= start < self.nbytes:
            return 0
        number = bisect.bisect_right(self._starts, start) - 1
        piece, skipped = self.index.pieces[number], start - self._starts[number]
        return files.read_at(self._files[piece.file], piece.offset + skipped, into[: piece.nbytes - skipped])

    def read(self, offset: int, nbytes: int) -> memoryview:
        return memoryview(blocks.read_bytes(self, offset, min(nbytes, self.nbytes - offset)))

    def close(self) -> None:
        for file in self._files.values():
            file.close()


def open_snapshot(path: str, identity: str | None) -> contextlib.closing[SaveFile | io.FileIO]:
    """Open a spool's snapshot, or with `identity` that of the save which the host has verified."""
    if identity is None:
        return contextlib.closing(io.FileIO(path))
    save = SaveFile(path)
    if save.identity != identity:
        save.close()
        raise DeviceError("another save has taken its place meanwhile. Try again")
    return contextlib.closing(save)


def index_of(path: Path) -> Index | None:
    """Return a save's index, or None if there is no readable save at the path."""
    try:
        with open_file(path) as file:
            return read_index(file)
    except (DeviceError, OSError):
        return None
