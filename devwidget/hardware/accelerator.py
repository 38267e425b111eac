"""AMD, Intel, Apple and every other `torch.accelerator` type, asked through a probe process."""

from collections.abc import Mapping
from dataclasses import replace

from ..core import cache
from ..core.children import Question
from ..core.environment import start_timeout
from . import builds
from .device import Device

_QUESTION = {"ask": "accelerator"}


def visible(env: Mapping[str, str], *, wait: bool) -> list[Device]:
    """The devices that torch sees under `env`. Without `wait`, only what an earlier probe found."""
    if builds.folder("torch") is None:
        return []
    key = cache.key(_QUESTION, env)
    answer = cache.recall(key)
    # Free memory changes, so only the answer "nothing there" spares a probe.
    if wait and (answer is None or answer.get("devices")):
        answer = Question("The search for accelerators", _QUESTION, env).answer(start_timeout(env))
        if "error" not in answer:
            cache.remember(key, answer, on_disk=True)
    if answer is None:
        build = builds.torch_accelerator()
        return [Device(build, f"{build} device (not checked yet)")] if build in ("rocm", "xpu", "mps") else []
    devices = [Device(**entry) for entry in answer.get("devices", [])]
    return devices if wait else [replace(device, memory_free=None) for device in devices]
