"""Writing a save. It takes its name only once it is whole and on the disk.

That needs nothing but `write`, `fsync` and `rename`, which network and synced folders have.
"""

import contextlib
import glob
import io
import os
import tempfile
import time
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from ....core import children
from ....core.platform import files
from .. import blocks
from ..blocks import Sink
from .format import HEADER, MAGIC, VERSION, About, Index, Piece, checksum

Cut = tuple[str, int]
"""A piece's checksum and size."""
_SMALL, _LARGEST_BUNDLE = 32 << 10, 256 << 10
_LARGEST_WRITE = 1 << 20  # a checkpoint cannot give way in the middle of one
_PARTIAL, _ABANDONED_SECONDS = ".partial", 24 * 3600


class Cutter:
    """A sink that cuts a snapshot into pieces where its parts end, and passes on the pieces that are new."""

    def __init__(self, sink: Sink, known: Collection[str]) -> None:
        self._sink, self._known, self._bundle = sink, set(known), bytearray()
        self.cuts: list[Cut] = []
        self.written = 0

    def write(self, data: memoryview) -> int:
        if data.nbytes >= _SMALL:
            self.flush()
            self._add(data)
        else:
            self._bundle += data
            # The content decides where a bundle ends, so one part that grows does not shift all later ones.
            is_end = len(self._bundle) > 1024 and blocks.checksum(data)[0] < 32
            if is_end or len(self._bundle) >= _LARGEST_BUNDLE:
                self.flush()
        return data.nbytes

    def flush(self) -> None:
        if self._bundle:
            self._add(memoryview(bytes(self._bundle)))
            self._bundle.clear()

    def _add(self, data: memoryview) -> None:
        self.cuts.append((key := checksum(data), data.nbytes))
        if key not in self._known:
            blocks.write_bytes(self._sink, data, _LARGEST_WRITE)
            self._known.add(key)
            self.written += data.nbytes


class SaveWriter:
    """The writer of one save.

    New pieces are appended to the file at `partial`, by this process or another.
    """

    def __init__(self, path: Path, earlier: Iterable[Piece] = ()) -> None:
        """Begin a save. `earlier` are pieces in files beside it, which need not be written again."""
        self.path, self.known = path, {piece.checksum: piece for piece in earlier}
        descriptor, self.partial = tempfile.mkstemp(_PARTIAL, self._prefix, path.parent)
        children.own_file(self.partial)
        try:
            with io.FileIO(descriptor, "w") as file:
                blocks.write_bytes(file, bytes(HEADER.size))
        except BaseException:
            self.close()
            raise

    @property
    def _prefix(self) -> str:
        return f".{self.path.name[:40]}."

    def append(self, data: memoryview) -> None:
        with io.FileIO(self.partial, "a") as file:
            blocks.write_bytes(file, data)

    def commit(self, about: About, cuts: Sequence[Cut]) -> Index:
        pieces, end = dict(self.known), HEADER.size
        for key, nbytes in cuts:
            if key not in pieces:
                pieces[key], end = Piece(key, nbytes, "", end), end + nbytes
        index = Index(about, [pieces[key] for key, _ in cuts])
        text = index.encode()
        # Opened anew, since only then does a network folder show what the other process has written.
        with io.FileIO(self.partial, "r+") as file:
            if file.seek(0, os.SEEK_END) != end:
                raise OSError(None, "the file does not have what was written to it")
            blocks.write_bytes(file, text)
            file.seek(0)
            blocks.write_bytes(file, HEADER.pack(MAGIC, VERSION, end, len(text), blocks.checksum(text)))
            files.sync(file.fileno())
        files.replace(self.partial, self.path)
        files.sync_folder(self.path.parent)
        self._remove_abandoned()
        return index

    def _remove_abandoned(self) -> None:
        """Remove what a power cut, or the end of a whole job, has left of earlier tries."""
        for old in self.path.parent.glob(f"{glob.escape(self._prefix)}*{_PARTIAL}"):
            with contextlib.suppress(OSError):
                if old.stat().st_mtime < time.time() - _ABANDONED_SECONDS:
                    old.unlink()

    def close(self) -> None:
        children.remove_file(self.partial)
