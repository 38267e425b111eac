"""The adapter for JAX."""

import enum
import functools
import importlib
import importlib.metadata
import os
import sys
import types
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import AbstractContextManager
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from ...core import values
from ...core.patches import Patches
from ...core.platform import machine
from ...core.setting import Setting
from ...core.status import Finding, FrameworkStatus
from ...core.target import Target, device_type
from .. import builds, cuda_wheels, xla_flags
from ..adapter import Adapter, Listener, check
from ..compiled_code import CompiledCode
from ..host_buffers import HostBufferSemantics
from . import buffers, cache
from .settings import OPTIONS, PLATFORMS, ROWS, START

_BRIDGE = "jax._src.xla_bridge"
_DECIDED_BY_SPEC = ("jax_default_device", *(row.name for row in ROWS if row.chooses_device))
_FORCED_COUNT = "--xla_force_host_platform_device_count"
_CARDS = ("cuda", "rocm")


def backends() -> dict[str, Any]:
    # The public test takes the lock that a starting runtime holds.
    clients: dict[str, Any] = sys.modules[_BRIDGE]._backends
    return clients


def backend_name(client: object) -> str:
    """The name that a client was registered under. A plugin may call its own platform anything."""
    return next(name for name, backend in backends().items() if backend is client)


def _forced_count(setting: Setting, value: str | None) -> str | None:
    return xla_flags.parse(value).get(_FORCED_COUNT) if setting is xla_flags.SETTING else None


def _backend_for(kind: str) -> str:
    return "oneapi" if kind == "xpu" else kind


def _plugin_modules() -> list[str]:
    """The names of the plugin modules that JAX would load."""
    names = [entry.name for entry in importlib.metadata.entry_points(group="jax_plugins")]
    spec = PathFinder.find_spec("jax_plugins")
    for location in (spec and spec.submodule_search_locations) or ():
        names += [path.stem for path in Path(location).iterdir() if not path.name.startswith(("_", "."))]
    return sorted(set(names))


