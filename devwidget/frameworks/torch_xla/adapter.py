"""The adapter for torch_xla."""

import functools
import importlib
import importlib.metadata
import os
import re
import sys
import types
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

from ...core.patches import Patches
from ...core.platform import machine
from ...core.status import Finding
from ...core.target import Target, device_type
from .. import builds
from ..adapter import Adapter, Listener, check
from ..torch import tpu
from ..torch.settings import XLA_ROWS, XLA_START, XLA_TENSOR
from . import eager

_PLUGINS = "torch_xla.experimental.plugins"
_LAST_WITH_WRONG_GRAPHS = (2, 9)  # measured on 2.6.1, 2.8.1 and 2.9.0, the newest


def _computes(target: Target) -> bool:
    return device_type(target.device("torch")) == "xla"


class TorchXla(Adapter):
    name = "torch_xla"
    marker = "torch_xla.torch_xla"
    marker_file = "runtime.py"
    packages = ("libtpu", "libneuronxla")
    distributions = ("torch_xla",)
    install_command = (
        "it is built only for Linux, which --kernel can reach on another machine"
        if machine.IS_WINDOWS or machine.IS_MACOS
        else "pip install torch==2.9.0 torch_xla==2.9.0"
    )
    settings = XLA_ROWS
    takes_plugins = True
    serves = "torch"
    device_setting = "PJRT_DEVICE"
    starts_silently = True
    fatal_errors = (
        "No PjRtPlugin registered",
        "Unknown PJRT_DEVICE",
        "TPU initialization failed",
        "$PJRT_DEVICE is not set",
    )
    too_early_errors = types.MappingProxyType({"Runtime is already initialized": XLA_START})
    has_arrays_without_runtime = True

    def __init__(self) -> None:
        self._requested: str | None = None

    def cannot_use(self, kind: str) -> str | None:
        if kind != "tpu":
            return f"it has no {kind} backend"
        return None if builds.folder("libtpu") else "libtpu is not installed"

    def plugins(self) -> list[str]:
        entries = importlib.metadata.entry_points(group="torch_xla.plugins")
        return builds.plugin_specs(
            entry.name for entry in entries if not entry.value.startswith("torch_xla.")
        )

    def aim(self, target: Target) -> Target:
        has_runtime = target.is_plugin or target.hardware == "tpu"
        on_hardware = has_runtime and self.name not in target.unable
        env = {"PJRT_DEVICE": target.hardware.upper() if on_hardware else "CPU"}
        if target.name == "interpreter":
            env.update(CPU_NUM_DEVICES="1", XLA_USE_EAGER_DEBUG_MODE="1")
        if target.count and self.counts_devices(target.name):
            env["CPU_NUM_DEVICES"] = str(target.count)
        computes = (has_runtime or target.is_xla) and self.name in target.frameworks
        return target.using(env, torch="xla:0") if computes else target.using(env)

    def remark(self, target: Target, env: Mapping[str, str]) -> str:
        turned_off = env.get("USE_TORCH_XLA", "1") != "1"
        return "USE_TORCH_XLA is 1 on this device" if turned_off and _computes(target) else ""

    def counts_devices(self, spec: str) -> bool:
        return spec == "xla:cpu"

    def checks_on_cpu(self, target: Target, in_use: Collection[str]) -> bool:
        return self.name in in_use or target.is_xla

    def is_required(self, target: Target, in_use: Collection[str]) -> bool:
        return target.is_xla or bool(target.plugin_path and self.name in in_use and "jax" not in in_use)

    def nearest_spec(self, devices: list[str]) -> str:
        return "xla:cpu" if devices[0].startswith("CPU") else "xla"

    def wheel_findings(self) -> Iterator[Finding]:
        xla, torch = builds.version("torch_xla") or "", builds.version("torch") or "missing"
        series = ".".join(xla.split(".")[:2])
        if xla and ".".join(torch.split(".")[:2]) != series:
            yield Finding(
                "wheel",
                f"torch_xla {xla} needs torch {series}, but torch is {torch}",
                f'pip install "torch=={series}.*"',
            )

    def hardware_findings(self, kind: str, check: Callable[[str], Iterator[Finding]]) -> Iterator[Finding]:
        if kind != "tpu":
            yield from check("xla:cpu")
            message = "no TPU here, and it has no backend for a GPU, so it runs on the CPU"
            yield Finding("hardware", message, "%device xla")
        elif tpu.is_installed() and not self.cannot_use(kind):
            yield from check("xla")
            yield Finding("ok", "it can use the TPU, but the spec tpu stands for TorchTPU", "%device xla")

    def known_faults(self) -> Iterator[str]:
        if version := builds.version(self.name):
            series = tuple(map(int, re.findall(r"\d+", version)[:2]))
            verb = "can" if series <= _LAST_WITH_WRONG_GRAPHS else "may still"
            yield (
                f"torch_xla {version} {verb} give wrong results when it traces lazily: (a - b) / b after "
                "(a - b) / a runs the first one's graph (https://github.com/pytorch/xla/issues/8353). "
                "Code that a switch has moved runs in eager mode, and is safe. Under --strict, and in code "
                "that is written for XLA, tracing is lazy. To avoid the bug there, run: "
                "torch_xla.experimental.eager_mode(True)"
            )

    def for_libraries(self, target: Target, env: Mapping[str, str]) -> dict[str, str]:
        """Tell libraries whether to use XLA, which they otherwise do wherever torch_xla is installed."""
        if not (target.is_selected and self.folder()):
            return {}
        # There are no hub kernels for XLA, and looking for them raises.
        defaults = {"USE_HUB_KERNELS": "0"} if _computes(target) else {"USE_TORCH_XLA": "0"}
        if target.env.get("TPU_SKIP_MDS_QUERY"):
            # Lightning multiplies the number of chips, here none, by the cores of this type.
            defaults["TPU_ACCELERATOR_TYPE"] = "v4-8"
        # transformers cannot save an XLA model without it.
        needed = {"USE_TORCH_XLA": "1"} if _computes(target) else {}
        return {name: value for name, value in defaults.items() if name not in env} | needed

    def before_import(self, target: Target) -> None:
        if _computes(target):
            machine.preload_libpython()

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
        if target.is_selected and not _computes(target):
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

    def options(self) -> dict[str, Any]:
        return {} if eager.is_ours() else {"eager_mode": self.module.experimental.is_eager_mode()}

    def set_option(self, name: str, value: Any) -> None:
        self.module.experimental.eager_mode(value)

    def option_variables(self, option: str) -> tuple[str, ...]:
        return ("XLA_USE_EAGER_DEBUG_MODE",)

    def before_arrays(self, devices: Mapping[str, str]) -> None:
        # On a TPU it hangs if JAX has started first.
        if "jax" in devices and device_type(devices.get("torch", "")) == "xla":
            importlib.import_module("torch_xla").device_count()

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

    def synchronize(self, arrays: list[object]) -> None:
        if self.started():
            self.module.sync(wait=True)
