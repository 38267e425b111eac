"""The accelerators that a framework lists, asked through a probe process."""

from collections.abc import Mapping
from dataclasses import replace

from .. import frameworks
from ..core import cache
from ..core.environment import start_timeout
from ..frameworks.probes import Probe
from .device import Device

_QUESTION = {"ask": "accelerator"}


def visible(env: Mapping[str, str], *, wait: bool) -> list[Device]:
    """The devices that torch sees under `env`. Without `wait`, only what an earlier probe found."""
    if frameworks.TORCH.folder() is None:
        return []
    key = cache.key(_QUESTION, env)
    answer = cache.recall(key)
    # Free memory changes, so only the answer "nothing there" spares a probe.
    if wait and (answer is None or answer.get("devices")):
        answer = Probe("The search for accelerators", _QUESTION, env).answer(start_timeout(env))
        if "error" not in answer:
            cache.remember(key, answer, on_disk=True)
    if answer is None:
        build = frameworks.TORCH.built_for()
        return [Device(build, f"{build} device (not checked yet)")] if build and build != "cuda" else []
    devices = [Device(**entry) for entry in answer.get("devices", [])]
    return devices if wait else [replace(device, memory_free=None) for device in devices]
