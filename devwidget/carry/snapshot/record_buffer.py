"""The bytes of a record, while it is pickled and until it has left.

They can be as large as the objects themselves, so beyond a few they wait in a nameless file, which the system
keeps in memory only while it has room.
"""

import bisect
import contextlib
import os
import pickle
import struct
import sys
import tempfile
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from ...core.errors import ShortOfMemory
from ...core.meter import METER
from ...core.platform import files
from ...core.platform.memory import host_memory
from . import blocks, footprint

_CHUNK = 64 << 10  # as large as pickle's frames
_TRIFLE = 256
_IN_MEMORY, _BETWEEN_CHECKS = 16 << 20, 4 << 20
_MEMORY_MARGIN, _DISK_MARGIN = 64 << 20, 1 << 30
_BYTES = (pickle.BINBYTES, pickle.BINBYTES8)
_HEADERS = {
    **dict.fromkeys((pickle.BINBYTES, pickle.BINUNICODE), struct.Struct("<cI")),
    **dict.fromkeys((pickle.BINBYTES8, pickle.BINUNICODE8, pickle.BYTEARRAY8), struct.Struct("<cQ")),
}
"""The opcodes and layouts of what comes before a long value, which pickle then writes by itself."""


class Overflow:
    """The store for the chunks of all record buffers of one snapshot: memory at first, then a file."""

    def __init__(self) -> None:
        self._file: Any = None
        self._kept = self._end = 0
        self._next_check, self._has_disk = _IN_MEMORY, False

    def keep(self, data: memoryview, pickler: object) -> bytes | int:
        """Store a chunk. Return a copy of it, or else its offset in the file."""
        self._kept += data.nbytes
        if self._kept > self._next_check:
            self._next_check = self._kept + _BETWEEN_CHECKS
            self._check_room(data.nbytes, pickler)
        if self._has_disk:
            try:
                blocks.write_bytes(self._file, data)
            except OSError:
                self._has_disk, self._end = False, self._file.tell()
            else:
                self._end += data.nbytes
                return self._end - data.nbytes
        return bytes(data)

    def _check_room(self, coming: int, pickler: object) -> None:
        """Check for room on disk and in memory. Running out would end the very process with the variables."""
        folder = os.environ.get("DEVWIDGET_SPOOL") or tempfile.gettempdir()
        with contextlib.suppress(OSError):
            self._file = self._file or tempfile.TemporaryFile(buffering=0, dir=folder)  # noqa: SIM115
        self._has_disk = bool(self._file) and (files.free_bytes(Path(folder)) or 0) > coming + _DISK_MARGIN
        # The pickler's table of objects may double at any moment.
        needed = _MEMORY_MARGIN + 2 * sys.getsizeof(pickler) + (0 if self._has_disk else coming)
        if needed > (available := host_memory()[0]):
            raise ShortOfMemory.of("saving the rest of the variables", needed, available)

    def read(self, start: int, nbytes: int) -> bytearray:
        return blocks.read_bytes(getattr(self._file, "file", self._file), start, nbytes)

    def __del__(self) -> None:
        if self._file:
            self._file.close()


class _Chunk(NamedTuple):
    kept: bytes | int
    nbytes: int
    header: bytes = b""
    """The opcode of the long value that the chunk is. Without one, the chunk is a run of whole opcodes."""


