"""The adapter for torch_xla."""

import contextlib
import ctypes
import functools
import importlib
import os
import sys
from typing import Any

from ..core.children import libpython
from ..core.patches import Patches
from ..core.settings import XLA_START, XLA_TENSOR
from ..core.target import Target
from .adapter import Adapter, Listener, check

_PLUGINS = "torch_xla.experimental.plugins"


def preload_libpython() -> None:
    """torch_xla links to libpython, which the loader does not find beside some interpreters."""
    if (library := libpython()) is not None:
        with contextlib.suppress(OSError):
            ctypes.CDLL(str(library), mode=os.RTLD_LOCAL | os.RTLD_LAZY)


class TorchXla(Adapter):
    name = "torch_xla"
    marker = "torch_xla.torch_xla"
    device_setting = "PJRT_DEVICE"
    starts_silently = True
    fatal_errors = (
        "No PjRtPlugin registered",
        "Unknown PJRT_DEVICE",
        "TPU initialization failed",
        "$PJRT_DEVICE is not set",
    )

    def __init__(self) -> None:
        self._requested: str | None = None
        self._seed_on_arrival: int | None = None

    def started(self) -> bool:
        started = bool(self.module._XLAC._xla_runtime_is_initialized())
        if started and self._requested is None:
            self._requested = os.environ.get("PJRT_DEVICE", "")
        return started

    def devices(self) -> list[str]:
        # runtime.device_type() only echoes the variable.
        return list(self.module.real_devices())

    def hardware(self) -> str:
        # A plugin may call its devices anything, so only the request at the start tells it apart.
        requested = self._requested or ""
        if requested.upper() in sys.modules[_PLUGINS]._plugin_registry.keys() - {"TPU", "XPU", "NEURON"}:
            return requested.lower()
        return self.devices()[0].partition(":")[0].lower()

    def milestones(self) -> list[str]:
        has_tensor = self.module._XLAC._xla_counter_value("CreateXlaTensor")
        return [*super().milestones(), *([XLA_TENSOR] if has_tensor else [])]

    def in_force(self, setting: str) -> str | None:
        if setting == "PJRT_DEVICE" and self.started():
            return self.hardware().upper()
        return None

    def watch(self, listener: Listener, patches: Patches) -> None:
        plugins = sys.modules[_PLUGINS]
        register = plugins.register_plugin

        @functools.wraps(register)
        def watched_register(name: str, device_plugin: object) -> None:
            __tracebackhide__ = True
            listener.plugin_registered(XLA_START, name)
            register(name, device_plugin)

        patches.set(plugins, "register_plugin", watched_register)

    def configure(self, target: Target) -> None:
        if target.is_selected and not target.torch_device.startswith("xla"):
            # The import, which follows a notebook from a visit to XLA, puts in a GRU that runs only there.
            nn = sys.modules["torch.nn"]
            nn.GRU = nn.modules.rnn.GRU  # type: ignore[attr-defined]
        if target.plugin_path and target.env.get("PJRT_DEVICE") == target.name.upper():
            plugins = sys.modules[_PLUGINS]
            methods = {
                "library_path": lambda _: target.plugin_path,
                "configure_single_process": lambda _: None,
            }
            plugins.register_plugin(target.name.upper(), type("Plugin", (plugins.DevicePlugin,), methods)())

    def verify(self, target: Target) -> list[str]:
        importlib.import_module("torch_xla")
        ones = sys.modules["torch"].ones(4, 4, device="xla:0")
        check((ones @ ones).sum().item() == 64, "torch_xla computed a wrong result")
        expected = (target.env.get("PJRT_DEVICE") or "").lower()
        check(
            self.started() and self.hardware() == expected, f"torch_xla computed on {self.hardware()} instead"
        )
        devices = self.devices()
        count = target.count if target.is_xla else None
        check(count in (None, len(devices)), f"torch_xla has {len(devices)} devices instead of {count}")
        return devices

    def random_state(self) -> Any:
        return self.module._XLAC._xla_get_rng_seed("") if self.started() else self._seed_on_arrival

    def set_random_state(self, state: Any) -> None:
        self._seed_on_arrival = state
        if self.started():
            self.module._XLAC._xla_set_rng_seed(state, "")

    def synchronize(self, arrays: list[object]) -> None:
        if self.started():
            self.module.sync(wait=True)
