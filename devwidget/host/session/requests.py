"""From a command to the request that it stands for, given where the notebook is."""

from dataclasses import replace

from ... import frameworks
from ...core import environment
from ...core.errors import DeviceError
from ...core.status import Status
from ...core.target import UNSELECTED, Target
from ...guard.judge import spec_for
from ...selection.commands import SAME_AS_BEFORE, Apply, Off, Restart, Switch
from ...selection.request import OWN_ENVIRONMENT, Request
from ...selection.settings import SETTINGS
from ...worker.events import ProcessState


def request_of(switch: Switch, target: Target | None, process: ProcessState) -> Request:
    request = switch.request
    if isinstance(switch, Restart | Apply):
        base = repeat(target, process)
        needs_device = (
            request.count or request.default_device or request.kernel not in (None, OWN_ENVIRONMENT)
        )
        if base.spec == UNSELECTED and needs_device:
            base = Request(_nearest_device(process.status))
        base = _with_pending(base, process.status.pending) if isinstance(switch, Apply) else base
        request = replace(
            request,
            spec=base.spec,
            count=request.count or base.count,
            default_device=request.default_device or base.default_device,
            strict=request.strict or base.strict,
            inherited=base.inherited,
        )
    kernel = request.kernel if request.kernel is not None else target.kernel if target else None
    return replace(
        request, kernel=None if kernel in ("", OWN_ENVIRONMENT) or isinstance(switch, Off) else kernel
    )


def with_secrets(request: Request, refused: environment.Changes, present: environment.Changes) -> Request:
    """Fill in the values of --env that a suggested line has left out."""
    env = dict(request.env)
    for name in [name for name, value in env.items() if value == SAME_AS_BEFORE]:
        env[name] = refused.get(name) or present.get(name)
        if env[name] is None:
            raise DeviceError(
                f"{name}={SAME_AS_BEFORE} stands for a value given earlier, and there is none. "
                f"Write --env {name}=VALUE."
            )
    return replace(request, env=env)


def repeat(target: Target | None, process: ProcessState) -> Request:
    """Return the request for a worker like the process that the notebook is in."""
    if target is None or not target.is_selected:
        return Request(UNSELECTED, inherited=process.choosers)
    return for_selected(target)


def for_selected(target: Target) -> Request:
    return Request(
        target.name,
        target.count,
        default_device=target.default_device,
        strict=target.strict,
        kernel=target.kernel,
    )


def _nearest_device(status: Status) -> str:
    """Return the spec nearest to the devices of a process that has selected none."""
    started = {name: framework.devices for name, framework in status.frameworks.items() if framework.devices}
    specs = [frameworks.ADAPTERS[name].nearest_spec(devices) for name, devices in started.items()]
    return next((spec for spec in reversed(specs) if spec != "cpu"), "cpu" if specs else "auto")


def _with_pending(base: Request, pending: environment.Changes) -> Request:
    for name, value in pending.items():
        setting = SETTINGS[name]
        if value and (fault := setting.values.fault(value)):
            raise DeviceError(f"Cannot apply {name}={value}: {fault}. Set it again, then run: %device apply")
        if setting.chooses_device:
            spec = spec_for(setting, value)
            base = replace(base, spec=spec, count=base.count if spec == base.spec else None)
        elif (
            setting.sets_count and base.count and frameworks.ADAPTERS[setting.owner].counts_devices(base.spec)
        ):
            base = replace(base, count=int(value) if value else None)
    return base
