"""See and change the device of a Jupyter notebook, and keep its variables."""

import importlib
from typing import TYPE_CHECKING, Any

from .core.errors import DeviceError, DeviceWarning, FrozenError

if TYPE_CHECKING:
    from .api import devices, infer_device, init, is_available, register_plugin, status
    from .calls.buffers import to_device
    from .calls.compare import compare
    from .calls.groups import Placement
    from .calls.workers import Worker, run
    from .frameworks.host_buffers import HostBufferSemantics

__version__ = "0.1.0"
__all__ = [
    "DeviceError",
    "DeviceWarning",
    "FrozenError",
    "HostBufferSemantics",
    "Placement",
    "Worker",
    "compare",
    "devices",
    "infer_device",
    "init",
    "is_available",
    "register_plugin",
    "run",
    "status",
    "to_device",
]

# Imported on first use, which keeps %load_ext quick.
_HOMES = {
    **dict.fromkeys(("devices", "infer_device", "init", "is_available", "register_plugin", "status"), "api"),
    "to_device": "calls.buffers",
    "HostBufferSemantics": "frameworks.host_buffers",
    **dict.fromkeys(("Worker", "run"), "calls.workers"),
    "compare": "calls.compare",
    "Placement": "calls.groups",
    "_rebuilder": "carriers",  # every snapshot names this
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'devwidget' has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


def load_ipython_extension(shell: Any) -> None:
    importlib.import_module(f"{__name__}.extension").load_by_name(shell)


def _watch(shell: Any) -> None:
    """Load devwidget for the JupyterLab extension, which calls this."""
    importlib.import_module(f"{__name__}.extension").watch(shell)


def unload_ipython_extension(shell: Any) -> None:
    importlib.import_module(f"{__name__}.extension").unload(shell)
