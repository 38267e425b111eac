"""Loading a snapshot."""

import collections
import contextlib
import ctypes
import io
import pickle
from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace
from typing import Any, TypeVar

from ..core.errors import describe
from ..frameworks.cargo import UNLOADING, DeviceHolder
from ..frameworks.jax import default_backend
from . import placement
from .placement import Site
from .reading import read_into
from .snapshot import LENGTH_BYTES, Culprits, Manifest

T = TypeVar("T")


class Unloader:
    def __init__(
        self, file: io.RawIOBase | io.BytesIO, site: Site, namespace: dict[str, Any], *, to_host: bool = False
    ) -> None:
        self._file, self.namespace, self.to_host = file, namespace, to_host
        length = int.from_bytes(self._bytes(0, LENGTH_BYTES), "little")
        self.manifest: Manifest = pickle.loads(self._bytes(LENGTH_BYTES, length))
        self._stream_start = LENGTH_BYTES + length
        self.items = self.manifest.items
        self.site = site
        self.berths = placement.berths(self.items, self.manifest.source, site)
        pairs = zip(self.items, self.berths, strict=True)
        self._on_cpu = collections.Counter(item.block for item, berth in pairs if berth.device == "cpu")
        self.device_holders: list[DeviceHolder] = []
        self._made: dict[Hashable, Any] = {}

    def load(self) -> None:
        """Put each object in the namespace as it arrives, since a later one's class may need it."""
        stream = self._bytes(self._stream_start, self.manifest.stream_bytes)
        with self._current():
            if self.manifest.record_ends:
                raise Culprits(self._failures(stream, self.manifest.record_ends))
            unpickler = pickle.Unpickler(io.BytesIO(stream), buffers=self._buffers(0))
            for name in self.manifest.names:
                try:
                    self.namespace[name] = unpickler.load()
                except Exception as error:
                    raise Culprits({name: _explain(error)}) from error
            steps, self.device_holders = unpickler.load()
            for step, arguments in steps:
                step(*arguments)

    def _failures(self, stream: bytearray, ends: list[int]) -> dict[str, str]:
        reasons = {}
        starts = [0, 0, *ends]
        for number, name in enumerate(self.manifest.names):
            record = stream[starts[2 * number] : ends[2 * number]]
            try:
                self.namespace[name] = pickle.loads(record, buffers=self._buffers(starts[2 * number + 1]))
            except Exception as error:
                reasons[name] = _explain(error)
        return reasons

    @contextlib.contextmanager
    def _current(self) -> Iterator[None]:
        token = UNLOADING.set(self)
        try:
            yield
        finally:
            UNLOADING.reset(token)
            self._made.clear()

    def _buffers(self, first: int) -> Iterator[bytearray]:
        for index in self.manifest.buffers[first:]:
            memory = bytearray(self.items[index].nbytes)
            self.read(index, memoryview(memory))
            yield memory

    def destination(self, framework: str) -> str:
        return self.site.device(framework)

    def source(self, framework: str) -> str:
        return self.manifest.source.device(framework)

    def read(self, index: int, into: memoryview) -> None:
        item = self.items[index]
        read_into(self._file, self._block_start(item.block) + item.offset, into)

    def shared(self, index: int) -> memoryview | None:
        item = self.items[index]
        if self.berths[index].device != "cpu" or self._on_cpu[item.block] < 2 or not item.nbytes:
            return None
        memory = self.once(("block", item.block), lambda: self._read_block(item.block))
        return memory[item.offset : item.offset + item.nbytes]

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        if key not in self._made:
            self._made[key] = make()
        made: T = self._made[key]
        return made

    def _read_block(self, number: int) -> memoryview:
        block = self.manifest.blocks[number]
        padded = bytearray(block.nbytes + 64)
        start = (block.misalignment - ctypes.addressof(ctypes.c_char.from_buffer(padded))) % 64
        memory = memoryview(padded)[start : start + block.nbytes]
        read_into(self._file, self._block_start(number), memory)
        return memory

    def _block_start(self, number: int) -> int:
        return self._stream_start + self.manifest.stream_bytes + self.manifest.blocks[number].start

    def _bytes(self, start: int, nbytes: int) -> bytearray:
        memory = bytearray(nbytes)
        read_into(self._file, start, memoryview(memory))
        return memory


def unselected_site(torch_device: str, needs_jax: bool) -> Site:
    """Where arrays go in a process that has no target, and so uses JAX's own choice."""
    site = Site(torch_device)
    return replace(site, jax=default_backend()) if needs_jax else site


def _explain(error: Exception) -> str:
    if isinstance(error, ModuleNotFoundError):
        return f"it needs the module {error.name}, which cannot be imported there"
    return describe(error)
