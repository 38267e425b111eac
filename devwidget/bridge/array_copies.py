"""The array that `.numpy()` gives for a tensor on a device. It is a copy, where the CPU shares the memory."""

import gc
import sys
import zlib
from collections.abc import Iterable
from typing import Any

import torch
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils.weak import WeakIdKeyDictionary

from . import stack
from .tensor_search import users_locals

_found_tensors = WeakIdKeyDictionary()


class ArrayCopy:
    """A watch on such an array that passes writes on. It holds neither the array nor the device's memory."""

    def __init__(self, array: Any, source: Any, layout: tuple[Any, ...] | None, bridge: Any) -> None:
        """`layout` is the source's, as `as_strided` takes it under the `bridge`."""
        self._values = array.base
        self._checksum = _checksum(array)
        self._storage = StorageWeakRef(source.untyped_storage())
        self._layout, self._bridge = layout, bridge

    def source_is_gone(self) -> bool:
        return bool(self._storage.expired())

    def is_written(self) -> bool:
        with stack.only([]):
            return not self.source_is_gone() and _checksum(self._values.numpy()) != self._checksum

    def write_back(self) -> bool:
        """Give the tensor the array's values, unless it has changed too, or cannot be found."""
        if self._layout is None or (holder := self._holder()) is None:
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
            nearby = users_locals(sys._getframe())
            holders = list(filter(self._is_holder, (*_tensors_among(nearby), *_found_tensors)))
            if not holders:  # this search takes a while, so one serves for all of a model's weights
                for tensor in _tensors_among(gc.get_referrers(torch.Tensor, torch.nn.Parameter)):
                    tensor._fix_weakref()  # torch may have been its only owner
                    _found_tensors[tensor] = None
                holders = list(filter(self._is_holder, _found_tensors))
            return max(holders, key=torch.numel, default=None)

    def _is_holder(self, tensor: Any) -> bool:
        is_alike = tensor.dtype == self._values.dtype and torch._C._has_storage(tensor)
        return bool(is_alike and torch._C._storage_id(tensor) == self._storage.cdata)


def forget_tensors() -> None:
    """End the weak references from a search, with which torch would refuse to swap a tensor."""
    _found_tensors.clear()


def _tensors_among(values: Iterable[Any]) -> list[Any]:
    return [value for value in values if issubclass(type(value), torch.Tensor)]


def _checksum(array: Any) -> int:
    return zlib.crc32(array.ravel("K"))
