"""A snapshot: named objects that share one pickle memo, and the memory of their arrays.

Its bytes are the manifest's length, the manifest, the pickle stream, then the blocks of array memory.
They pass between two processes of one protocol version, and are never stored.
"""

import io
import pickle
import sys
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import IO, Any

from ..core.errors import DeviceError, describe
from ..frameworks.cargo import LOADERS_MODEL, Hold, Item, Source, Step, device_type, memory_at
from .packer import Packer
from .placement import Site

LENGTH_BYTES = 8
_PIECE = 1 << 26  # small enough for an interrupt to be felt at once
_RECURSION_LIMIT = 16000


class Culprits(DeviceError):
    """Some of the named objects cannot be saved or loaded."""

    def __init__(self, reasons: Mapping[str, str]) -> None:
        super().__init__("; ".join(f"{name}: {reason}" for name, reason in reasons.items()))
        self.reasons = dict(reasons)


@dataclass
class Block:
    """Items whose memory overlaps share one block."""

    start: int
    nbytes: int
    misalignment: int = 0


@dataclass
class Manifest:
    source: Site
    names: list[str]
    items: list[Item]
    buffers: list[int]
    """The items that stand for other libraries' protocol 5 buffers, in their order."""
    stream_bytes: int
    record_ends: list[int] | None = None
    """Where each object's pickle and buffers end, if they share no memo."""
    blocks: list[Block] = field(default_factory=list)
    extra: dict[str, Any] = field(default_factory=dict)


class Snapshot:
    def __init__(
        self,
        objects: Mapping[str, object],
        site: Site,
        *,
        namespace: dict[str, Any] | None = None,
        last_steps: Iterable[Step] = (),
        kept: Iterable[Hashable] = (),
        apart: bool = False,
        as_copy: bool = True,
    ) -> None:
        """With `apart`, each object can be loaded alone, to find all that cannot. Aliasing is then lost.

        Unless `as_copy`, the objects take over the originals' duties, such as deleting a temporary folder.
        """
        self.hold = hold = Hold(as_copy)
        self._stream = io.BytesIO()
        packer = Packer(self._stream, hold, namespace)
        reasons: dict[str, str] = {}
        ends: list[int] = []
        limit = sys.getrecursionlimit()
        sys.setrecursionlimit(max(limit, _RECURSION_LIMIT))
        try:
            for hold.variable, value in objects.items():
                try:
                    packer.dump(value)
                except Exception as error:
                    reasons[hold.variable] = describe(error)
                    packer.clear_memo()  # it now lists objects that were never written
                if apart:
                    packer.clear_memo()
                    ends += [self._stream.tell(), len(packer.buffers)]
            if reasons:
                raise Culprits(reasons)
            hold.variable = ""
            packer.dump(([*last_steps, *hold.after_load], list(hold.device_holders)))
        finally:
            sys.setrecursionlimit(limit)
        _annotate(hold, kept)
        if site.name is None:  # no device was selected, so the tensors tell which one is in use
            used = next(
                (one.origin for one in hold.items if one.framework == "torch" and one.origin != "cpu"), None
            )
            site = Site(f"{device_type(used)}:0" if used else site.torch, site.jax, site.hardware)
        self.manifest = Manifest(
            site, list(objects), hold.items, packer.buffers, self._stream.tell(), ends or None
        )
        self._sources = _lay_out(hold, self.manifest.blocks)
        self._header = b""

    @property
    def nbytes(self) -> int:
        return (
            len(self._head())
            + self.manifest.stream_bytes
            + sum(block.nbytes for block in self.manifest.blocks)
        )

    def _head(self) -> bytes:
        if not self._header:
            manifest = pickle.dumps(self.manifest, protocol=5)
            self._header = len(manifest).to_bytes(LENGTH_BYTES, "little") + manifest
        return self._header

    def write(self, file: IO[bytes]) -> None:
        """Device memory passes through the host one array at a time."""
        _write_all(file, memoryview(self._head()))
        _write_all(file, memoryview(self._stream.getvalue()))
        for block, (source, variable) in zip(self.manifest.blocks, self._sources, strict=True):
            try:
                memory = source.fetch() if source.fetch else memory_at(source.address or 0, block.nbytes)
            except Exception as error:
                raise Culprits({variable: f"it cannot be read from its device ({describe(error)})"}) from None
            if memory.nbytes != block.nbytes:
                raise Culprits({variable: "it changed its size while it was being saved"})
            _write_all(file, memory)

    def to_bytes(self) -> bytes:
        file = io.BytesIO()
        self.write(file)
        # This does not copy. A getbuffer() view that a traceback keeps can crash Python 3.12's collector.
        return file.getvalue()


def _write_all(file: IO[bytes], memory: memoryview) -> None:
    written = 0
    while written < memory.nbytes:
        written += file.write(memory[written : written + _PIECE])


def _annotate(hold: Hold, kept: Iterable[Hashable]) -> None:
    for parameters, arrays in hold.loaders_models:
        # A collator may hold the very model that the notebook trains.
        if not parameters & hold.trained:
            hold.host_data.update(dict.fromkeys(arrays, LOADERS_MODEL))
    for key, reason in hold.host_data.items():
        if key in hold.index:
            hold.items[hold.index[key]].host_data = reason
    for key, leader in hold.follows.items():
        if key in hold.index:
            hold.items[hold.index[key]].follows = hold.index.get(leader)
    for key in kept:
        if key in hold.index:
            hold.items[hold.index[key]].kept = True


def _lay_out(hold: Hold, blocks: list[Block]) -> list[tuple[Source, str]]:
    """Give each item its block, and return where each block's memory comes from."""
    firsts: list[tuple[Source, str]] = []
    start = end = 0
    for item, source in sorted(
        zip(hold.items, hold.sources, strict=True), key=lambda pair: pair[1].address or 0
    ):
        address = source.address or 0
        if address and address < end:
            blocks[-1].nbytes = max(blocks[-1].nbytes, address - start + item.nbytes)
        else:
            start = address
            blocks.append(
                Block(blocks[-1].start + blocks[-1].nbytes if blocks else 0, item.nbytes, address % 64)
            )
            firsts.append((source, item.variable))
        end = start + blocks[-1].nbytes if address else 0
        item.block, item.offset = len(blocks) - 1, address - start
    return firsts
