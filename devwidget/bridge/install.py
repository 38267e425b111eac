"""Turning the bridge and its helpers on."""

import functools

from ..core.patches import Patches
from ..core.target import device_type
from . import encoders, loaders, scopes, stack
from .mode import Bridge, CopyListener
from .xla import mode as xla


def install(
    device: str,
    patches: Patches,
    *,
    listener: CopyListener | None,
    is_default: bool,
    changed: bool,
    ends_steps: bool = False,
) -> None:
    """Install the bridge, unless there is no `listener`, and what data loaders need.

    `changed` says that devwidget has put something on the device.
    """
    kind, bridge = device_type(device), None
    if listener and kind == "xla":
        is_cpu_code = changed and not ends_steps
        bridge = _put_in_place(xla.XlaBridge(kind, listener, is_default, is_cpu_code), patches)
        xla.adapt(patches, is_eager=is_cpu_code)
    elif listener:
        bridge = _put_in_place(Bridge(kind, listener, is_default, is_cpu_code=changed), patches)
    if bridge or is_default:
        scopes.cover_threads(bridge, device if is_default else None, patches)
    if is_default:
        loaders.deliver_batches(device, patches)
    if changed or kind == "xla":  # elsewhere, a worker that touches the device gets torch's own error
        loaders.protect_children(kind, patches, always=changed)


def _put_in_place(bridge: Bridge, patches: Patches) -> Bridge:
    stack.add(bridge)
    patches.later(functools.partial(stack.remove, bridge))
    scopes.cover_backward(bridge, patches)
    scopes.cover_autocast(bridge.kind, patches)
    scopes.cover_random_states(bridge.kind, patches)
    scopes.cover_scripts(bridge, patches)
    scopes.keep_parameters(bridge.kind, patches)
    scopes.spare_optimizers(bridge, patches)
    scopes.count_steps_on_host(patches)
    encoders.keep_padding(patches)
    return bridge
