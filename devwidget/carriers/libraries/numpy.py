"""The carrier of NumPy's arrays, with their views and the memory that they share with tensors."""

import functools
import os
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from ...carry.api import (
    LOADING,
    RANDOM_STATE,
    ArrayFacts,
    Call,
    Carrier,
    Describer,
    Item,
    Memory,
    Packing,
    Reducer,
    StateKey,
    Traits,
    memory_at,
    rebuilder,
)
from ...carry.reducer_helpers import built
from ...compat import references
from ...core.patches import Patches
from ...core.platform.maps import named_maps

_RANDOM = StateKey(RANDOM_STATE, "NumPy's random state")


def as_bytes(array: Any) -> Any:
    """Return a contiguous array's memory as bytes, since not every dtype has a buffer format."""
    return array.reshape(-1, order="A").view(np.uint8)


class NumpyCarrier(Carrier):
    def reducer(self, kind: type) -> Reducer | None:
        reducers: dict[type, Reducer] = {np.ndarray: _reduce_array, np.memmap: _reduce_memmap}
        if issubclass(kind, np.ndarray) and kind not in reducers:
            return _reduce_subclass if _is_array_with_attributes(kind) else _note_only
        if issubclass(kind, np.void):
            return _reduce_row
        return _reduce_generator if kind.__name__ == "RandomState" else reducers.get(kind)

    def facts(self, value: Any) -> ArrayFacts | None:
        if issubclass(type(value), np.ndarray):
            return ArrayFacts("numpy", id(value), "cpu", value.nbytes, "NumPy arrays live on the host")
        return None

    def describer(self, kind: type) -> Describer | None:
        return _traits if issubclass(kind, np.ndarray) else None

    def is_value(self, kind: type) -> bool:
        return issubclass(kind, np.dtype | np.number | np.ufunc)

    def capture(self, shell: Any, variables: Mapping[str, object]) -> dict[StateKey, object]:
        pieces: dict[StateKey, object] = {
            StateKey("options", "NumPy's options"): (np.get_printoptions(), np.geterr())
        }
        if "numpy.random" in sys.modules:
            pieces[_RANDOM] = np.random.get_state(legacy=False)
        return pieces

    def restore(self, key: StateKey, state: Any, shell: Any) -> None:
        if key == _RANDOM:
            generators: Any = np.random
            generators.set_bit_generator(getattr(generators, state["bit_generator"])())
            generators.set_state(state)
        else:
            printing, errors = state
            np.set_printoptions(
                **{name: printing[name] for name in printing.keys() & np.get_printoptions().keys()}
            )
            np.seterr(**errors)


CARRIER = NumpyCarrier()


@functools.lru_cache(maxsize=256)
def dtype_name(dtype: Any) -> str:
    """Return a dtype's name, which NumPy takes microseconds to work out."""
    return str(dtype)


def _traits(array: Any) -> Traits:
    plain = array if type(array) is np.ndarray else np.ndarray.view(array, np.ndarray)  # runs no subclass
    return plain.shape, dtype_name(plain.dtype), False, None


def _note_only(array: Any, packing: Packing) -> Any:
    packing.note_array(array)
    return NotImplemented


def _reduce_generator(generator: Any, packing: Packing) -> Any:
    """Reduce the global generator by name, so that its holders go on obeying `np.random.seed`."""
    module = np.random.mtrand
    return (getattr, (module, "_rand")) if generator is vars(module)["_rand"] else NotImplemented


def _reduce_array(array: Any, packing: Packing) -> Any:
    packing.note_array(array)
    if array.dtype.hasobject:
        return NotImplemented
    if not array.nbytes:  # NumPy's own pickling may change the byte order
        return _empty, (array.shape, array.dtype, array.flags.writeable)
    address, base = array.ctypes.data, array.base
    layout = (array.shape, array.dtype, array.strides, array.flags.writeable)
    if (mapped := _map_behind(array)) is not None:
        return _view, (mapped, address - mapped.ctypes.data, *layout)
    if not packing.is_call and type(base) is np.ndarray and base.flags.forc and not base.dtype.hasobject:
        return _view, (base, address - base.ctypes.data, *layout)
    if type(base) is memoryview and not base.readonly and sys.getrefcount(base.obj) > references.lone_count():
        packing.remark(f"No longer sharing memory with its {type(base.obj).__name__}")
    return _reduce_memory(array, packing)


def _reduce_memory(array: Any, packing: Packing) -> Any:
    """Reduce an array to the memory that it covers. Arrays that overlap go on sharing memory."""
    address, layout = array.ctypes.data, (array.shape, array.dtype, array.strides, array.flags.writeable)
    reaches = [(length - 1) * stride for length, stride in zip(array.shape, array.strides, strict=True)]
    low = sum(reach for reach in reaches if reach < 0)
    extent = sum(map(abs, reaches)) + array.itemsize
    index = packing.add(("numpy", id(array)), Item("numpy", extent), Memory(array, address + low))
    order = "C" if array.flags.c_contiguous else "F" if array.flags.f_contiguous else None
    return _array, (index, order, -low, *layout)