class RecordBuffer:
    """The file-like object into which a record is pickled.

    Pickle writes every 64 KiB. Only then can a signal be handled, or a thread run, amid plain data.
    """

    __slots__ = ("_chunks", "_overflow", "_pickler", "_starts", "_tail")

    def __init__(self, overflow: Overflow, pickler: "weakref.ref[Any]") -> None:
        self._overflow, self._pickler = overflow, pickler
        self._chunks: list[_Chunk] = []
        self._starts = [0]
        self._tail = bytearray()

    def write(self, data: Any) -> None:
        if len(data) >= _CHUNK and (header := self._header_for(len(data))):
            self._flush()
            # The variable's own `bytes` cannot change, and need no copy.
            is_own = header in _BYTES and type(data) is bytes
            self._add(data if is_own else self._keep(data), len(data), header)
        else:
            if len(self._tail) >= _CHUNK:  # not sooner, since its end may be a long value's header
                self._flush()
            self._tail += data

    def _header_for(self, nbytes: int) -> bytes | None:
        tail = self._tail
        ends = (
            (code, form.unpack(tail[-form.size :]))
            for code, form in _HEADERS.items()
            if len(tail) >= form.size
        )
        return next((code for code, unpacked in ends if unpacked == (code, nbytes)), None)

    def _keep(self, data: Any) -> bytes | int:
        with memoryview(data) as view:
            return self._overflow.keep(view, self._pickler())

    def _flush(self) -> None:
        if tail := self._tail:
            self._tail = bytearray()
            self._add(self._keep(tail), len(tail))

    def _add(self, kept: bytes | int, nbytes: int, header: bytes = b"") -> None:
        self._chunks.append(_Chunk(kept, nbytes, header))
        self._starts.append(self._starts[-1] + nbytes)
        METER.add(nbytes)

    @property
    def nbytes(self) -> int:
        return self._starts[-1] + len(self._tail)

    def view(self, start: int, most: int) -> memoryview:
        """Return up to `most` bytes from `start` on. Several threads may do this at once."""
        number = bisect.bisect_right(self._starts, start) - 1
        skipped = start - self._starts[number]
        if number == len(self._chunks):
            return memoryview(self._tail[skipped : skipped + most])
        kept, nbytes, _ = self._chunks[number]
        if isinstance(kept, int):
            return memoryview(self._overflow.read(kept + skipped, min(most, nbytes - skipped)))
        return memoryview(kept)[skipped : skipped + most]

    def pieces(self) -> Iterator[bytes | bytearray]:
        """Yield all of the record, in the same pieces however it is kept."""
        if not self._chunks:
            yield self._tail
            return
        for start in range(0, self.nbytes, blocks.PIECE):
            piece, length = bytearray(), min(blocks.PIECE, self.nbytes - start)
            while len(piece) < length:
                piece += self.view(start + len(piece), length - len(piece))
            yield piece

    def opcodes(self) -> Iterator[bytes | bytearray]:
        """Yield the runs of whole opcodes, without the long strings between them."""
        for kept, nbytes, header in self._chunks:
            if not header:
                yield self._overflow.read(kept, nbytes) if isinstance(kept, int) else kept
        yield self._tail

    def checksum(self) -> bytes:
        return blocks.checksum_of(self.pieces()) if self._chunks else blocks.checksum(self._tail)

    def has_any(self, *texts: bytes) -> bool:
        if not self._chunks:
            return any(map(self._tail.__contains__, texts))
        overlap, before = max(map(len, texts)), b""
        for piece in self.pieces():
            seam = before + piece[:overlap]
            if any(text in piece or text in seam for text in texts):
                return True
            before = bytes(piece[-overlap:])
        return False

    def loaded_bytes(self) -> int:
        """Estimate how much memory it takes to load the record."""
        if not self._chunks:
            return len(self._tail) * footprint.USUAL_GROWTH if len(self._tail) > _TRIFLE else 0
        values = [chunk for chunk in self._chunks if chunk.header]
        runs = [start for start, chunk in zip(self._starts, self._chunks, strict=False) if not chunk.header]
        of_values = sum(chunk.nbytes for chunk in values)
        # A long string is read whole before it is decoded.
        passing = max((chunk.nbytes for chunk in values if chunk.header not in _BYTES), default=0)
        samples = (bytes(self.view(start, 2 * _CHUNK)) for start in footprint.spread(runs))
        return of_values + passing + footprint.of_opcodes(self.nbytes - of_values, samples)
