"""Turning the bridge and its helpers on."""

import functools
from collections.abc import Callable

from ...core.patches import Patches
from ..cargo import device_type
from . import loaders, scopes, stack, xla
from .mode import Bridge, Copy, DefaultDeviceBridge


def install(
    device: str,
    patches: Patches,
    *,
    on_copy: Callable[[Copy], None] | None,
    is_default: bool,
    changed: bool,
) -> None:
    """Without `on_copy` there is no bridge. `changed`: devwidget has put something on the device."""
    kind, bridge = device_type(device), None
    if on_copy:
        bridge = (DefaultDeviceBridge if is_default else Bridge)(
            kind, on_copy, xla.REPAIRS if kind == "xla" else {}
        )
        stack.add(bridge)
        patches.later(functools.partial(stack.remove, bridge))
        scopes.cover_backward(bridge, patches)
        scopes.cover_autocast(kind, patches)
        scopes.spare_optimizers(bridge, patches)
        if kind == "xla":
            xla.adapt(patches)
    if bridge or is_default:
        scopes.cover_threads(bridge, device if is_default else None, patches)
    if is_default:
        loaders.deliver_batches(device, patches)
    if changed or kind == "xla":  # elsewhere, a worker that touches the device gets torch's own error
        loaders.protect_children(kind, patches, always=changed)
