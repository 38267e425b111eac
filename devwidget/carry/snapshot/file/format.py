"""A save's layout: a header, pieces of a snapshot, and an index that says how to put them together.

A checkpoint is a save whose index also refers to pieces in earlier files beside it.
docs/internals/formats.md describes it for readers of the bytes.
"""

import io
import json
import os
import re
import stat
import struct

import msgspec
import xxhash
from msgspec import Struct

from ....core.errors import DeviceError
from ....core.platform import files
from .. import blocks
from ..format import decode

VERSION = 1
SUFFIX = ".devwidget"
MAGIC = b"devwidget save\n"
HEADER = struct.Struct(f"<{len(MAGIC)}sIQQ8s")  # and the version, and the index's offset, length and checksum
EARLIER_FILE = re.compile(rf"\d{{6,12}}{re.escape(SUFFIX)}", re.ASCII)
_LARGEST_INDEX = 64 << 20  # enough for terabytes


class Piece(Struct, frozen=True, array_like=True):
    """A stretch of the snapshot, and where it is stored."""

    checksum: str
    nbytes: int
    file: str
    """The name of the earlier file with the piece, or empty for the file that has the index."""
    offset: int


class Settings(Struct, frozen=True, omit_defaults=True):
    """The user's choices that a snapshot does not hold."""

    env: dict[str, str | None] = {}
    local: list[str] = []
    """The names in `env` whose values hold paths of the installation that saved."""
    secrets: list[str] = []
    """The names of the environment variables that were left out as secrets."""
    hash_seed: str | None = None
    guard: str = "warn"
    plugins: dict[str, str] = {}
    groups: dict[str, str] = {}
    default_group: str | None = None
    setup_cells: dict[str, str] = {}
    folder: str | None = None
    """The working folder, unless it was the one that the kernel had started in."""


class About(Struct, frozen=True):
    """What a save says about itself, which can be read without loading it."""

    kernel: str
    """A random name for the kernel that saved."""
    time: float
    cell: int
    device: str | None
    """The device spec with its options, if one was selected."""
    variables: int
    settings: Settings
    largest: list[str] = []
    """The names of a few variables, by which a person can tell two saves apart."""
    process: str = ""
    """The process of the kernel that saved."""
    earlier_kernels: list[str] = []
    """The kernels whose objects, with their clean-up, the saving kernel had taken over from saves."""
    mapped_files: dict[str, str] = {}
    """The fingerprint of each file that an array is mapped from."""


class Index(Struct, frozen=True):
    about: About
    pieces: list[Piece]

    @property
    def nbytes(self) -> int:
        """The size of the snapshot."""
        return sum(piece.nbytes for piece in self.pieces)

    def encode(self) -> bytes:
        return json.dumps(msgspec.to_builtins(self), separators=(",", ":")).encode()


def checksum(data: bytes | bytearray | memoryview) -> str:
    """Return a piece's checksum.

    Equal ones count as the same piece, so it is longer than a snapshot's own.
    """
    return xxhash.xxh3_128_hexdigest(data)


def open_file(path: str | os.PathLike[str]) -> io.FileIO:
    """Open a regular file for reading, without waiting for a pipe or reading from a device."""
    try:
        descriptor = os.open(path, os.O_RDONLY | files.WITHOUT_WAITING)
    except OSError as error:
        raise DeviceError(f"it cannot be read ({error.strerror})") from None
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise DeviceError("it is not a file")
    return io.FileIO(descriptor)


def read_index(file: io.FileIO) -> Index:
    """Read and check a save's index. No size that the file claims is believed beyond the file's own."""
    size = blocks.size_of(file)
    head = bytes(blocks.read_bytes(file, 0, min(size, HEADER.size)))
    if not (head and MAGIC.startswith(head[: len(MAGIC)])):
        raise DeviceError("it is empty" if not head else "it is not a save of devwidget's")
    if size < HEADER.size:
        raise DeviceError("it is cut short")
    _, version, start, length, expected = HEADER.unpack(head)
    if version > VERSION:
        raise DeviceError(
            f"it has format {version}, and this devwidget reads up to {VERSION}. Upgrade devwidget to open it"
        )
    if version and start + length > size:
        raise DeviceError(f"it is cut short: it has {size:,} of {start + length:,} bytes")
    is_plausible = version and start + length == size and length <= _LARGEST_INDEX
    index = decode(blocks.read_bytes(file, start, length), expected, Index) if is_plausible else None
    if index is None or not all(_is_possible(piece, start) for piece in index.pieces):
        raise DeviceError("its index is damaged")
    return index


def _is_possible(piece: Piece, index_start: int) -> bool:
    is_in_place = (
        EARLIER_FILE.fullmatch(piece.file) if piece.file else piece.offset + piece.nbytes <= index_start
    )
    return bool(is_in_place) and HEADER.size <= piece.offset < 1 << 60 and 0 < piece.nbytes <= blocks.PIECE
