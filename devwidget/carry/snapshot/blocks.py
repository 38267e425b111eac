"""Blocks of array memory. Each piece of one is followed by its checksum."""

import io
import os
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol

import xxhash

from ...core.errors import DeviceError
from ...core.platform import files

PIECE = 8 << 20  # small enough for an interrupt to be felt at once
_CHECKSUM_BYTES = 8
_MAX_THREADS = 4


class Sink(Protocol):
    def write(self, data: memoryview, /) -> int: ...


class Scattered(Protocol):
    """A snapshot whose bytes do not stand in one row."""

    nbytes: int

    def read_at(self, start: int, into: memoryview) -> int:
        """Several threads may do this at once. Returns the number of bytes read."""


File = io.RawIOBase | io.BytesIO | Scattered


def size_of(file: File) -> int:
    return file.seek(0, io.SEEK_END) if isinstance(file, io.RawIOBase | io.BytesIO) else file.nbytes


def checksum(data: bytes | bytearray | memoryview) -> bytes:
    return xxhash.xxh3_64_digest(data)


def stored_bytes(nbytes: int) -> int:
    return nbytes + _CHECKSUM_BYTES * len(range(0, nbytes, PIECE))


def write_bytes(sink: Sink, data: bytes | memoryview, most: int = PIECE) -> None:
    rest = memoryview(data)
    while rest:
        rest = rest[sink.write(rest[:most]) :]


def write(sink: Sink, memory: memoryview) -> None:
    for offset in range(0, memory.nbytes, PIECE):
        piece = memory[offset : offset + PIECE]
        write_bytes(sink, piece)
        write_bytes(sink, checksum(piece))


def read(file: File, start: int, memory: memoryview) -> None:
    """Into fresh memory, where page faults cost more than the copy itself."""

    def read_piece(offset: int) -> None:
        piece, at = memory[offset : offset + PIECE], start + stored_bytes(offset)
        read_into(file, at, piece)
        if checksum(piece) != read_bytes(file, at + piece.nbytes, _CHECKSUM_BYTES):
            raise DeviceError("its data in the snapshot is damaged")

    offsets = range(0, memory.nbytes, PIECE)
    if len(offsets) < 2 or isinstance(file, io.BytesIO):
        list(map(read_piece, offsets))
        return
    files.ask_for_huge_pages(memory)
    with ThreadPoolExecutor(min(_MAX_THREADS, os.cpu_count() or 1)) as threads:
        list(threads.map(read_piece, offsets))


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
