"""The carrier of CuPy's arrays. They exist only on a card, so elsewhere they wait as NumPy arrays."""

import functools
from typing import Any

import cupy
import numpy as np

from ...carry.api import (
    HOST,
    LOADING,
    ArrayFacts,
    Carrier,
    Describer,
    Item,
    Memory,
    Packing,
    Reducer,
    Traits,
    rebuilder,
    remark_on_arrival,
)
from ...core.target import card_number, folded
from ...frameworks import cuda_driver
from ...frameworks.host_buffers import aligned_bytes
from .. import library_singletons
from .numpy import as_bytes, dtype_name


class Waiting(np.ndarray):
    """A CuPy array that is away from its card, or an array that was computed from such an array."""

    home = "cuda:0"

    def get(self) -> Any:
        return np.array(self)


class CupyCarrier(Carrier):
    def reducer(self, kind: type) -> Reducer | None:
        reducers: dict[type, Reducer] = {
            cupy.ndarray: _reduce_array,
            Waiting: _reduce_waiting,
            # It would be pickled with the address of cuRAND's generator, whose state cannot be read.
            cupy.random.RandomState: library_singletons.alive("cuRAND generator"),
        }
        return reducers.get(kind)

    def facts(self, value: Any) -> ArrayFacts | None:
        if type(value) is Waiting:
            return ArrayFacts("cupy", _key(value), "cpu", _owner(value).nbytes, "waits for a card")
        if type(value) is cupy.ndarray:
            return ArrayFacts("cupy", _key(value), f"cuda:{value.data.device_id}", value.data.mem.size)
        return None

    def describer(self, kind: type) -> Describer | None:
        return _traits if kind in (cupy.ndarray, Waiting) else None

    def release(self) -> list[str]:
        if cuda_driver.device_count():
            cupy.get_default_memory_pool().free_all_blocks()
        return []

    def touch(self, array: Any) -> None:
        array[(slice(1),) * array.ndim].get()


CARRIER = CupyCarrier()


def _traits(array: Any) -> Traits:
    return array.shape, dtype_name(array.dtype), False, None


def _owner(waiting: Any) -> Any:
    """Return the last of an array's bases whose memory has no gaps."""
    owner = base = waiting
    while isinstance(base := base.base, np.ndarray):
        owner = base if base.flags.forc else owner
    return owner


def _key(array: Any) -> tuple[str, int]:
    return "cupy", id(_owner(array) if type(array) is Waiting else array.data.mem)


def _reduce_array(array: Any, packing: Packing) -> Any:
    """Reduce an array to a view of one item for its whole allocation, so that views go on sharing it."""
    packing.note_array(array)
    memory, card = array.data.mem, f"cuda:{array.data.device_id}"
    is_borrowed = not isinstance(memory, cupy.cuda.memory.PooledMemory | cupy.cuda.Memory)
    if is_borrowed and array.size:
        packing.remark("No longer sharing memory with another library's array")
    if is_borrowed or packing.is_call:
        return _reduce_values(array, Item("cupy", array.nbytes, card), packing)
    if _key(array) not in packing.index:
        source = Memory(memory, fetch_part=functools.partial(_fetch_part, memory))
        packing.add(_key(array), Item("cupy", memory.size, card), source)
    return _array, (
        packing.index[_key(array)],
        array.data.ptr - memory.ptr,
        array.shape,
        array.dtype,
        array.strides,
    )


def _reduce_waiting(array: Any, packing: Packing) -> Any:
    packing.note_array(array)
    owner, item = _owner(array), Item("cupy", array.nbytes, home=array.home)
    if array.dtype.hasobject:
        return np.asarray(array).__reduce__()
    if packing.is_call or not owner.flags.forc:
        return _reduce_values(array, item, packing)
    if _key(array) not in packing.index:
        item.nbytes = owner.nbytes
        packing.add(_key(array), item, Memory(owner, owner.ctypes.data))
    offset = array.ctypes.data - owner.ctypes.data if array.size else 0
    return _array, (packing.index[_key(array)], offset, array.shape, array.dtype, array.strides)


def _reduce_values(array: Any, item: Item, packing: Packing) -> Any:
    source = Memory(array, fetch=lambda: memoryview(as_bytes(np.ascontiguousarray(array.get()))))
    index = packing.add(("cupy", id(array)), item, source)
    return _array, (index, 0, array.shape, array.dtype, None)


def _fetch_part(memory: Any, offset: int, nbytes: int) -> memoryview:
    part = aligned_bytes(nbytes)
    with cupy.cuda.Device(memory.device_id) as card:
        card.synchronize()
        cupy.cuda.MemoryPointer(memory, offset).copy_to_host(part.ctypes.data, nbytes)
    return memoryview(part)


@rebuilder("cupy.array")
def _array(index: int, offset: int, shape: Any, dtype: Any, strides: Any) -> Any:
    loading = LOADING.get()
    landing, whole = loading.landings[index], loading.once(index, lambda: _bytes_of(index))
    if isinstance(whole, cupy.ndarray):
        return cupy.ndarray(shape, dtype, whole.data + offset, strides)
    if loading.to_host or landing.home == HOST:
        return np.ndarray(shape, dtype, whole, offset, strides)
    remark_on_arrival("NumPy arrays until the notebook is back on a card", loading.items[index].variable)
    array = Waiting(shape, dtype, whole, offset, strides)
    array.home = landing.home or landing.device
    return array


def _bytes_of(index: int) -> Any:
    loading = LOADING.get()
    if (shared := loading.shared(index)) is not None:
        return np.frombuffer(shared, np.uint8)
    device, whole = loading.landings[index].device, aligned_bytes(loading.items[index].nbytes)
    loading.read(index, memoryview(whole))
    if device == "cpu" or loading.to_host or not cupy.cuda.is_available():
        return whole
    with cupy.cuda.Device(card_number(folded(device, cupy.cuda.runtime.getDeviceCount()))):
        return cupy.asarray(whole)
