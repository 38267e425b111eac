"""The carrier of Arrow's memory, which goes once however many arrays, tables and frames hold it.

Arrow's own pickling takes each of those apart into buffers, whatever its type. So only buffers need a
reducer, and the slices that would take along much that nothing uses.
"""

import bisect
import itertools
from collections.abc import Hashable
from typing import Any

import pyarrow as pa

from ...carry.api import LOADING, Carrier, Describer, Item, Memory, Packing, Reducer, Traits, rebuilder

_SMALLEST_WORTH_CUTTING = 64 << 10
_FLAT_TYPES = (
    *(pa.types.is_primitive, pa.types.is_decimal, pa.types.is_fixed_size_binary),
    *(pa.types.is_string, pa.types.is_large_string, pa.types.is_binary, pa.types.is_large_binary),
)
"""The types whose slices hide the rest. That of a list does not: its `offsets` lead into all `values`."""


class ArrowCarrier(Carrier):
    def reducer(self, kind: type) -> Reducer | None:
        if issubclass(kind, pa.Array):
            return _reduce_array
        if kind is pa.Buffer:
            return _reduce_buffer
        return _note_only if self.describer(kind) else None

    def describer(self, kind: type) -> Describer | None:
        if issubclass(kind, pa.Array | pa.ChunkedArray):
            return _column_traits
        return _table_traits if issubclass(kind, pa.Table | pa.RecordBatch) else None


CARRIER = ArrowCarrier()


def _column_traits(column: Any) -> Traits:
    return (len(column),), str(column.type), False, None


def _table_traits(table: Any) -> Traits:
    columns = ", ".join(f"{field.name}: {field.type}" for field in table.schema)
    return (table.num_rows, table.num_columns), columns, False, None


def _note_only(value: Any, packing: Packing) -> Any:
    packing.note_array(value)
    return NotImplemented


def _reduce_buffer(buffer: Any, packing: Packing) -> Any:
    """Reduce a buffer to its memory. It goes on sharing that with whatever overlaps it, of any library."""
    if not (buffer.is_cpu and buffer.size):
        return NotImplemented
    packing.note_package("pyarrow")
    key = ("pyarrow", buffer.address, buffer.size)  # each look at an array wraps its buffers anew
    if key not in packing.index:
        packing.add(key, Item("pyarrow", buffer.size), Memory(buffer, buffer.address))
    return _buffer, (packing.index[key], buffer.is_mutable)


@rebuilder("arrow_memory.buffer")
def _buffer(index: int, is_mutable: bool) -> Any:
    memory = LOADING.get().once(("pyarrow", index), lambda: _read(index))
    return pa.py_buffer(memory if is_mutable else memory.toreadonly())


def _read(index: int) -> memoryview:
    loading = LOADING.get()
    if (memory := loading.shared(index)) is None:
        memory = memoryview(pa.allocate_buffer(loading.items[index].nbytes)).cast("B")
        loading.read(index, memory)
    return memory


def _reduce_array(array: Any, packing: Packing) -> Any:
    """Reduce a small slice to a copy of its rows, if the notebook has no use for most of its buffers."""
    packing.note_array(array)
    if not _is_small_slice(array):
        return NotImplemented
    buffers = array.buffers()
    largest = max(filter(None, buffers), key=len)
    key = (array.type, array.offset, len(array), *(buffer.address if buffer else 0 for buffer in buffers))
    if packing.is_trial:
        _slices_of(largest, packing)[key] = array.nbytes
        return tuple, ()  # without its buffers, so that the trials list only what goes anyway
    trials = packing.trials
    if trials is None or not packing.once(
        ("pyarrow unused", largest.address, largest.size), lambda: _is_mostly_unused(largest, trials)
    ):
        return NotImplemented
    # The original is kept, so that no other array gets its addresses.
    _, copy = packing.once(("pyarrow copy", key), lambda: (array, pa.concat_arrays([array])))
    return copy.__reduce_ex__(5)


def _is_small_slice(array: Any) -> bool:
    whole: int = array.get_total_buffer_size() if getattr(array, "is_cpu", True) else 0
    if whole < _SMALLEST_WORTH_CUTTING or not any(is_flat(array.type) for is_flat in _FLAT_TYPES):
        return False
    return bool(2 * array.nbytes < whole)


def _slices_of(buffer: Any, trials: Packing) -> dict[Hashable, int]:
    """Return the size of each small slice of a buffer that the trials have met."""
    return trials.once(("pyarrow slices", buffer.address, buffer.size), dict[Hashable, int])


def _is_mostly_unused(buffer: Any, trials: Packing) -> bool:
    """Whether only slices hold a buffer, and copies of them all take less than half as much."""
    starts, reaches = trials.once("pyarrow carried", lambda: _carried_memory(trials))
    earlier = bisect.bisect_left(starts, buffer.address + buffer.size)
    goes_anyway = earlier > 0 and reaches[earlier - 1] > buffer.address
    sizes = _slices_of(buffer, trials).values()
    return bool(sizes and not goes_anyway and 2 * sum(sizes) < buffer.size)


def _carried_memory(trials: Packing) -> tuple[list[int], list[int]]:
    """Return the items' addresses in order, and for each the furthest end of an item up to it."""
    stretches = sorted(
        (source.address, source.address + item.nbytes)
        for item, source in zip(trials.items, trials.sources, strict=True)
        if source.address
    )
    return [start for start, _ in stretches], list(itertools.accumulate((end for _, end in stretches), max))
