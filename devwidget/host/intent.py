"""From a command that moves the notebook to the request that it stands for."""

import contextlib
import re
from collections.abc import Sequence
from dataclasses import replace

from ..core.errors import DeviceError
from ..core.preferences import COMMANDS, PREFERENCES
from ..core.request import Request, parse_request, split_words
from ..core.settings import SETTINGS
from ..core.target import UNSELECTED, Target
from ..guard.judge import spec_for
from .link import Json

OWN_ENVIRONMENT = "local"


def request_for_command(words: Sequence[str], target: Target | None, state: Json) -> Request | None:
    """None if there is nothing to apply. The spec is `off` for the way back to the host."""
    request = PREFERENCES.expand(parse_request(words))
    if request.spec in ("restart", "apply"):
        pending = state["status"]["pending"]
        if request.spec == "apply" and not pending:
            return None
        base = repeat(target, state)
        needs_device = (
            request.count or request.default_device or request.kernel not in (None, OWN_ENVIRONMENT)
        )
        if base.spec == UNSELECTED and needs_device:
            base = Request(_nearest_device(state))
        base = _with_pending(base, pending) if request.spec == "apply" else base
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
        request, kernel=None if kernel in ("", OWN_ENVIRONMENT) or request.spec == "off" else kernel
    )


def opening_switch(code: str) -> list[str] | None:
    """The words of a cell's first line, if that is a switch which needs no variable to be read."""
    if match := re.match(r"\s*%device +([^\n$\\{]+)(\n|$)", code):
        with contextlib.suppress(DeviceError):
            words = split_words(match[1])
            request = parse_request(words)
            if request.spec not in {"", *COMMANDS} - {"off", "restart"} and not request.dry_run:
                return words
    return None


def repeat(target: Target | None, state: Json) -> Request:
    """The request for a worker like the process that the notebook is in."""
    if target is None or not target.is_selected:
        return Request(UNSELECTED, inherited=state["choosers"])
    return Request(
        target.name,
        target.count,
        default_device=target.default_device,
        strict=target.strict,
        kernel=target.kernel,
    )


def _nearest_device(state: Json) -> str:
    """The spec nearest to what a process that has selected none is on."""
    frameworks = state["status"]["frameworks"]
    if frameworks["torch_xla"]["state"] == "frozen":
        return "xla:cpu" if frameworks["torch_xla"]["devices"][0].startswith("CPU") else "xla"
    kinds = {device.partition(":")[0] for one in frameworks.values() for device in one.get("devices", ())}
    if kinds - {"cpu"}:
        return "tpu" if "tpu" in kinds else "gpu"
    return "cpu" if kinds else "auto"


def _with_pending(base: Request, pending: Json) -> Request:
    for name, value in pending.items():
        setting = SETTINGS[name]
        if value and (fault := setting.values.fault(value)):
            raise DeviceError(f"Cannot apply {name}={value}: {fault}. Set it again, then run: %device apply")
        if setting.chooses_device:
            spec = spec_for(name, value)
            base = replace(base, spec=spec, count=base.count if spec == base.spec else None)
        elif setting.sets_count and base.count and (name == "CPU_NUM_DEVICES") == base.spec.startswith("xla"):
            base = replace(base, count=int(value) if value else None)
    return base
