"""The inventory of this environment, or of another kernelspec's."""

from ..core.errors import DeviceError
from ..core.request import Request
from ..hardware import inventory
from ..hardware.device import Device


def devices(kernel: str | None = None) -> list[Device]:
    if kernel in (None, "", "local"):
        return inventory.devices()
    from ..host.arrival import Arrival

    arrival = Arrival(Request("auto", kernel=kernel), None)
    try:
        return [Device.from_dict(entry) for entry in arrival.devices()]
    except DeviceError as error:
        raise DeviceError(f"Cannot list the devices of {kernel}: {error}") from None
    finally:
        arrival.abandon()