class Jax(Adapter):
    name, title = "jax", "JAX"
    marker = "jax._src"
    marker_file = "_src"
    packages = ("jaxlib", "jax_plugins")
    distributions = ("jax", "jaxlib")
    install_command = "pip install jax"
    settings = ROWS
    takes_plugins = True
    device_setting = "JAX_PLATFORMS"
    frugal_env = types.MappingProxyType({"XLA_PYTHON_CLIENT_PREALLOCATE": "false"})

    def cannot_use(self, kind: str) -> str | None:
        if kind == "tpu":
            return None if builds.folder("libtpu") else "libtpu is not installed"
        has_plugin = any(_backend_for(kind) in plugin.lower() for plugin in _plugin_modules())
        return None if has_plugin else f"its {kind} plugin is not installed"

    def plugins(self) -> list[str]:
        return builds.plugin_specs(_plugin_modules())

    def aim(self, target: Target) -> Target:
        backend = "cpu" if self.name in target.unable else _backend_for(target.hardware)
        env = {
            "JAX_PLATFORMS": "cpu" if backend == "cpu" else f"{backend},cpu",
            "JAX_PLATFORM_NAME": None,
            "JAX_DEFAULT_DEVICE": None,
        }
        if backend != "cuda" and not self.cannot_use("cuda"):
            # Up to JAX 0.9.1 the plugin looks for cards on any platform, and logs a traceback without one.
            env["JAX_SKIP_CUDA_CONSTRAINTS_CHECK"] = "1"
        if target.name == "interpreter":
            env.update(JAX_NUM_CPU_DEVICES="1", JAX_DISABLE_JIT="1")
        if target.count and self.counts_devices(target.name):
            env["JAX_NUM_CPU_DEVICES"] = str(target.count)
        return target.using(env, jax=backend)

    def counts_devices(self, spec: str) -> bool:
        return spec == "cpu"

    def checks_on_cpu(self, target: Target, in_use: Collection[str]) -> bool:
        return self.name in in_use or not target.is_xla

    def mend_build(self, kind: str, message: str) -> Finding:
        if machine.IS_WINDOWS:
            return Finding("plugin", message, "run Jupyter in WSL 2, since JAX has only the CPU on Windows")
        if kind in ("cuda", "tpu"):
            return super().mend_build(cuda_wheels.jax_extra() if kind == "cuda" else kind, message)
        return Finding("plugin", message, f"install JAX's {kind} plugin, if its vendor has one")

    def faulty_settings(self, kind: str) -> Iterator[Finding]:
        platforms = self.module.config.jax_platforms if self.module else os.environ.get(PLATFORMS.name)
        if why := PLATFORMS.pitfall(platforms):
            fix = f"set JAX_PLATFORMS={kind} in its place, or run: %device gpu"
            yield Finding("mask", f"JAX_PLATFORMS={platforms} will not work: {why}", fix)

    def wheel_findings(self) -> Iterator[Finding]:
        return cuda_wheels.mixture()

    def setting_findings(self, fix: str) -> Iterator[Finding]:
        if os.environ.get("JAX_PLATFORMS", "").startswith("cpu"):
            yield Finding("mask", "JAX_PLATFORMS=cpu keeps it on the CPU", fix)

    def agrees(self, setting: Setting, value: str | None, target: Target) -> bool:
        first, backend = (value or "").partition(",")[0], target.device(self.name)
        if not first:
            return setting.name.upper() != "JAX_PLATFORMS" or backend == "cpu"
        return first == backend or (first == "gpu" and backend in _CARDS)

    def overruled_write(self, setting: Setting, value: str | None, target: Target) -> tuple[str, str] | None:
        forced = _forced_count(setting, value)
        if not forced or target.env.get("JAX_NUM_CPU_DEVICES") in (None, forced):
            return None
        return (
            f"{_FORCED_COUNT}={forced} conflicts with the selected device, {target.label}, which wins.",
            f"For {forced} devices, run: %device cpu --count {forced}",
        )

    def memory_policy(
        self,
        target: Target | None,
        states: Mapping[str, FrameworkStatus],
        read: Callable[[str], str | None],
    ) -> str | None:
        devices = states[self.name].devices or ([target.device(self.name)] if target else [])
        if not any(device_type(device) in _CARDS for device in devices):
            return None
        if read("XLA_PYTHON_CLIENT_ALLOCATOR") == "platform":
            return "JAX takes card memory as it needs it, and gives it back"
        if not values.FLAG_ON.meaning(read("XLA_PYTHON_CLIENT_PREALLOCATE")):
            return "JAX takes card memory as it needs it, and keeps it"
        fraction = read("XLA_CLIENT_MEM_FRACTION") or read("XLA_PYTHON_CLIENT_MEM_FRACTION") or "0.75"
        share = fraction if values.FRACTION.fault(fraction) else f"{float(fraction):.0%}"
        pool = "the machine's memory, which the card shares" if target and target.unified else "each card"
        policy = f"JAX preallocates {share} of {pool}"
        if states["jax"].state != "unloaded" and states["torch"].state in ("imported", "frozen"):
            policy += (
                ", and torch is in use too and has only the rest. To share, run: "
                "%device restart --env XLA_PYTHON_CLIENT_PREALLOCATE=false"
            )
        return policy

    def started(self) -> bool:
        return bool(backends())

    def _default_client(self) -> Any:
        chosen = self.module.config.jax_default_device
        if isinstance(chosen, str):
            chosen = self.module.local_devices(backend=chosen)[0]
        return (
            chosen.client
            if chosen
            else sys.modules[_BRIDGE]._default_backend or next(iter(backends().values()))
        )

    def devices(self) -> list[str]:
        client = self._default_client()
        return [f"{backend_name(client)}:{device.id}" for device in client.devices()]

    def hardware(self) -> str:
        name = backend_name(self._default_client())
        return "xpu" if name == "oneapi" else name

    def milestones(self) -> list[str]:
        return [START, *(f"{name}:start" for name in backends())]

    def in_force(self, setting: str) -> str | None:
        option = setting.lower()
        if option in ("jax_enable_x64", "jax_disable_jit", "jax_debug_nans"):
            return str(int(self.module.config.values[option]))
        if option == "jax_default_matmul_precision":
            return str(self.module.config.values[option] or "default")
        if option in ("jax_platforms", "jax_platform_name", "jax_default_device") and self.started():
            return self.hardware()
        if option == "jax_num_cpu_devices" and "cpu" in backends():
            return str(backends()["cpu"].device_count())
        if option in ("jax_platforms", "jax_platform_name", "jax_num_cpu_devices"):
            value = self.module.config.values[option]
            return str(value) if value not in (None, "", -1) else None
        return None

    def contradicts(self, setting: Setting, value: str) -> bool:
        forced = _forced_count(setting, value)
        is_overruled = self.module.config.values["jax_num_cpu_devices"] > 0
        return not is_overruled and forced not in (None, self.in_force("JAX_NUM_CPU_DEVICES") or forced)

    def asked_for(self) -> str | None:
        first = (self.module.config.jax_platforms or "").partition(",")[0]
        return first if first not in ("", "gpu", "oneapi") else None

    def watch(self, listener: Listener, patches: Patches) -> None:
        config, bridge = self.module.config, sys.modules[_BRIDGE]
        update, register, start = config.update, bridge.register_backend_factory, bridge.backends

        @functools.wraps(update)
        def watched_update(name: str, val: Any) -> None:
            __tracebackhide__ = True
            # A late count is the one change that JAX itself refuses.
            if name in OPTIONS and not (OPTIONS[name].sets_count and backends()):
                old, new = (
                    None if value in (None, -1) else str(value) for value in (config.values.get(name), val)
                )
                listener.option_written(name, old, new)
            update(name, val)

        @functools.wraps(register)
        def watched_register(name: str, *args: Any, **kwargs: Any) -> None:
            __tracebackhide__ = True
            listener.plugin_registered(START, name)
            register(name, *args, **kwargs)

        @functools.wraps(start)
        def watched_start() -> Any:
            __tracebackhide__ = True
            if backends():
                return start()
            try:
                started = start()
            except Exception as error:
                # The backends that came before the failing one stay, so that it looks like a start.
                listener.start_ended(self.name, error)
                raise
            else:
                listener.start_ended(self.name, None)
                return started
            finally:
                listener.poll()

        patches.set(config, "update", watched_update)
        patches.set(bridge, "register_backend_factory", watched_register)
        patches.set(bridge, "backends", watched_start)

    def starters(self, *, has_accelerator: bool) -> list[tuple[Any, str]]:
        return [(sys.modules[_BRIDGE], "backends")]

    def configure(self, target: Target) -> None:
        if target.plugin_path and target.device("jax") == target.name:
            sys.modules[_BRIDGE].register_plugin(target.name, priority=500, library_path=target.plugin_path)

    def keep_compiled_code(
        self, kept: CompiledCode, patches: Patches, muted: Callable[[], AbstractContextManager[None]]
    ) -> None:
        cache.install(kept, patches)

    def reread(self, env: Mapping[str, str]) -> None:
        self.module.config.update("jax_platforms", env.get("JAX_PLATFORMS"))
        self.module.config.update("jax_num_cpu_devices", int(env.get("JAX_NUM_CPU_DEVICES", -1)))

    def verify(self, target: Target) -> list[str]:
        jax = importlib.import_module("jax")
        try:
            devices = jax.local_devices()
        except AssertionError:  # what JAX raises, with no message, when it skips every platform
            raise RuntimeError(f"JAX found no {target.device(self.name)} device") from None
        for device in devices if target.cards else devices[:1]:
            ones = jax.device_put(jax.numpy.ones((4, 4), "float32"), device)
            product = ones @ ones
            used = backend_name(product.device.client)
            check(used == target.device("jax"), f"JAX computed on {used} instead")
            check(float(product.sum()) == 64, "JAX computed a wrong result")
        expected = {"cpu": target.count, "interpreter": 1}.get(target.name)
        if target.hardware in ("cuda", "rocm"):
            expected = len(target.cards)
        check(expected in (None, len(devices)), f"JAX has {len(devices)} devices instead of {expected}")
        return self.devices()

    def options(self) -> dict[str, Any]:
        values = {
            name: value.value if isinstance(value, enum.Enum) else value
            for name, value in self.module.config.values.items()
            if name not in _DECIDED_BY_SPEC
        }
        return {name: value for name, value in values.items() if isinstance(value, str | int | float | None)}

    def set_option(self, name: str, value: Any) -> None:
        self.module.config.update(name, value)

    def synchronize(self, arrays: list[object]) -> None:
        for array in arrays:
            if isinstance(array, self.module.Array):
                array.block_until_ready()

    def own_device(self) -> str | None:
        return backend_name(importlib.import_module("jax").local_devices()[0].client)

    def to_device(self, array: Any, device: str, semantics: HostBufferSemantics) -> Any:
        return buffers.to_device(importlib.import_module("jax"), array, semantics)

    def children(self, value: Any) -> list[tuple[str, Any]] | None:
        trees = self.module.tree_util
        if value is None or trees.all_leaves([value]):
            return None
        return [(trees.keystr(keys), leaf) for keys, leaf in trees.tree_leaves_with_path(value)]
