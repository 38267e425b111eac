"""A NumPy array as a tensor."""

import importlib
import warnings
import weakref
from typing import Any

from ...core.errors import DeviceError
from ..host_buffers import HostBufferSemantics, ReadOnly, aligned_copy, refuse_sharing


def to_device(torch: Any, array: Any, device: str, semantics: HostBufferSemantics) -> Any:
    try:
        if semantics is not HostBufferSemantics.ZERO_COPY:
            if device.startswith("xla"):
                importlib.import_module("torch_xla")
            return torch.from_numpy(aligned_copy(array)).to(device)
        if device != "cpu":
            raise refuse_sharing(f"torch is on {device}, which has memory of its own")
        if not array.flags.writeable and id(array) not in ReadOnly.holders:
            raise refuse_sharing("it is read-only, and a tensor never is")
        with warnings.catch_warnings(action="ignore"):  # of an array that is read-only because it is shared
            return torch.from_numpy(_share(array))
    except (TypeError, ValueError) as error:
        raise DeviceError(f"torch cannot take this array: {error}") from None


def _share(array: Any) -> Any:
    """A view to hand over. The framework holds it while it uses the memory, so its end unlocks `array`."""
    view = array.view()
    weakref.finalize(view, ReadOnly(array).release)
    return view
