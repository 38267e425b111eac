"""TPU chips, found on the PCI bus. Asking a runtime instead would contact a cloud metadata server."""

from collections.abc import Mapping

from ..core import values
from ..core.platform import files, machine
from ..core.setting import Setting
from ..core.text import plural
from .device import Device, Holder
from .vendor import Vendor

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
    "0x007c": "8t",
    "0x0083": "8i",
}


def _chips() -> list[str]:
    """The generation of each chip."""
    return [
        _GENERATIONS[device_id]
        for device_id in machine.pci_devices(_GOOGLE, "device")
        if device_id in _GENERATIONS
    ]


class Tpu(Vendor):
    kind, driver, has_indices = "tpu", "libtpu", False
    settings = tuple(
        Setting(name, ("tpu:start",), values.MASK) for name in ("TPU_VISIBLE_CHIPS", "TPU_VISIBLE_DEVICES")
    )

    def devices(self, env: Mapping[str, str], *, wait: bool) -> list[Device]:
        """Return one device for all the chips."""
        if not (chips := _chips()):
            return []
        holders = list(map(Holder, files.processes_holding("/dev/accel", "/dev/vfio/")))
        name = f"TPU {chips[0]}, {plural(len(chips), 'chip')}"
        return [Device("tpu", name, processes=holders, exclusive=True)]

    def hide(self) -> dict[str, str | None]:
        return {} if _chips() else {"TPU_SKIP_MDS_QUERY": "1"}
