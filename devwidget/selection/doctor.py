"""Why am I on the CPU? For each framework, the first broken link from the hardware to the runtime."""

import functools
import os
import platform
import sys
from collections.abc import Collection, Iterator
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from .. import frameworks, hardware
from ..core.errors import DeviceError
from ..core.platform import machine
from ..core.status import Finding, Status
from ..core.text import some
from ..frameworks import builds
from ..frameworks.adapter import Adapter
from ..hardware.device import Device
from . import inventory
from .preferences import Preferences
from .request import Request
from .resolve import resolve
from .settings import ENVIRONMENT_SETTINGS
from .verify import Verification

_FORK_UNSAFE = (*frameworks.ADAPTERS, hardware.USUAL.kind)


@dataclass
class Report:
    versions: dict[str, str | None]
    device: str | None
    settings: dict[str, str]
    frameworks: dict[str, Finding] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        lines = []
        for name, finding in self.frameworks.items():
            lines.append(f"{name}: [{finding.link}] {finding.message}")
            lines += [f"  Next: {finding.fix}"] if finding.fix else []
        lines += [f"Note: {note}" for note in self.notes]
        settings = " ".join(f"{name}={value!r}" for name, value in self.settings.items())
        versions = ", ".join(f"{name} {version}" for name, version in self.versions.items() if version)
        return "\n".join(
            [
                *lines,
                "",
                f"Selected device: {self.device or 'none'}",
                f"Settings: {settings or 'none'}",
                f"Versions: {versions}",
            ]
        )


def examine(status: Status, milestones: Collection[str], preferences: Preferences) -> Report:
    adapters = frameworks.ADAPTERS.values()
    packages = ("devwidget", "ipykernel", *(name for one in adapters for name in one.distributions))
    versions = {"python": platform.python_version(), "system": f"{platform.system()} {platform.machine()}"}
    report = Report(
        {**versions, **{name: builds.version(name) for name in packages}},
        status.device,
        {
            name: os.environ[name]
            for name in ENVIRONMENT_SETTINGS
            if name in os.environ and name != "LD_LIBRARY_PATH"
        },
    )
    for vendor in hardware.VENDORS.values():
        report.versions.update(vendor.versions())
    found = [*inventory.tpus(), *inventory.gpus(preferences, wait=True)]
    for adapter in adapters:
        report.frameworks[adapter.name] = next(_links(adapter, found, status, preferences))
    if started := [owner for owner in _FORK_UNSAFE if f"{owner}:start" in milestones]:
        report.notes.append(
            f"This process is no longer safe to fork: {some(started)} has started. "
            'A forked child may hang, so start children with "spawn": in a DataLoader, '
            'multiprocessing_context="spawn".'
        )
    if status.pending:
        report.notes.append(f"These settings came too late: {', '.join(status.pending)}. Run: %device apply")
    report.notes += [status.memory_policy] if status.memory_policy else []
    return report


def _links(
    adapter: Adapter, found: list[Device], status: Status, preferences: Preferences
) -> Iterator[Finding]:
    """The broken links in order, then what holds if none is."""
    name = adapter.name
    state, check = status.frameworks[name], functools.partial(_runtime, name, preferences)
    if not adapter.folder():
        yield Finding("wheel", "not installed", adapter.install_command)
    yield from adapter.wheel_findings()
    if state.state == "failed":
        yield Finding("runtime", state.note, "%device restart")
    device = next((one for one in found if one.usable), found[0])
    yield from adapter.hardware_findings(device.kind, check)
    if device.spec == hardware.USUAL.kind and (why := hardware.USUAL.absence_finding(preferences.ceiling())):
        yield why
    if reason := adapter.cannot_use(device.kind):
        yield adapter.mend_build(device.kind, f"{device.name} is there, but {reason}")
    if device.reason:
        yield Finding("device", f"{device.spec}: {device.reason}", hardware.vendor_of(device.kind).tool)
    others = [holder.pid for holder in device.processes if holder.pid != os.getpid()]
    nearly_full = (device.memory_free or 0) < (device.memory_total or 0) / 20
    if others and (device.exclusive or nearly_full):
        how = "only one process can hold it" if device.exclusive else "its memory is nearly full"
        yield Finding(
            "device",
            f"{device.spec} is held by process {some(map(str, others))}, and {how}",
            "end that process, or pick another card: %device list",
        )
    kinds = {one.partition(":")[0].lower() for one in state.devices or ()}
    if kinds - {"cpu"}:
        yield Finding("ok", f"running on {some(state.devices or ())}")
    if not (device.exclusive and len(others) < len(device.processes)):  # a probe could not share it with us
        yield from check(device.spec)
    yield from _own_settings(adapter, device, status)
    if kinds:
        yield Finding(
            "runtime",
            f"it can use {device.spec}, but has already started on the CPU",
            f"%device {device.spec}",
        )
    yield Finding(
        "ok", f"it can use {device.spec} ({device.name})", "" if status.device else f"%device {device.spec}"
    )


def _runtime(name: str, preferences: Preferences, spec: str) -> Iterator[Finding]:
    try:
        target = resolve(Request(spec), preferences)
        problem = (
            Verification(replace(target, frameworks=[name]), preferences.worker_env(), [name])
            .result()
            .unable.get(name)
        )
    except DeviceError as error:
        problem = str(error)
    if problem and "libpython" in problem:
        version = "{}.{}".format(*sys.version_info)
        library = machine.libpython()
        fix = f"export LD_LIBRARY_PATH={library.parent}" if library else f"apt install libpython{version}"
        yield Finding(
            "wheel", f"it needs the shared library libpython{version}, which the loader cannot find", fix
        )
    if problem:
        yield Finding(
            "runtime",
            problem,
            f"pip install --upgrade {name}, and compare the driver's version with what it needs",
        )


def _own_settings(adapter: Adapter, device: Device, status: Status) -> Iterator[Finding]:
    fix = f"%device {device.spec}"
    if status.device in ("cpu", "xla:cpu", "interpreter"):
        yield Finding(
            "mask", f"it can use {device.spec}, which the selected device, {status.device}, hides", fix
        )
    if masked := hardware.vendor_of(device.kind).mask_finding(fix):
        yield masked
    yield from adapter.setting_findings(fix)
