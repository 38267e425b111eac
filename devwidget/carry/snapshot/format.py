"""The snapshot's layout: a header, the manifest as JSON, the records, then the blocks of array memory.

It is written front to back, and all that a reader needs comes before the blocks, so it can stream.
docs/internals/formats.md describes it for readers of the bytes.
"""

import json
import struct
from collections.abc import Callable
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from ... import carriers
from ...core.errors import DeviceError
from ..api import Item, Purpose, StateKey
from ..devices.placement import DeviceMap, belongs_on_accelerator
from ..modules.own_modules import ModuleFile
from ..modules.sources import Uses
from ..setup import Setup
from . import blocks, migrations
from .blocks import File

T = TypeVar("T")
VERSION = 2
_LARGEST_MANIFEST = 1 << 30
_MAGIC = b"devwidget snapshot\n"
_HEADER = struct.Struct(f"<{len(_MAGIC)}sIQ8s")  # and the version, the manifest's length and its checksum


class Entry(Struct, frozen=True, omit_defaults=True):
    """A variable, or with a `carrier` a piece of library state, or with a `module` one of its globals."""

    name: str
    record: int
    carrier: str | None = None
    module: str | None = None
    kind: str = ""
    which: str = ""

    @property
    def key(self) -> StateKey:
        """The key of a piece of library state."""
        return StateKey(self.kind, self.name, self.which)

    @property
    def is_librarys_work(self) -> bool:
        return self.carrier == "changes" and carriers.named(self.carrier).holds_work(self.key)

    @property
    def own_name(self) -> str:
        """The entry's name without that of its module."""
        return self.name.removeprefix(f"{self.module}.") if self.module else self.name


class Record(Struct, frozen=True, omit_defaults=True):
    """A series of pickles with a shared memo: one for each entry, then one for each follow-up."""

    nbytes: int
    checksum: str
    follow_ups: list[str] = []
    """The name of the entry that each follow-up is for."""
    buffers: list[int] = []
    """The items that stand for other libraries' protocol 5 buffers, in their order."""
    loaded: int = 0
    """About how much memory the record's objects take. 0 if that is little, or is not known."""


class Block(Struct, omit_defaults=True):
    """A stretch of array memory. Items whose memory overlaps share one block."""

    nbytes: int
    misalignment: int = 0


class Notes(Struct, omit_defaults=True):
    """What a notebook remembers from one switch to the next. A label names a place that holds a device."""

    left: dict[str, str] = {}
    left_earlier: dict[str, str] = {}
    remarks: dict[str, list[str]] = {}
    sources: dict[str, tuple[list[str], int | None]] = {}
    deliberate: list[str] = []
    kept: list[str] = []
    moved: list[str] = []
    held_back: list[str] = []
    retargeted: bool = False
    visited: list[str] = []
    ends_steps: bool = False
    """The fields from `moved` to here are those of the bridge's `SwitchEffects`."""
    unselected_device: str = "cpu"
    """Where the notebook kept its tensors when it last had no device selected."""
    homes: dict[str, tuple[str, str]] = {}
    """For some labels, the device that a switch has put in, and the card that they named before."""
    to_retarget: list[str] = []
    """The paths that the user has given with --retarget."""
    changed: dict[str, str] = {}
    """For each label that a switch has retargeted, the device that it has put in."""
    listed: list[str] = []
    """The labels that a summary has listed as left alone."""
    idle: list[str] = []
    """The labels whose owners have no tensor on the device that they name."""
    earlier_cells: Uses | None = None
    """What the cells of another kernel have said about libraries, if a save has brought their work."""
    hash_of_text: int | None = None
    """The hash of a sample text, in the process that made the snapshot."""
    hashing: list[str] = []
    """The places in the user's code that call `hash`, and that no summary has named."""
    hashing_told: list[str] = []
    """The places that call `hash`, and that a summary has named."""
    sets_environment: bool = False
    """Whether a call's code may set an environment variable."""


