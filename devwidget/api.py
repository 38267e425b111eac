"""The public functions that ask about this machine's devices, or set up this process."""

import os
from collections.abc import Mapping

from . import frameworks, hardware
from .calls import listing
from .core import environment
from .core.errors import DeviceError, FrozenError
from .core.modules import current_shell
from .core.status import Status
from .core.target import Target, device_type
from .frameworks.selection import select
from .guard import judge
from .hardware import probed_devices
from .hardware.device import Device
from .selection import inventory
from .selection.request import request_for
from .selection.resolve import local_rank, resolve
from .selection.settings import SETTINGS
from .selection.verify import Verification
from .worker.agent import current_agent


def status() -> Status:
    """The device of this process, and what each framework has done. Reading it starts nothing."""
    return current_agent().status()


def devices(kernel: str | None = None) -> list[Device]:
    """What a spec can name here, or in another kernelspec. Unusable devices say why."""
    return listing.devices(kernel)


def is_available(spec: object) -> bool:
    """Whether the device is there, with a framework installed for it. A malformed spec is an error."""
    request = request_for(spec)
    try:
        resolve(request, current_agent().preferences)
    except DeviceError:
        return False
    return True


def register_plugin(name: str, path: str | os.PathLike[str]) -> None:
    """Declare a PJRT plugin's shared library. `name` is then a device."""
    guard = current_agent().guard
    guard.preferences = guard.preferences.with_plugin(name, path)


def infer_device() -> str:
    """The device to name in code: the selected one, or else this machine's accelerator, or else "cpu"."""
    device = _inferred_device()
    frameworks.TORCH.make_usable(device)
    return device


def _inferred_device() -> str:
    if target := current_agent().target:
        device = target.device(frameworks.TORCH.name)
        kind = device_type(device)
        rank = local_rank(os.environ, kind, len(target.cards)) if len(target.cards) > 1 else None
        return device if rank is None else f"{kind}:{rank}"
    kind, count = frameworks.TORCH.accelerators() or _probed_accelerators()
    if count:
        rank = local_rank(os.environ, kind, count)
        return f"{kind}:{rank}" if rank is not None and hardware.vendor_of(kind).has_indices else kind
    users = [name for chips in inventory.tpus() for name in chips.frameworks]
    if frameworks.TORCH.name in users:
        return hardware.TPU.kind
    # XLA is not among torch's accelerators. Its launcher gives each process a device of its own.
    on_tpu = frameworks.XLA.name in users
    return "xla" if on_tpu and os.environ.get(frameworks.XLA.device_setting, "TPU") == "TPU" else "cpu"


def _probed_accelerators() -> tuple[str, int]:
    visible = probed_devices.visible(os.environ, wait=True)
    return (frameworks.TORCH.device_type_for(visible[0].kind), len(visible)) if visible else ("cpu", 0)


def init(spec: object, count: int | None = None, env: Mapping[str, object] | None = None) -> Status:
    """Put this very process on a device, and guard its settings. Raises FrozenError if it is too late."""
    request = request_for(spec, count, env)
    if request.kernel:
        raise DeviceError("init sets up this very process. For another kernel, use devwidget.Worker.")
    shell = current_shell()
    agent = current_agent(shell)
    if agent.is_worker:
        raise DeviceError(f"This notebook already has a worker. To move it, run: %device {request.spec}")
    agent.install()
    try:
        target = resolve(request, agent.preferences)
        if agent.target and agent.target.same_place(target) and not request.env:
            return agent.status()
        _refuse_if_late(target, request.env)
        target = Verification(
            target,
            agent.preferences.worker_env(request.env),
            [adapter.name for adapter in frameworks.imported()],
        ).result()
    except FrozenError:
        raise
    except DeviceError as error:
        raise DeviceError(
            f"Cannot set up {request.spec}: {error}\nUsable here: {inventory.usable_here(agent.preferences)}."
        ) from None
    environment.apply(request.env)
    with agent.guard.muted():
        if agent.target:
            environment.apply({name: agent.preferences.worker_env().get(name) for name in agent.target.env})
        select(target)
    agent.guard.target = target
    agent.bridging.start(target)
    return agent.status()


def _refuse_if_late(target: Target, env: environment.Changes) -> None:
    guard = current_agent().guard
    guard.poll()
    for name, value in {**env, **target.env}.items():
        setting = SETTINGS.get(name)
        if setting is None or setting.values.meaning(value) == setting.values.meaning(
            guard.value_in_force(name)
        ):
            continue
        missed = guard.timeline.missed(setting, value)
        # For a framework that has only been imported, select() passes such a setting on directly.
        if setting.warm and name in target.env and missed == [f"{setting.owner}:import"]:
            start = f"{setting.owner}:start"
            missed = [start] if start in guard.timeline.passed and value is not None else []
        if missed and not judge.already_so(setting, value):
            raise FrozenError(
                f"It is too late for {target.label}, which needs {name}={value or ''}: "
                f"{guard.timeline.story(missed[0])}.\n"
                f'Call devwidget.init before that, or use devwidget.run(fn, on="{target.name}").'
            )
