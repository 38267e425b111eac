"""The reference's record of each module's calls. It is a file, since it may be larger than memory."""

import functools
import os
import pickle
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, BinaryIO

import xxhash

from .torch_modules import Contents
from .tracer import Tracer, Values

_OFFSET_BYTES = 8


@dataclass(frozen=True, slots=True)
class Stored:
    """Where the file has a tensor's bytes."""

    dtype: str
    shape: tuple[int, ...]
    checksum: int
    offset: int
    nbytes: int

    def equals(self, contents: Contents | None) -> bool:
        return (
            contents is not None
            and (contents.dtype, contents.shape) == (self.dtype, self.shape)
            and xxhash.xxh3_128_intdigest(contents.data) == self.checksum
        )

    def read(self, file: BinaryIO) -> Contents:
        data = bytearray(self.nbytes)
        file.seek(self.offset)
        file.readinto(data)  # type: ignore[attr-defined]
        return Contents(self.dtype, self.shape, memoryview(data))


@dataclass(frozen=True, slots=True)
class Point:
    """A module's entry or exit."""

    values: dict[str, Stored | float | None]
    """The values by their paths. None stands for a tensor that cannot be read."""
    cpu_random_state: Stored
    has_drawn: bool
    """Whether the code since the last point has drawn random numbers."""


@dataclass(slots=True)
class RecordedCall:
    """One call of a module. The outermost stands for the compared code itself, and has no points."""

    kind: str = ""
    entry: Point | None = None
    exit: Point | None = None
    inner: dict[str, list["RecordedCall"]] = field(default_factory=dict)
    """The calls that this one made, by the module's name."""


class Recorder(Tracer):
    def __init__(self, file: BinaryIO) -> None:
        super().__init__()
        self._file = file
        self._offsets: dict[int, int] = {}
        """Where the bytes with each checksum are. An output is mostly the next input, and is stored once."""
        self._running = [RecordedCall()]
        self._random_states = self.layers.random_states()

    def entering(self, name: str, kind: str, values: Values) -> None:
        call = RecordedCall(kind, self._point(values))
        self._running[-1].inner.setdefault(name, []).append(call)
        self._running.append(call)

    def leaving(self, values: Values | None) -> None:
        self._running.pop().exit = None if values is None else self._point(values)

    def finish(self) -> int:
        """Append the calls and their offset. Returns the file's size, or 0 if no module was called."""
        offset = self._file.tell()
        pickle.dump(self._running[0], self._file)
        self._file.write(offset.to_bytes(_OFFSET_BYTES))
        return self._file.tell() if self._running[0].inner else 0

    def _point(self, values: Values) -> Point:
        before, states = self._random_states, self.layers.random_states()
        self._random_states = states
        cpu_state = self._store(Contents("uint8", (len(states[0]),), memoryview(states[0])))
        return Point(
            {path: self._recorded(value) for path, value in values.items()}, cpu_state, states != before
        )

    def _recorded(self, value: Any) -> Stored | float | None:
        if not self.layers.is_tensor(value):
            number: float = value
            return number
        contents = self.layers.read(value)
        return None if contents is None else self._store(contents)

    def _store(self, contents: Contents) -> Stored:
        checksum = xxhash.xxh3_128_intdigest(contents.data)
        if checksum not in self._offsets:
            self._offsets[checksum] = self._file.tell()
            self._file.write(contents.data)
        return Stored(contents.dtype, contents.shape, checksum, self._offsets[checksum], contents.data.nbytes)


def record(path: str, fn: Callable[..., object], /, *args: Any, **kwargs: Any) -> int:
    """Call `fn`, and record its modules in an empty file. Returns as `Recorder.finish` does."""
    with open(path, "r+b") as file:
        recorder = Recorder(file)
        recorder.run(functools.partial(fn, *args, **kwargs))
        return recorder.finish()


def read_calls(file: BinaryIO) -> RecordedCall:
    file.seek(-_OFFSET_BYTES, os.SEEK_END)
    file.seek(int.from_bytes(file.read()))
    outermost: RecordedCall = pickle.load(file)
    return outermost
