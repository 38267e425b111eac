"""The functions about this process and this machine."""

import os
import sys
from collections.abc import Mapping

from . import frameworks
from .calls import listing
from .core import environment
from .core.errors import DeviceError, FrozenError
from .core.preferences import PREFERENCES
from .core.request import request_for
from .core.settings import SETTINGS
from .core.status import Status
from .core.target import Target
from .frameworks import cuda_driver
from .frameworks.selection import select
from .frameworks.torch import accelerator_type, make_usable
from .guard import judge
from .hardware import accelerator, inventory
from .hardware.device import Device
from .hardware.resolve import local_rank, resolve
from .hardware.verify import Verification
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
        resolve(request)
    except DeviceError:
        return False
    return True


def register_plugin(name: str, path: str | os.PathLike[str]) -> None:
    """Declare a PJRT plugin's shared library. `name` is then a device."""
    PREFERENCES.add_plugin(name, path)


def infer_device() -> str:
    """The torch device to use: the selected one, or else this machine's accelerator, or else "cpu"."""
    device = _inferred_device()
    make_usable(device)
    return device


def _inferred_device() -> str:
    if target := current_agent().target:
        kind = target.torch_device.partition(":")[0]
        rank = local_rank(os.environ, kind, len(target.cards)) if len(target.cards) > 1 else None
        return target.torch_device if rank is None else f"{kind}:{rank}"
    kind, count = _torch_accelerator()
    if count:
        rank = local_rank(os.environ, kind, count)
        return kind if rank is None or kind == "mps" else f"{kind}:{rank}"
    # torch.accelerator does not see XLA. Its launcher gives each process a device of its own.
    on_tpu = any("torch_xla" in chip.frameworks for chip in inventory.tpus())
    return "xla" if on_tpu and os.environ.get("PJRT_DEVICE", "TPU") == "TPU" else "cpu"


def _torch_accelerator() -> tuple[str, int]:
    torch = frameworks.ADAPTERS["torch"].module
    if torch and (kind := accelerator_type(torch)) is None:
        return "cpu", 0
    # Asking about CUDA starts its driver, so until then a probe process asks instead.
    if torch and (kind not in ("cuda", "xpu") or cuda_driver.device_count() is not None):
        return str(kind), torch.accelerator.device_count() if torch.accelerator.is_available() else 0
    found = accelerator.visible(os.environ, wait=True)
    return (found[0].kind.replace("rocm", "cuda"), len(found)) if found else ("cpu", 0)


def init(spec: object, count: int | None = None, env: Mapping[str, object] | None = None) -> Status:
    """Put this very process on a device, and guard its settings. Raises FrozenError if it is too late."""
    request = request_for(spec, count, env)
    if request.kernel:
        raise DeviceError("init sets up this very process. For another kernel, use devwidget.Worker.")
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    agent = current_agent(shell)
    if agent.is_worker:
        raise DeviceError(f"This notebook already has a worker. To move it, run: %device {request.spec}")
    agent.install()
    try:
        target = resolve(request)
        if agent.target and agent.target.same_place(target) and not request.env:
            return agent.status()
        _refuse_if_late(target, request.env)
        target = Verification(
            target, PREFERENCES.worker_env(request.env), [one.name for one in frameworks.imported()]
        ).result()
    except FrozenError:
        raise
    except DeviceError as error:
        raise DeviceError(
            f"Cannot set up {request.spec}: {error}\nUsable here: {inventory.usable_here()}."
        ) from None
    environment.apply(request.env)
    with agent.guard.muted():
        if agent.target:
            environment.apply({name: PREFERENCES.worker_env().get(name) for name in agent.target.env})
        select(target)
    agent.guard.target = target
    agent.torch_helpers.arrive(target)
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
        if setting.warm and name in target.env and missed == ["jax:import"]:  # select() tells JAX directly
            missed = [one for one in ("jax:start",) if one in guard.timeline.passed and value is not None]
        if missed and not judge.already_so(setting, value):
            raise FrozenError(
                f"It is too late for {target.label}, which needs {name}={value or ''}: "
                f"{guard.timeline.story(missed[0])}.\n"
                f'Call devwidget.init before that, or use devwidget.run(fn, on="{target.name}").'
            )
