"""The inventory of this environment, or of another kernelspec's."""

from ..core.errors import DeviceError
from ..hardware.device import Device
from ..selection import inventory
from ..selection.preferences import Preferences
from ..selection.request import OWN_ENVIRONMENT, Request
from ..worker.agent import current_agent


def devices(kernel: str | None = None) -> list[Device]:
    agent = current_agent()
    own_kernel = agent.target.kernel if agent.target else None
    if kernel == OWN_ENVIRONMENT and own_kernel:
        raise DeviceError(
            f"This code runs in the kernel {own_kernel}, which cannot see the notebook's own devices. "
            "To list them, run: %device list --kernel local"
        )
    return devices_of(None if kernel == own_kernel else kernel, agent.preferences)


def devices_of(kernel: str | None, preferences: Preferences) -> list[Device]:
    if not kernel or kernel == OWN_ENVIRONMENT:
        return inventory.devices(preferences)
    from ..worker.requests.devices import ListDevices
    from .caller import new_worker

    destination = new_worker(Request("auto", kernel=kernel), preferences)
    try:
        return destination.other_kernel().ask(ListDevices(destination.preferences_there()))
    except DeviceError as error:
        raise DeviceError(f"Cannot list the devices of {kernel}: {error}") from None
    finally:
        destination.abandon()
