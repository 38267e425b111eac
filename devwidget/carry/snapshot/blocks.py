"""Writing and reading blocks of array memory. Each piece of a block is followed by its checksum."""

import contextlib
import io
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Protocol

import xxhash

from ...core.errors import DeviceError
from ...core.meter import METER
from ...core.platform import files

PIECE = 8 << 20  # small enough for an interrupt to be felt at once
_CHECKSUM_BYTES = 8
MAX_THREADS = 8


class Sink(Protocol):
    def write(self, data: memoryview, /) -> int: ...


class Scattered(Protocol):
    """A snapshot whose bytes do not stand in one row."""

    nbytes: int

    def read_at(self, start: int, into: memoryview) -> int:
        """Read from an offset, and return the number of bytes read. Several threads may do this at once."""


class Sliceable(Protocol):
    """A block's memory, or what copies it from a device piece by piece."""

    @property
    def nbytes(self) -> int: ...
    def __getitem__(self, stretch: slice, /) -> memoryview: ...


File = io.RawIOBase | io.BytesIO | Scattered


def size_of(file: File) -> int:
    return file.seek(0, io.SEEK_END) if isinstance(file, io.RawIOBase | io.BytesIO) else file.nbytes


def checksum(data: bytes | bytearray | memoryview) -> bytes:
    return xxhash.xxh3_64_digest(data)


def stored_bytes(nbytes: int) -> int:
    return nbytes + _CHECKSUM_BYTES * len(range(0, nbytes, PIECE))


def is_checksum(offset: int, stored: int) -> bool:
    """Whether a checksum stands at this offset in a block of this stored size."""
    return offset % (PIECE + _CHECKSUM_BYTES) >= PIECE or offset >= stored - _CHECKSUM_BYTES


def stored_at(piece_from: Callable[[int], memoryview], offset: int) -> memoryview:
    """Return what `write` puts at this offset, up to the end of that piece or that checksum."""
    number, within = divmod(offset, PIECE + _CHECKSUM_BYTES)
    piece = piece_from(number * PIECE)
    return piece[within:] if within < piece.nbytes else memoryview(checksum(piece))[within - piece.nbytes :]


def write_bytes(sink: Sink, data: bytes | bytearray | memoryview, most: int = PIECE) -> None:
    rest = memoryview(data)
    while rest:
        rest = rest[sink.write(rest[:most]) :]


def write(sink: Sink, memory: Sliceable) -> None:
    for offset in range(0, memory.nbytes, PIECE):
        piece = memory[offset : offset + PIECE]
        write_bytes(sink, piece)
        write_bytes(sink, checksum(piece))
        METER.add(piece.nbytes)


def read(file: File, start: int, memory: memoryview) -> None:
    """Read a block, with several threads: in fresh memory, page faults cost more than the copy itself."""

    def read_from(offset: int) -> None:
        read_piece(file, start, offset, memory[offset : offset + PIECE])

    offsets = range(0, memory.nbytes, PIECE)
    if len(offsets) < 2:
        list(map(read_from, offsets))
        return
    files.ask_for_huge_pages(memory)
    with threads_for(file) as threads:
        list(threads.map(read_from, offsets))


def read_piece(file: File, start: int, offset: int, piece: memoryview) -> None:
    """Read and check the piece at an offset of the block that begins at `start`."""
    at = start + stored_bytes(offset)
    read_into(file, at, piece)
    if checksum(piece) != read_bytes(file, at + piece.nbytes, _CHECKSUM_BYTES):
        raise DeviceError("its data in the snapshot is damaged")
    METER.add(piece.nbytes)


@contextlib.contextmanager
def threads_for(file: File) -> Iterator[ThreadPoolExecutor]:
    """Give as many threads as may read a file at once. After an interrupt they begin nothing more."""
    threads = ThreadPoolExecutor(1 if isinstance(file, io.BytesIO) else min(MAX_THREADS, os.cpu_count() or 1))
    try:
        yield threads
    finally:
        threads.shutdown(cancel_futures=True)


class Span(io.RawIOBase):
    """A stretch of a snapshot, as a file of its own."""

    def __init__(self, file: File, start: int, nbytes: int) -> None:
        self._file, self._position, self._end = file, start, start + nbytes

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        memory = memoryview(buffer)[: min(self._end - self._position, PIECE)]
        read_into(self._file, self._position, memory)
        self._position += memory.nbytes
        METER.add(memory.nbytes)
        return memory.nbytes


def checksum_of(pieces: Iterable[bytes | bytearray | memoryview]) -> bytes:
    """Return the checksum that the pieces would have if they were joined."""
    digest = xxhash.xxh3_64()
    for piece in pieces:
        digest.update(piece)
    return digest.digest()


def pieces_at(file: File, start: int, nbytes: int) -> Iterator[memoryview]:
    """Yield a stretch of a file in pieces, each of which overwrites the memory of the one before."""
    memory = memoryview(bytearray(min(nbytes, PIECE)))
    for offset in range(0, nbytes, PIECE):
        read_into(file, start + offset, piece := memory[: nbytes - offset])
        yield piece


def read_bytes(file: File, start: int, nbytes: int) -> bytearray:
    memory = bytearray(nbytes)
    read_into(file, start, memoryview(memory))
    return memory


def read_into(file: File, start: int, memory: memoryview) -> None:
    while memory:
        if isinstance(file, io.BytesIO):
            file.seek(start)
            count = file.readinto(memory)
        elif isinstance(file, io.RawIOBase):
            count = files.read_at(file, start, memory)
        else:
            count = file.read_at(start, memory)
        if not count:
            raise DeviceError("the snapshot ends too early")
        start, memory = start + count, memory[count:]