def _reduce_row(row: Any, packing: Packing) -> Any:
    """Reduce a row of a structured array, which unlike other scalars is a view of its array."""
    table = row.base
    while isinstance(table, np.ndarray) and not table.flags.forc:
        table = table.base
    if packing.is_call or not isinstance(table, np.ndarray) or table.dtype.hasobject:
        return NotImplemented
    offset = np.asarray(row).ctypes.data - table.ctypes.data
    return _row, (table, offset, row.dtype, row.flags.writeable)


@rebuilder("numpy.row")
def _row(table: Any, offset: int, dtype: Any, writeable: bool) -> Any:
    return _view(np.asarray(table), offset, (1,), dtype, None, writeable)[0]


def _map_behind(array: Any) -> Any:
    """Return the whole `np.memmap` of which an array is a view, or None."""
    mapped = None
    while (array := getattr(array, "base", None)) is not None:
        mapped = array if isinstance(array, np.memmap) and array.flags.forc else mapped
    return mapped


def _is_array_with_attributes(kind: type) -> bool:
    """Whether a subclass adds only a `__dict__` to an array, and does not pickle itself."""
    hooks = ("__reduce__", "__reduce_ex__", "__setstate__")
    owners = {cls.__module__.partition(".")[0] for cls in kind.__mro__[:-1] if vars(cls).keys() & hooks}
    has_slots = any(vars(cls).get("__slots__") for cls in kind.__mro__)
    return (
        owners == {"numpy"}
        and bool(kind.__dictoffset__)
        and not has_slots
        and kind.__name__ != "MaskedConstant"
    )


def _reduce_subclass(array: Any, packing: Packing) -> Any:
    packing.note_array(array)
    plain: Any = np.ndarray.view(array, np.ndarray)
    return built(_subclass, (type(array), plain), dict(vars(array)))


@rebuilder("numpy.subclass")
def _subclass(kind: type, plain: Any) -> Any:
    patches = Patches()
    patches.set(kind, "__array_finalize__", lambda *_: None)  # it would look for attributes that come later
    try:
        return plain.view(kind)
    finally:
        patches.undo()


@rebuilder("numpy.array")
def _array(index: int, order: Any, offset: int, shape: Any, dtype: Any, strides: Any, writeable: bool) -> Any:
    loading = LOADING.get()
    nbytes = loading.items[index].nbytes
    if (shared := loading.shared(index)) is not None:
        return _view(np.frombuffer(shared, np.uint8), offset, shape, dtype, strides, writeable)
    owner = np.empty(shape, dtype, order) if order else np.empty(nbytes, np.uint8)
    loading.read(index, memory_at(owner.ctypes.data, nbytes))
    if not order:
        return _view(owner, offset, shape, dtype, strides, writeable)
    owner.flags.writeable = writeable
    return owner


@rebuilder("numpy.empty")
def _empty(shape: Any, dtype: Any, writeable: bool) -> Any:
    array = np.ndarray(shape, dtype)
    array.flags.writeable = writeable
    return array


@rebuilder("numpy.view")
def _view(base: Any, offset: int, shape: Any, dtype: Any, strides: Any, writeable: bool) -> Any:
    view = np.ndarray(shape, dtype, as_bytes(base), offset, strides)
    if not writeable:
        view.flags.writeable = False
    return view


def _reduce_memmap(array: Any, packing: Packing) -> Any:
    """Map the file again instead of reading it into memory, and never in a mode that empties it."""
    packing.note_array(array)
    root = array if (mapped := _map_behind(array)) is None else mapped
    if array.filename is None or not array.size or array.dtype.hasobject:
        return NotImplemented
    if root.mode == "c" or not _is_mapped_from(array.filename, root.ctypes.data, packing):
        make, arguments = _reduce_memory(array, packing)
        return built(_subclass, (np.memmap, Call(make, *arguments)), dict.fromkeys(vars(array)))
    if root.mode != "r":
        root.flush()
    mapping = (array.filename, "r" if root.mode == "r" else "r+", root.offset, root.nbytes)
    return _memmap, (*mapping, array.ctypes.data - root.ctypes.data, array.shape, array.dtype, array.strides)


def _is_mapped_from(path: Any, address: int, packing: Packing) -> bool:
    """Whether a name still leads to the file that is mapped at an address."""
    maps = packing.once("maps", named_maps)
    if maps is None:
        return os.path.exists(path)
    file = packing.once(("real path", path), lambda: os.path.realpath(path))
    return any(name == file and start <= address < end for start, end, name in maps)


@rebuilder("numpy.memmap")
def _memmap(
    path: str, mode: Any, start: int, nbytes: int, offset: int, shape: Any, dtype: Any, strides: Any
) -> Any:
    if os.path.getsize(path) < start + nbytes:  # NumPy would grow the file
        raise OSError(f"{path} is shorter than the array that was mapped from it")
    whole = np.memmap(path, np.uint8, mode, start, (nbytes,))
    view: Any = np.ndarray.__new__(np.memmap, shape, dtype, whole, offset, strides)
    vars(view).update(vars(whole))
    return view
