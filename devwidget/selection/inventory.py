"""Everything that a spec could name on this machine."""

import os
from dataclasses import replace

from .. import frameworks, hardware
from ..core.errors import DeviceError
from ..core.platform.memory import host_memory
from ..core.target import Target
from ..core.text import plural
from ..hardware import probed_devices
from ..hardware.device import Device
from .preferences import Preferences
from .spec import Spec, parse_spec


def devices(preferences: Preferences, *, wait: bool = True) -> list[Device]:
    """List the devices. With `wait`, a probe may import a framework to find other vendors' accelerators."""
    installed = frameworks.installed()
    free, total = host_memory()
    cpu = Device(
        "cpu", f"CPU, {plural(os.cpu_count() or 1, 'core')}", None, free, total, frameworks=installed
    )
    chips, runtime = tpus(), frameworks.XLA.name
    xla = replace(chips[0], spec="xla") if chips else replace(cpu, spec="xla", name=f"{runtime} on the CPU")
    if runtime in installed:
        xla = replace(xla, frameworks=[runtime])
    else:
        xla = replace(xla, frameworks=[], reason=frameworks.XLA.missing())
    interpreter = replace(cpu, spec="interpreter", name="CPU, op by op")
    return [cpu, *gpus(preferences, wait=wait), *chips, xla, interpreter, *plugins(preferences)]


def gpus(preferences: Preferences, *, wait: bool) -> list[Device]:
    """The usual vendor's cards or else another's; with neither, one unusable entry that says why."""
    cards = hardware.USUAL.devices(preferences.ceiling(), wait=wait)
    if cards[0].spec == hardware.USUAL.kind:
        return other_accelerators(preferences, wait=wait) or cards
    return _with_frameworks(cards)


def other_accelerators(preferences: Preferences, *, wait: bool) -> list[Device]:
    visible = probed_devices.visible(preferences.ceiling(), wait=wait)
    return _with_frameworks([device for device in visible if device.kind != hardware.USUAL.kind])


def tpus() -> list[Device]:
    devices = _with_frameworks(hardware.TPU.devices({}, wait=False))
    return [replace(chips, frameworks=on_tpu(chips.frameworks, as_xla=False)) for chips in devices]


def on_tpu(able: list[str], *, as_xla: bool) -> list[str]:
    """The frameworks that get the TPU, of those that could.

    If one has a backend of its own and another serves it too, they cannot share the chips. The spec `xla`
    then stands for the second, and `tpu` for the first.
    """
    pairs = [(name, served) for name in able if (served := frameworks.ADAPTERS[name].serves) in able]
    left_out = {served if as_xla else name for name, served in pairs}
    return [name for name in able if name not in left_out]


def cards_of(target: Target, preferences: Preferences, *, wait: bool) -> list[Device]:
    """A target's own cards."""
    cards = (
        hardware.vendor_of(target.hardware).devices(preferences.ceiling(), wait=wait) if target.cards else []
    )
    return [card for card in cards if (card.uuid or card.spec) in target.cards]


def plugins(preferences: Preferences) -> list[Device]:
    takers = [adapter for adapter in frameworks.ADAPTERS.values() if adapter.takes_plugins]
    installed = [adapter.name for adapter in takers if adapter.folder()]
    by_name: dict[str, Device] = {}
    for adapter in takers:
        for name in adapter.plugins():
            plugin = by_name.setdefault(name, Device(name, "PJRT plugin (installed)"))
            if adapter.name in installed:
                plugin.frameworks.append(adapter.name)
    for name, path in preferences.plugins.items():
        reason = None if os.path.isfile(path) else f"there is no file {path}"
        by_name[name] = Device(
            name, f"PJRT plugin {os.path.basename(path)}", frameworks=installed, reason=reason
        )
    nobody = f"a PJRT plugin needs {' or '.join(adapter.name for adapter in takers)}, which is not installed"
    return [device if device.frameworks else replace(device, reason=nobody) for device in by_name.values()]


def usable_here(preferences: Preferences) -> str:
    return ", ".join(
        dict.fromkeys(device.kind for device in devices(preferences, wait=False) if device.usable)
    )


def caution(line: str, preferences: Preferences) -> str | None:
    """What advice must add if it names a device that cannot be used here. It starts no probe."""
    try:
        spec = parse_spec(line.partition(" --")[0])
    except DeviceError:
        return None
    why = None if " --kernel " in line else _why_lacking(spec, preferences)
    return why and f"But {spec} cannot be used here: {why}. Usable here: {usable_here(preferences)}."


def _why_lacking(spec: Spec, preferences: Preferences) -> str | None:
    if spec.kind == "auto":
        return None
    listed = gpus(preferences, wait=False) if spec.kind == "gpu" else devices(preferences, wait=False)
    matches = [device for device in listed if spec.kind in ("gpu", device.kind)]
    if not matches:
        return "this machine has no such device"
    if not any(device.usable for device in matches):
        return matches[0].reason
    is_counted = matches[0].spec != matches[0].kind
    if is_counted and any(
        selector.isdigit() and int(selector) >= len(matches) for selector in spec.selectors
    ):
        return f"there is only {', '.join(device.spec for device in matches)}"
    return None


def _with_frameworks(cards: list[Device]) -> list[Device]:
    if not cards:
        return []
    able, unable = frameworks.able(cards[0].kind)
    reason = None if able else frameworks.why_none(unable)
    return [
        replace(card, frameworks=[] if card.reason else able, reason=card.reason or reason) for card in cards
    ]
