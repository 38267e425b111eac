"""Checking a target with a real computation, in probe processes."""

from collections.abc import Collection, Mapping
from dataclasses import asdict, replace

from .. import frameworks
from ..core import cache, environment
from ..core.errors import DeviceError, DeviceTimeout
from ..core.target import Target
from ..frameworks import ADAPTERS
from ..frameworks.probes import Probe
from .resolve import without


class Verification:
    """Starts at once, one probe for each framework. `in_use` names those that the notebook has imported."""

    def __init__(self, target: Target, env: Mapping[str, str], in_use: Collection[str]) -> None:
        self._target, self._in_use = target, in_use
        self._env = environment.changed(env, target.env)
        self._timeout = environment.start_timeout(self._env)
        self._probes: dict[str, tuple[str, Probe | None]] = {}
        plain = asdict(replace(target, note="", kernel=None, default_device=False, strict=False))
        for name in self._frameworks():
            question = {
                "ask": "verify",
                "framework": name,
                "target": plain,
                "plugin": cache.stamp(target.plugin_path or ""),
            }
            key = cache.key(question, self._env)
            self._probes[name] = (
                key,
                None if cache.recall(key) else Probe(f"{name}'s check", question, self._env),
            )

    def _frameworks(self) -> list[str]:
        target = self._target
        if not target.on_cpu:
            return target.frameworks
        return [name for name in target.frameworks if ADAPTERS[name].checks_on_cpu(target, self._in_use)]

    def result(self) -> Target:
        """The target, without the frameworks that failed. Raises if it is of no use."""
        target = self._target
        failed: dict[str, str] = {}
        try:
            for name, (key, probe) in self._probes.items():
                try:
                    answer = probe.answer(self._timeout) if probe else cache.recall(key) or {}
                except DeviceError as crash:
                    # On the CPU, only a setting can make a runtime abort, and the worker's would too.
                    if target.on_cpu or isinstance(crash, DeviceTimeout):
                        raise
                    answer = {"error": str(crash)}
                if "error" in answer:
                    failed[name] = answer["error"]
                elif probe:
                    # Real hardware can fail from one day to the next.
                    cache.remember(key, answer, on_disk=target.on_cpu)
        finally:
            self.cancel()
        self._require_enough(failed)
        return (
            replace(target, unable={**target.unable, **failed}) if target.on_cpu else without(target, failed)
        )

    def _require_enough(self, failed: Mapping[str, str]) -> None:
        target = self._target
        for name, why in failed.items():
            if ADAPTERS[name].is_required(target, self._in_use):
                raise DeviceError(f"{name} cannot use it: {why}")
        if not target.on_cpu and failed.keys() >= self._probes.keys():
            raise DeviceError(frameworks.why_none({**target.unable, **failed}))

    def cancel(self) -> None:
        for _, probe in self._probes.values():
            if probe:
                probe.cancel()


def require_use(target: Target, in_use: Collection[str]) -> None:
    """Refuse an accelerator on which all that the notebook has imported would stay on the CPU."""
    if in_use and not target.on_cpu and all(target.device(name) == "cpu" for name in in_use):
        reasons = "; ".join(f"{name}: {why}" for name, why in target.unable.items())
        raise DeviceError(
            f"no framework that this notebook has imported can use it ({reasons}). "
            f"To use it with {' or '.join(target.frameworks)}, import that first"
        )
