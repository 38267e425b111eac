"""Turning the bridge and its helpers on."""

import functools

from ...core.patches import Patches
from ...core.target import device_type
from ..torch_xla import repairs as xla
from . import loaders, scopes, stack
from .mode import Bridge, CopyListener, DefaultDeviceBridge


def install(
    device: str, patches: Patches, *, listener: CopyListener | None, is_default: bool, changed: bool
) -> None:
    """Without `listener` there is no bridge. `changed`: devwidget has put something on the device."""
    kind, bridge = device_type(device), None
    if listener:
        repairs = xla.REPAIRS if kind == "xla" else {}
        bridge = (DefaultDeviceBridge if is_default else Bridge)(kind, listener, repairs)
        stack.add(bridge)
        patches.later(functools.partial(stack.remove, bridge))
        scopes.cover_backward(bridge, patches)
        scopes.cover_autocast(kind, patches)
        scopes.cover_random_states(kind, patches)
        scopes.keep_parameters(kind, patches)
        scopes.spare_optimizers(bridge, patches)
        if kind == "xla":
            xla.adapt(patches)
    if bridge or is_default:
        scopes.cover_threads(bridge, device if is_default else None, patches)
    if is_default:
        loaders.deliver_batches(device, patches)
    if changed or kind == "xla":  # elsewhere, a worker that touches the device gets torch's own error
        loaders.protect_children(kind, patches, always=changed)
