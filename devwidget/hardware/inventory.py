"""Everything that a spec could name on this machine."""

import os
from dataclasses import replace

from ..core.environment import LAUNCH
from ..core.errors import DeviceError
from ..core.preferences import PREFERENCES
from ..core.text import plural
from . import accelerator, builds, nvidia, tpu
from .device import Device
from .memory import host_memory

NO_TORCH_XLA = "torch_xla is not installed (pip install torch==2.9.0 torch_xla==2.9.0)"


def ceiling() -> dict[str, str]:
    """The user's environment, with the masks that the kernel was launched with."""
    return PREFERENCES.worker_env({"CUDA_DEVICE_ORDER": LAUNCH.get("CUDA_DEVICE_ORDER")})


def devices(*, wait: bool = True) -> list[Device]:
    """With `wait`, a probe process may import torch to look for accelerators of other vendors."""
    installed = builds.installed()
    free, total = host_memory()
    cpu = Device(
        "cpu", f"CPU, {plural(os.cpu_count() or 1, 'core')}", None, free, total, frameworks=installed
    )
    chips = tpus()
    xla = replace(chips[0], spec="xla") if chips else replace(cpu, spec="xla", name="torch_xla on the CPU")
    if "torch_xla" in installed:
        xla = replace(xla, frameworks=["torch_xla"])
    else:
        xla = replace(xla, frameworks=[], reason=NO_TORCH_XLA)
    interpreter = replace(cpu, spec="interpreter", name="CPU, op by op")
    return [cpu, *gpus(wait=wait), *chips, xla, interpreter, *plugins()]


def gpus(*, wait: bool) -> list[Device]:
    """NVIDIA cards or else another vendor's; with neither, one unusable `cuda` entry that says why."""
    try:
        found = nvidia.visible(ceiling())
    except DeviceError as reason:
        missing = Device("cuda", "NVIDIA GPU", reason=str(reason))
        return other_accelerators(wait=wait) or [missing]
    return _with_frameworks(found)


def other_accelerators(*, wait: bool) -> list[Device]:
    # Without NVML, torch's NVIDIA cards could not be chosen by UUID.
    return _with_frameworks([one for one in accelerator.visible(ceiling(), wait=wait) if one.kind != "cuda"])


def tpus() -> list[Device]:
    chips = tpu.chips()
    if not chips:
        return []
    name = f"TPU {chips[0]}, {plural(len(chips), 'chip')}"
    return _with_frameworks([Device("tpu", name, processes=tpu.holders(), exclusive=True)])


def plugins() -> list[Device]:
    installed = [name for name in builds.installed() if name != "torch"]
    found = {
        name: Device(name, "PJRT plugin (installed)", frameworks=[one for one in users if one in installed])
        for name, users in builds.advertised_plugins().items()
    }
    for name, path in PREFERENCES.plugins.items():
        reason = None if os.path.isfile(path) else f"there is no file {path}"
        found[name] = Device(
            name, f"PJRT plugin {os.path.basename(path)}", frameworks=installed, reason=reason
        )
    nobody = "a PJRT plugin needs jax or torch_xla, which is not installed"
    return [one if one.frameworks else replace(one, reason=nobody) for one in found.values()]


def usable_here() -> str:
    return ", ".join(dict.fromkeys(device.kind for device in devices(wait=False) if device.usable))


def _with_frameworks(found: list[Device]) -> list[Device]:
    if not found:
        return []
    able, unable = builds.able(found[0].kind)
    reason = None if able else builds.why_none(unable)
    return [replace(one, frameworks=[] if one.reason else able, reason=one.reason or reason) for one in found]
