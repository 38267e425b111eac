"""The snapshot's layout: a header, the manifest as JSON, the records, then the blocks of array memory.

It is written front to back, and all that a reader needs comes before the blocks, so it can stream.
docs/development.md describes it for readers of the bytes.
"""

import io
import json
import struct

import msgspec
from msgspec import Struct

from ...core.errors import DeviceError
from ...frameworks.carrier import Item
from ..modules.own import ModuleFile
from ..placement import DeviceMap
from ..setup import Setup
from . import blocks
from .blocks import File

VERSION = 1
_MAGIC = b"devwidget snapshot\n"
_HEADER = struct.Struct(f"<{len(_MAGIC)}sIQ8s")  # and the version, the manifest's length and its checksum


class Entry(Struct, frozen=True, omit_defaults=True):
    """A variable. With a `carrier`, a piece of library state; with a `module`, one of its globals."""

    name: str
    record: int
    carrier: str | None = None
    module: str | None = None


class Record(Struct, frozen=True, omit_defaults=True):
    """Pickles with one memo: one for each of its entries, then one for each follow-up."""

    nbytes: int
    checksum: str
    follow_ups: list[str] = []
    """The entry that each is for."""
    buffers: list[int] = []
    """The items that stand for other libraries' protocol 5 buffers, in their order."""


class Block(Struct, omit_defaults=True):
    """Items whose memory overlaps share one block."""

    nbytes: int
    misalignment: int = 0


class Notes(Struct, omit_defaults=True):
    """What a notebook remembers from one switch to the next. Labels are those of names of a device."""

    left: dict[str, str] = {}
    left_earlier: dict[str, str] = {}
    cut_graphs: list[str] = []
    remarks: dict[str, list[str]] = {}
    sources: dict[str, tuple[list[str], int | None]] = {}
    deliberate: list[str] = []
    kept: list[str] = []
    moved: list[str] = []
    retargeted: bool = False
    unselected_device: str = "cpu"
    """Where the notebook kept its tensors when it last had no device selected."""


class Manifest(Struct):
    source: DeviceMap
    entries: list[Entry]
    """In the order in which they are loaded."""
    records: list[Record]
    items: list[Item]
    blocks: list[Block]
    has_destructors: bool
    unsaved: dict[str, str]
    """Why each of some pieces of library state is missing."""
    modules: dict[str, ModuleFile] = {}
    """The user's modules that are in it."""
    imported: dict[str, ModuleFile] = {}
    """Those that are to be imported again."""
    setup: Setup | None = None
    notes: Notes = msgspec.field(default_factory=Notes)

    @property
    def variables(self) -> list[str]:
        return [entry.name for entry in self.entries if not (entry.carrier or entry.module)]

    def encode(self) -> bytes:
        """With the header before it."""
        text = json.dumps(msgspec.to_builtins(self), separators=(",", ":")).encode()
        return _HEADER.pack(_MAGIC, VERSION, len(text), blocks.checksum(text)) + text


def read_manifest(file: File) -> tuple[Manifest, int]:
    """And where the records begin. Nothing in the snapshot runs."""
    size = file.seek(0, io.SEEK_END)
    if size < _HEADER.size or blocks.read_bytes(file, 0, len(_MAGIC)) != _MAGIC:
        raise DeviceError("this is not a snapshot")
    _, version, length, expected = _HEADER.unpack(blocks.read_bytes(file, 0, _HEADER.size))
    if version != VERSION:
        raise DeviceError(
            f"the snapshot has format {version}, and this devwidget reads {VERSION}. Upgrade it"
        )
    start = _HEADER.size + length
    if start > size or blocks.checksum(text := blocks.read_bytes(file, _HEADER.size, length)) != expected:
        raise DeviceError("the snapshot's manifest is damaged")
    manifest = msgspec.convert(json.loads(text), Manifest)
    if start + body_bytes(manifest) > size:
        raise DeviceError("the snapshot ends too early")
    return manifest, start


def body_bytes(manifest: Manifest) -> int:
    stored = sum(blocks.stored_bytes(block.nbytes) for block in manifest.blocks)
    return stored + sum(record.nbytes for record in manifest.records)
