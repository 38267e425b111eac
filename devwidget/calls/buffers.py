"""Handing a host array to a framework, under an explicit contract about who may change it when."""

import importlib
from typing import Any

from .. import frameworks
from ..core.errors import DeviceError
from ..frameworks.host_buffers import HostBufferSemantics
from ..worker.agent import current_agent


def to_device(
    array: Any,
    framework: str = frameworks.DEFAULT,
    semantics: HostBufferSemantics = HostBufferSemantics.IMMUTABLE_ONLY_DURING_CALL,
) -> Any:
    """Put a NumPy array on this process's device, as an array of that framework."""
    import numpy as np

    supported = [name for name, adapter in frameworks.ADAPTERS.items() if not adapter.serves]
    if framework not in supported:
        listed = " and ".join(f'"{name}"' for name in supported)
        raise DeviceError(f"to_device knows the frameworks {listed}, not {framework!r}.")
    if not isinstance(semantics, HostBufferSemantics):
        names = ", ".join(member.name for member in HostBufferSemantics)
        raise DeviceError(f"{semantics!r} is not a devwidget.HostBufferSemantics. Choose from: {names}")
    if not isinstance(array, np.ndarray) or array.dtype.kind in "OSUMmT":
        what = f"dtype {array.dtype}" if isinstance(array, np.ndarray) else type(array).__name__
        raise DeviceError(
            f"to_device takes a NumPy array of numbers, not {what}. Convert it with numpy.asarray."
        )
    try:
        importlib.import_module(framework)
    except ImportError as error:
        raise DeviceError(
            f"Cannot import {framework} ({error}). To install it, run: pip install {framework}"
        ) from None
    target = current_agent().target
    device = target.device(framework) if target else "cpu"
    return frameworks.ADAPTERS[framework].to_device(array, device, semantics)
