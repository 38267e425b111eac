"""The list of devices that the toolbar and the panel offer.

Each entry but one is a line that `%device` would take.
"""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass

from .. import frameworks
from ..core.protocol import Json
from ..core.text import size
from ..hardware.device import Device
from ..selection.request import OWN_ENVIRONMENT

OFF = "off"
STAY = "no device"
"""The entry of a worker that has no selected device. No spec has a space there."""
MADE_FROM = {"status", "spec", "remember", "devices", "kernels"}
"""The keys of the view that the menu reads."""
_COUNTS = (2, 4, 8)
_XLA_ON_CPU = "xla:cpu"


@dataclass(frozen=True)
class Entry:
    spec: str
    detail: str
    usable: bool = True
    section: str | None = None


def menu(data: Json) -> Json:
    """Build the menu from the view's data: its entries, and the spec that the notebook is on."""
    status, devices = data["status"], [Device.from_dict(fields) for fields in data["devices"]]
    is_in_bare_worker = data["remember"] and not data["spec"]
    has_chips = any(device.kind == "tpu" for device in devices)
    entries = [
        *([Entry(STAY, "cells run in this worker")] if is_in_bare_worker else []),
        Entry(OFF, "cells run in the host kernel"),
        *map(_for_device, devices),
        *_other_kernels(data["kernels"], status["kernel"]),
        *_counts(devices, has_chips=has_chips),
        *_whole_notebook(devices),
    ]
    # The list is that of the worker's own kernel, and its `xla` is the CPU's where there are no chips.
    label = (data["spec"] or OFF).removesuffix(f" --kernel {status['kernel']}")
    flags = data["remember"]["flags"] if data["remember"] else []
    current = " ".join([label if has_chips else label.replace(_XLA_ON_CPU, "xla"), *flags])
    current = STAY if is_in_bare_worker else current
    if all(entry.spec != current for entry in entries):
        entries.append(Entry(current, "in use"))
    return {"entries": [asdict(entry) for entry in entries], "current": current}


def _for_device(device: Device) -> Entry:
    if not device.usable:
        return Entry(device.spec, f"unavailable: {device.reason}", usable=False)
    free = "" if device.memory_free is None else f", {size(device.memory_free)} free"
    return Entry(device.spec, device.name + free)


def _other_kernels(kernels: Sequence[str], current: str | None) -> Iterator[Entry]:
    for name in kernels:
        yield Entry(f"auto --kernel {name}", f"the best device of the kernel {name}")
    if current:
        yield Entry(f"cpu --kernel {OWN_ENVIRONMENT}", "this notebook's own environment")


def _counts(devices: Sequence[Device], *, has_chips: bool) -> Iterator[Entry]:
    section, usable = "Device count", [device for device in devices if device.usable]
    kinds = [device.kind for device in usable]
    for kind in dict.fromkeys(kinds):
        if kinds.count(kind) > 1:
            yield Entry(kind, f"all {kinds.count(kind)} devices", section=section)
    for device in usable:
        spec = _XLA_ON_CPU if device.spec == "xla" and not has_chips else device.spec
        for name in device.frameworks:
            if (adapter := frameworks.ADAPTERS[name]).counts_devices(spec):
                for count in _COUNTS:
                    detail = f"{count} virtual CPU devices in {adapter.title or name}"
                    yield Entry(f"{device.spec} --count {count}", detail, section=section)


def _whole_notebook(devices: Sequence[Device]) -> Iterator[Entry]:
    """Yield the `--default-device` entries, for frameworks whose code would have to name the device."""
    explicit = {frameworks.TORCH.name, frameworks.XLA.name}
    for device in devices:
        if device.usable and device.spec not in ("cpu", "interpreter") and explicit & {*device.frameworks}:
            detail = f"whole notebook on {device.spec}, with no code change"
            yield Entry(f"{device.spec} --default-device", detail, section="Whole notebook on the device")
