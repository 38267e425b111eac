"""The array that `.numpy()` gives for a tensor on a device. It is a copy, where the CPU shares the memory."""

import gc
import weakref
import zlib
from typing import Any

import torch
from torch.multiprocessing.reductions import StorageWeakRef

from . import stack


class ArrayCopy:
    """Passes on a write to such an array. It holds neither the array nor the device's memory."""

    _last_holder: "weakref.ref[Any] | None" = None

    def __init__(self, array: Any, source: Any, layout: tuple[Any, ...], bridge: Any) -> None:
        """`layout` is the source's, as `as_strided` takes it under the `bridge`."""
        self._values, self._checksum = array.base, _checksum(array)
        self._storage, self._layout, self._bridge = StorageWeakRef(source.untyped_storage()), layout, bridge

    def source_is_gone(self) -> bool:
        return bool(self._storage.expired())

    def is_written(self) -> bool:
        with stack.only([]):
            return not self.source_is_gone() and _checksum(self._values.numpy()) != self._checksum

    def write_back(self) -> bool:
        """Give the tensor the array's values, unless it has changed too, or cannot be found."""
        if (holder := self._holder()) is None:
            return False
        with stack.only([self._bridge]):
            try:
                target = holder.data.as_strided(*self._layout)
                if _checksum(target.cpu().numpy()) != self._checksum:
                    return False
                target.copy_(self._values)
            except RuntimeError:  # the holder is only a part of the memory, or the source repeats elements
                return False
            self._checksum = _checksum(self._values.numpy())
        return True

    def _holder(self) -> Any:
        """The largest tensor on the source's memory. A source such as `weight.data` is gone at once."""
        with torch._C.DisableTorchFunction():
            last = ArrayCopy._last_holder and ArrayCopy._last_holder()
            if self._is_holder(last):  # so that a loop of writes searches only once
                return last
            holder = max(filter(self._is_holder, gc.get_objects()), key=torch.numel, default=None)
        ArrayCopy._last_holder = None if holder is None else weakref.ref(holder)
        return holder

    def _is_holder(self, value: Any) -> bool:
        is_alike = issubclass(type(value), torch.Tensor) and value.dtype == self._values.dtype
        return (
            is_alike and torch._C._has_storage(value) and torch._C._storage_id(value) == self._storage.cdata
        )


def _checksum(array: Any) -> int:
    return zlib.crc32(array.ravel("K"))
