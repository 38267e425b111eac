"""The inventory of this environment, or of another kernelspec's."""

from ..core.errors import DeviceError
from ..core.request import Request
from ..hardware import inventory
from ..hardware.device import Device
from ..worker.agent import current_agent, working_folder


def devices(kernel: str | None = None) -> list[Device]:
    target = current_agent().target
    own_kernel = target.kernel if target else None
    if not kernel or kernel == (own_kernel or "local"):
        return inventory.devices()
    if kernel == "local":
        raise DeviceError(
            f"This code runs in the kernel {own_kernel}, which cannot see the notebook's own devices. "
            "To list them, run: %device list --kernel local"
        )
    from ..host.arrival import Arrival

    arrival = Arrival(Request("auto", kernel=kernel), working_folder())
    try:
        return [Device.from_dict(entry) for entry in arrival.devices()]
    except DeviceError as error:
        raise DeviceError(f"Cannot list the devices of {kernel}: {error}") from None
    finally:
        arrival.abandon()
