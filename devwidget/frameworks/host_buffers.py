"""Who may change a host array, and when, once a framework has been given it."""

import enum
import threading
from typing import Any, ClassVar

from ..core.errors import DeviceError

ALIGNMENT = 64  # JAX shares host memory only at this alignment


class HostBufferSemantics(enum.Enum):
    """What the caller promises about an array given to `to_device`. The names are PJRT's."""

    IMMUTABLE_ONLY_DURING_CALL = "immutable_only_during_call"
    """The array may be changed as soon as the call returns."""
    IMMUTABLE_UNTIL_TRANSFER_COMPLETES = "immutable_until_transfer_completes"
    """The array is read-only until the device has its copy."""
    ZERO_COPY = "zero_copy"
    """The memory is shared, and the array is read-only for as long as it is."""


class ReadOnly:
    """A lock that keeps an array, and those that it is a view of, read-only until every holder lets go."""

    _lock = threading.RLock()
    holders: ClassVar[dict[int, int]] = {}

    def __init__(self, array: Any) -> None:
        self._arrays: list[Any] = []
        with self._lock:
            while hasattr(array, "flags"):
                if array.flags.writeable or id(array) in self.holders:
                    self.holders[id(array)] = self.holders.get(id(array), 0) + 1
                    self._arrays.append(array)
                    array.flags.writeable = False
                array = array.base

    def release(self) -> None:
        with self._lock:
            while self._arrays:  # a view cannot be writable before its base is
                array = self._arrays.pop()
                self.holders[id(array)] -= 1
                if not self.holders[id(array)]:
                    del self.holders[id(array)]
                    _make_writable(array)


def _make_writable(array: Any) -> None:
    base = array.base
    base_is_locked = hasattr(base, "flags") and not base.flags.writeable
    if base_is_locked:  # still shared through another view
        base.flags.writeable = True
    array.flags.writeable = True
    if base_is_locked:
        base.flags.writeable = False


def aligned_bytes(nbytes: int) -> Any:
    import numpy as np

    padded: Any = np.empty(nbytes + ALIGNMENT, np.uint8)
    start = -padded.ctypes.data % ALIGNMENT
    return padded[start : start + nbytes]


def aligned_copy(array: Any) -> Any:
    copy = aligned_bytes(array.nbytes).view(array.dtype.newbyteorder("=")).reshape(array.shape)
    copy[...] = array
    return copy


def refuse_sharing(reason: str) -> DeviceError:
    return DeviceError(
        f"Cannot share this array's memory: {reason}. Leave out semantics= to copy it instead."
    )
