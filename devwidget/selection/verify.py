"""Checking a target with a real computation, in probe processes."""

import functools
from collections.abc import Callable, Collection, Mapping
from dataclasses import asdict, replace

from .. import frameworks, hardware
from ..core import cache, environment
from ..core.errors import DeviceError, DeviceTimeout
from ..core.target import Target
from ..core.text import some
from ..frameworks import ADAPTERS
from ..frameworks.probes import Launcher, Probe
from . import inventory
from .preferences import Preferences
from .resolve import without
from .settings import SETTINGS

UnderWay = Callable[[str], Callable[[], None] | None]
"""A function that says how to wait for the check with a given key, if that has been begun ahead."""
_COUNTS = [name for name, setting in SETTINGS.items() if setting.sets_count]
_MOST_ALIKE_COUNT = 16  # a runtime that heeds one count heeds another, until threads run out


class Verification:
    """The check of a target, with one probe for each framework. `in_use` names those that are imported.

    The probes start at once, unless the device takes only one process. Then they take turns, in `result`.
    """

    def __init__(
        self,
        target: Target,
        env: Mapping[str, str],
        in_use: Collection[str],
        *,
        afresh: bool = False,
        is_ahead: bool = False,
        launcher: Launcher = lambda *_: None,
        under_way: UnderWay = lambda _: None,
    ) -> None:
        """With `afresh`, an accelerator is checked even if it has worked before.

        A check that `is_ahead` of any request waits for `begin`, and takes a card only for what is in use.
        """
        self._is_ahead, self._launcher = is_ahead, launcher
        self._target, self._in_use, self._users_env = target, in_use, env
        self._env = self._env_for(target)
        self._timeout = environment.start_timeout(self._env)
        self._probes: dict[str, Probe] = {}
        self._keys = {name: self._key(name) for name in self._frameworks()}
        trusts_cache = target.on_cpu or not afresh
        self._open = [name for name, key in self._keys.items() if not (trusts_cache and cache.recall(key))]
        self._begun_ahead = {name: wait for name in self._open if (wait := under_way(self._keys[name]))}
        if not is_ahead:
            self.begin()

    def _env_for(self, target: Target) -> dict[str, str]:
        return environment.changed(
            self._users_env, target.env, *(adapter.frugal_env for adapter in ADAPTERS.values())
        )

    def _key(self, name: str) -> str:
        """Return a framework's cache key, which all specs that mean the same to that framework share."""
        target = self._target
        if target.cards and not target.is_xla:
            target = self._for_like_cards(target)
        if target.count and target.count <= _MOST_ALIKE_COUNT:
            env = {key: value for key, value in target.env.items() if key not in _COUNTS}
            target = replace(target, env=env, count=1 if ADAPTERS[name].counts_devices(target.name) else None)
        return cache.key(_question(name, target), self._env_for(target))

    def _for_like_cards(self, target: Target) -> Target:
        """Put the cards' models in the place of the cards, so that one card's check answers for its like."""
        vendor = hardware.vendor_of(target.hardware)
        env = {name: value for name, value in target.env.items() if name not in vendor.hide()}
        return replace(target, name=target.hardware, cards=self._models, first_card=0, env=env)

    @functools.cached_property
    def _models(self) -> list[str]:
        cards = inventory.cards_of(self._target, Preferences(env={}), wait=False)
        return sorted({card.name for card in cards}) or self._target.cards

    @property
    def open_keys(self) -> set[str]:
        return {self._keys[name] for name in self._open}

    @property
    def groups(self) -> list[int]:
        """The process groups of the probes that are running."""
        return [group for probe in list(self._probes.values()) if (group := probe.group)]

    def begin(self) -> None:
        for name in () if self._target.exclusive else self._open:
            if name not in self._begun_ahead:
                self._probe(name)

    def _probe(self, name: str) -> Probe:
        if name not in self._probes:
            self._probes[name] = Probe(
                f"{name}'s check", _question(name, self._target), self._env, launcher=self._launcher
            )
        return self._probes[name]

    def _frameworks(self) -> list[str]:
        target = self._target
        if not target.on_cpu:
            return [name for name in target.frameworks if name in self._in_use or not self._is_ahead]
        return [name for name in target.frameworks if ADAPTERS[name].checks_on_cpu(target, self._in_use)]

    def result(self) -> Target:
        """The target, without the frameworks that failed. Raises if it is of no use."""
        target, failed = self._target, self.failures()
        self._require_enough(failed)
        return (
            replace(target, unable={**target.unable, **failed}) if target.on_cpu else without(target, failed)
        )

    def failures(self) -> dict[str, str]:
        try:
            return {name: why for name in self._open if (why := self._failure(name))}
        finally:
            self.cancel()

    def _failure(self, name: str) -> str | None:
        if wait := self._begun_ahead.get(name):
            wait()
            if cache.recall(self._keys[name]):
                return None
        try:
            answer = self._probe(name).answer(self._timeout)
        except DeviceError as crash:
            # On the CPU, only a setting can make a runtime abort, and the worker's would too.
            if self._target.on_cpu or isinstance(crash, DeviceTimeout):
                raise
            return str(crash)
        if "error" in answer:
            return str(answer["error"])
        # Real hardware can fail from one day to the next.
        cache.remember(self._keys[name], answer, on_disk=self._target.on_cpu)
        return None

    def _require_enough(self, failed: Mapping[str, str]) -> None:
        target = self._target
        for name, why in failed.items():
            if ADAPTERS[name].is_required(target, self._in_use):
                raise DeviceError(f"{name} cannot use it: {why}")
        if not target.on_cpu and failed.keys() >= self._keys.keys():
            raise DeviceError(frameworks.why_none({**target.unable, **failed}))

    def cancel(self) -> None:
        for probe in self._probes.values():
            probe.cancel()


def _question(framework: str, target: Target) -> dict[str, object]:
    plain = asdict(replace(target, note="", kernel=None, default_device=False, strict=False, gathers=False))
    plugin = cache.stamp(target.plugin_path or "")
    return {"ask": "verify", "framework": framework, "target": plain, "plugin": plugin}


def require_use(target: Target, in_use: Collection[str]) -> None:
    """Refuse an accelerator on which all that the notebook has imported would stay on the CPU."""
    if in_use and not target.on_cpu and all(target.device(name) == "cpu" for name in in_use):
        reasons = "; ".join(f"{name}: {why}" for name, why in target.unable.items())
        raise DeviceError(
            f"no framework that this notebook has imported can use it ({reasons}). "
            f"To use it with {' or '.join(target.frameworks)}, import that first"
        )


def require_owners(target: Target, owners: Mapping[str, Collection[str]]) -> None:
    """Refuse an accelerator that a framework cannot use, given its variables which belong there."""
    for name, variables in owners.items():
        if variables and (why := target.why_left_on_cpu(name)):
            raise DeviceError(
                f"{name} cannot use it ({why}), so {some(variables)} would be left on the CPU.\n"
                f"For the cure, run: %device doctor\nTo go on like that, add: --keep {','.join(variables)}"
            )
