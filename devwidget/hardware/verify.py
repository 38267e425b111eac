"""Checking a target with a real computation, in probe processes."""

from collections.abc import Collection, Mapping
from dataclasses import asdict, replace

from ..core import cache, environment
from ..core.children import Question
from ..core.errors import DeviceError, DeviceTimeout
from ..core.target import Target
from . import builds
from .resolve import without


class Verification:
    """Starts at once, one probe for each framework. `in_use` names those that the notebook has imported."""

    def __init__(self, target: Target, env: Mapping[str, str], in_use: Collection[str]) -> None:
        self._target, self._in_use = target, in_use
        self._env = environment.changed(env, target.env)
        self._timeout = environment.start_timeout(self._env)
        self._probes: dict[str, tuple[str, Question | None]] = {}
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
                None if cache.recall(key) else Question(f"{name}'s check", question, self._env),
            )

    def _frameworks(self) -> list[str]:
        target = self._target
        if not target.on_cpu:
            return target.frameworks
        # Each import costs seconds, so frameworks that have nothing to do with the request are spared.
        wanted = {*self._in_use, "torch_xla"} if target.is_xla else {*self._in_use, "jax", "torch"}
        return [
            name for name in target.frameworks if name in wanted - ({"torch"} if target.is_xla else set())
        ]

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
        needed = ["torch_xla"] if target.is_xla else ["jax"] if target.count else []
        if target.plugin_path and "torch_xla" in self._in_use and "jax" not in self._in_use:
            needed = ["torch_xla"]
        for name in needed:
            if name in failed:
                raise DeviceError(f"{name} cannot use it: {failed[name]}")
        if not target.on_cpu and failed.keys() >= self._probes.keys():
            raise DeviceError(builds.why_none({**target.unable, **failed}))

    def cancel(self) -> None:
        for _, probe in self._probes.values():
            if probe:
                probe.cancel()
