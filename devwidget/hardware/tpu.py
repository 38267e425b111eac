"""TPU chips, found on the PCI bus. Asking a runtime instead would contact a cloud metadata server."""

import contextlib
import os
from pathlib import Path

from .device import Holder

PCI_DEVICES = Path("/sys/bus/pci/devices")
_GOOGLE = "0x1ae0"
# Google's network and disk controllers share the vendor id, so the device id decides.
_GENERATIONS = {
    "0x0027": "v2/v3",
    "0x0056": "plc",
    "0x005e": "v4",
    "0x0062": "v5p",
    "0x0063": "v5e",
    "0x006f": "v6e",
    "0x0076": "7x",
}


def chips() -> list[str]:
    """The generation of each chip."""
    found = []
    for vendor in PCI_DEVICES.glob("*/vendor"):
        with contextlib.suppress(OSError, KeyError):
            if vendor.read_text().strip() == _GOOGLE:
                found.append(_GENERATIONS[vendor.with_name("device").read_text().strip()])
    return found


def holders() -> list[Holder]:
    """The processes, among those that this user may inspect, that have a chip open."""
    found = []
    for descriptors in Path("/proc").glob("[0-9]*/fd"):
        with contextlib.suppress(OSError):
            if any(os.readlink(fd).startswith(("/dev/accel", "/dev/vfio/")) for fd in descriptors.iterdir()):
                found.append(Holder(int(descriptors.parent.name)))
    return found
