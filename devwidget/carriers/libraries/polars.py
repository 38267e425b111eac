"""The carrier of polars' large frames and series, which go column by column, and equal columns once.

Polars does not tell which memory is shared. But it copies a column before it writes to one that has another
holder, so columns that it serializes to the same bytes may as well be one.
"""

import io
from typing import Any

import polars as pl
import xxhash

from ...carry.api import LOADING, Carrier, Describer, Item, Memory, Packing, Reducer, Traits, rebuilder

_SMALLEST_WORTH_SHARING = 256 << 10


class PolarsCarrier(Carrier):
    def reducer(self, kind: type) -> Reducer | None:
        return _reduce if self.describer(kind) else None

    def describer(self, kind: type) -> Describer | None:
        return _traits if issubclass(kind, pl.DataFrame | pl.Series) else None


CARRIER = PolarsCarrier()


def _dtypes(value: Any) -> list[Any]:
    return [value.dtype] if isinstance(value, pl.Series) else list(value.dtypes)


def _traits(value: Any) -> Traits:
    # How a dtype prints its arguments differs between versions.
    return value.shape, ", ".join(type(dtype).__name__ for dtype in _dtypes(value)), False, None


def _reduce(value: Any, packing: Packing) -> Any:
    packing.note_array(value)
    is_plain = type(value) in (pl.DataFrame, pl.Series) and len(vars(value)) == 1
    if not is_plain or pl.Object in _dtypes(value) or value.estimated_size() < _SMALLEST_WORTH_SHARING:
        return NotImplemented
    packing.note_package("polars")
    if packing.is_trial:  # it holds no Python object, so there is nothing to learn from serializing it
        return tuple, ()
    if type(value) is pl.Series:
        return _series, (value.name, _add(value, packing))
    return _frame, ([(column.name, _add(column, packing)) for column in value.get_columns()],)


def _add(column: Any, packing: Packing) -> int:
    """Return the index of the item with a column's bytes, which are those that its own pickling gives."""
    data = column.to_frame("values").serialize()
    key = ("polars", len(data), xxhash.xxh3_128_digest(data))
    if key not in packing.index:
        packing.add(key, Item("polars", len(data)), Memory(data, fetch=lambda: memoryview(data)))
    return packing.index[key]


@rebuilder("polars_columns.series")
def _series(name: str, index: int) -> Any:
    return LOADING.get().once(("polars", index), lambda: _read(index)).alias(name)


@rebuilder("polars_columns.frame")
def _frame(columns: list[tuple[str, int]]) -> Any:
    return pl.DataFrame({name: _series(name, index) for name, index in columns})


def _read(index: int) -> Any:
    loading = LOADING.get()
    data = bytearray(loading.items[index].nbytes)
    loading.read(index, memoryview(data))
    return pl.DataFrame.deserialize(io.BytesIO(data)).to_series()
