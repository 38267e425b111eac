"""The CUDA driver, which reads its settings once for every framework in the process."""

import ctypes
import uuid

from ..core.platform import machine

_NOT_INITIALIZED, _STUB_LIBRARY = 3, 34
_loaded: list[ctypes.CDLL] = []


def device_count() -> int | None:
    """The number of cards, or None until something has started the driver. Neither loads nor starts it."""
    if not _loaded:
        if (driver := machine.loaded_library(machine.CUDA_DRIVER)) is None:
            return None
        _loaded.append(driver)
    count = ctypes.c_int()
    result = _loaded[0].cuDeviceGetCount(ctypes.byref(count))
    return None if result in (_NOT_INITIALIZED, _STUB_LIBRARY) else count.value


def uuids_in_order() -> list[str]:
    """List the cards' UUIDs in the driver's order. This starts it, so it is for a probe process only."""
    driver = ctypes.CDLL(machine.CUDA_DRIVER)
    count = ctypes.c_int()
    if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)):
        return []
    uuids = []
    for ordinal in range(count.value):
        device, raw = ctypes.c_int(), ctypes.create_string_buffer(16)
        if driver.cuDeviceGet(ctypes.byref(device), ordinal) or driver.cuDeviceGetUuid(raw, device):
            return []
        uuids.append(f"GPU-{uuid.UUID(bytes=raw.raw)}")
    return uuids
