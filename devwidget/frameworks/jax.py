"""The adapter for JAX."""

import contextlib
import enum
import functools
import importlib
import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from ..core.patches import Patches
from ..core.settings import JAX_START, SETTINGS
from ..core.target import Target
from .adapter import Adapter, Listener, check

if TYPE_CHECKING:
    from .cargo import Carrier

_BRIDGE = "jax._src.xla_bridge"
_DECIDED_BY_SPEC = ("jax_default_device", *(row.name for row in SETTINGS.values() if row.chooses_device))


def backends() -> dict[str, Any]:
    # The public test takes the lock that a starting runtime holds.
    found: dict[str, Any] = sys.modules[_BRIDGE]._backends
    return found


def backend_name(client: object) -> str:
    """The name that a client was registered under. A plugin may call its own platform anything."""
    return next(name for name, known in backends().items() if known is client)


def default_backend() -> str:
    """Starts JAX."""
    return backend_name(importlib.import_module("jax").local_devices()[0].client)


class Jax(Adapter):
    name = "jax"
    marker = "jax._src"
    device_setting = "JAX_PLATFORMS"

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
        return [JAX_START, *(f"{name}:start" for name in backends())]

    def in_force(self, setting: str) -> str | None:
        option = setting.lower()
        if option in ("jax_enable_x64", "jax_disable_jit", "jax_debug_nans"):
            return str(int(self.module.config.values[option]))
        if option in ("jax_platforms", "jax_platform_name", "jax_default_device") and self.started():
            return self.hardware()
        if option == "jax_num_cpu_devices" and "cpu" in backends():
            return str(backends()["cpu"].device_count())
        if option in ("jax_platforms", "jax_platform_name", "jax_num_cpu_devices"):
            value = self.module.config.values[option]
            return str(value) if value not in (None, "", -1) else None
        return None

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
            if name in SETTINGS and not (SETTINGS[name].sets_count and backends()):
                old, new = (None if one in (None, -1) else str(one) for one in (config.values.get(name), val))
                listener.option_written(name, old, new)
            update(name, val)

        @functools.wraps(register)
        def watched_register(name: str, *args: Any, **kwargs: Any) -> None:
            __tracebackhide__ = True
            listener.plugin_registered(JAX_START, name)
            register(name, *args, **kwargs)

        @functools.wraps(start)
        def watched_start() -> Any:
            __tracebackhide__ = True
            if backends():
                return start()
            try:
                return start()
            finally:
                listener.poll()

        patches.set(config, "update", watched_update)
        patches.set(bridge, "register_backend_factory", watched_register)
        patches.set(bridge, "backends", watched_start)

    def configure(self, target: Target) -> None:
        if target.plugin_path and target.jax_backend == target.name:
            sys.modules[_BRIDGE].register_plugin(target.name, priority=500, library_path=target.plugin_path)

    def reread(self, env: Mapping[str, str]) -> None:
        self.module.config.update("jax_platforms", env.get("JAX_PLATFORMS"))
        self.module.config.update("jax_num_cpu_devices", int(env.get("JAX_NUM_CPU_DEVICES", -1)))

    def verify(self, target: Target) -> list[str]:
        jax = importlib.import_module("jax")
        try:
            devices = jax.local_devices()
        except AssertionError:  # what JAX raises, with no message, when it skips every platform
            raise RuntimeError(f"JAX found no {target.jax_backend} device") from None
        for device in devices if target.cards else devices[:1]:
            ones = jax.device_put(jax.numpy.ones((4, 4), "float32"), device)
            product = ones @ ones
            used = backend_name(product.device.client)
            check(used == target.jax_backend, f"JAX computed on {used} instead")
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

    def free_memory(self) -> None:
        with contextlib.suppress(AttributeError, KeyError):
            if self.started():
                self.module.clear_caches()

    def carrier(self) -> "Carrier":
        from .jax_carrier import JaxCarrier

        return JaxCarrier()
