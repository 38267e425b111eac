"""Turning the bridge and its helpers on."""

import functools

from ...core.patches import Patches
from ...core.target import device_type
from ..torch_xla import bridge as xla
from . import encoders, loaders, scopes, stack
from .mode import Bridge, CopyListener


def install(
    device: str, patches: Patches, *, listener: CopyListener, is_default: bool, is_cpu_code: bool
) -> Bridge:
    """Bridge the CPU and a device. `is_cpu_code`: the notebook was not written for that device."""
    kind = device_type(device)
    bridge = (xla.XlaBridge if kind == "xla" else Bridge)(kind, listener, is_default, is_cpu_code)
    stack.add(bridge)
    patches.later(functools.partial(stack.remove, bridge))
    scopes.cover_backward(bridge, patches)
    scopes.cover_autocast(kind, patches)
    scopes.cover_random_states(kind, patches)
    scopes.cover_scripts(bridge, patches)
    scopes.keep_parameters(kind, patches)
    scopes.spare_optimizers(bridge, patches)
    scopes.count_steps_on_host(patches)
    encoders.keep_padding(patches)
    if kind == "xla":
        xla.adapt(patches, is_eager=is_cpu_code)
    return bridge


def surround(
    device: str, bridge: Bridge | None, patches: Patches, *, is_default: bool, changed: bool
) -> None:
    """See to threads and child processes. `changed`: devwidget has put something on the device."""
    kind = device_type(device)
    if bridge or is_default:
        scopes.cover_threads(bridge, device if is_default else None, patches)
    if is_default:
        loaders.deliver_batches(device, patches)
    if changed or kind == "xla":  # elsewhere, a worker that touches the device gets torch's own error
        loaders.protect_children(kind, patches, always=changed)