class Manifest(Struct):
    """The table of contents of a snapshot."""

    source: DeviceMap
    entries: list[Entry]
    """The entries, in the order in which they are loaded."""
    records: list[Record]
    items: list[Item]
    blocks: list[Block]
    has_destructors: bool
    unsaved: dict[str, str]
    """By label, why a piece of library state is missing."""
    modules: dict[str, ModuleFile] = {}
    """The user's modules that are in the snapshot by value."""
    imported: dict[str, ModuleFile] = {}
    """The user's compiled modules, which only an import can make."""
    setup: Setup | None = None
    notes: Notes = msgspec.field(default_factory=Notes)
    purpose: Purpose = Purpose.SWITCH
    code_sources: int | None = None
    """The number of the block with the source texts of a save's code."""

    @property
    def path_roots(self) -> list[str]:
        """The modules with which a path may begin: the user's, and the libraries that hold work."""
        held = (entry.name.partition(".")[0] for entry in self.entries if entry.is_librarys_work)
        return list(dict.fromkeys([*self.modules, *held]))

    @property
    def variables(self) -> list[str]:
        return [entry.name for entry in self.entries if not (entry.carrier or entry.module)]

    @property
    def owners(self) -> dict[str, list[str]]:
        """For each framework, the variables with arrays of its that belong on an accelerator."""
        users_entries = {entry.name for entry in self.entries if not entry.carrier}
        by_framework: dict[str, dict[str, None]] = {}
        for item in self.items:
            if item.variable in users_entries and belongs_on_accelerator(item, self.source):
                by_framework.setdefault(item.framework, {})[item.variable] = None
        return {framework: list(names) for framework, names in by_framework.items()}

    def encode(self) -> bytes:
        """Return the snapshot's header, followed by this manifest."""
        text = json.dumps(msgspec.to_builtins(self), separators=(",", ":")).encode()
        return _HEADER.pack(_MAGIC, VERSION, len(text), blocks.checksum(text)) + text


def read_manifest(file: File) -> tuple[Manifest, int]:
    """Return a snapshot's manifest, and the offset of its records. Nothing in the snapshot runs."""
    size = blocks.size_of(file)
    if size < _HEADER.size or blocks.read_bytes(file, 0, len(_MAGIC)) != _MAGIC:
        raise DeviceError("this is not a snapshot")
    _, version, length, expected = _HEADER.unpack(blocks.read_bytes(file, 0, _HEADER.size))
    if not 1 <= version <= VERSION:
        raise DeviceError(
            f"the snapshot has format {version}, and this devwidget reads up to {VERSION}. Upgrade it"
        )
    start = _HEADER.size + length
    text = (
        blocks.read_bytes(file, _HEADER.size, length) if start <= size and length < _LARGEST_MANIFEST else b""
    )
    manifest = decode(text, expected, Manifest, migrations.from_version_1 if version == 1 else None)
    if manifest is None or not _is_consistent(manifest):
        raise DeviceError("the snapshot's manifest is damaged")
    if start + body_bytes(manifest) > size:
        raise DeviceError("the snapshot ends too early")
    return manifest, start


def decode(
    text: bytes | bytearray, checksum: bytes, kind: type[T], migrate: Callable[[Any], None] | None = None
) -> T | None:
    """Decode JSON, which `migrate` may first bring up to date. Return None if it is damaged."""
    if blocks.checksum(text) != checksum:
        return None
    try:
        fields = json.loads(text)
        if migrate:
            migrate(fields)
        return msgspec.convert(fields, kind)
    except (ValueError, RecursionError, LookupError, TypeError, AttributeError):
        return None


def _is_consistent(manifest: Manifest) -> bool:
    """Whether each index and offset in a manifest leads to something that it has."""
    sizes, items = [block.nbytes for block in manifest.blocks], range(len(manifest.items))
    return (
        all(0 <= size < 1 << 60 for size in (*sizes, *(record.nbytes for record in manifest.records)))
        and all(entry.record in range(len(manifest.records)) for entry in manifest.entries)
        and all(number in items for record in manifest.records for number in record.buffers)
        and (manifest.code_sources is None or manifest.code_sources in range(len(sizes)))
        and all(
            item.block in range(len(sizes))
            and 0 <= item.offset <= item.offset + item.nbytes <= sizes[item.block]
            and (item.follows is None or item.follows in items)
            for item in manifest.items
        )
    )


def body_bytes(manifest: Manifest) -> int:
    stored = sum(blocks.stored_bytes(block.nbytes) for block in manifest.blocks)
    return stored + sum(record.nbytes for record in manifest.records)
