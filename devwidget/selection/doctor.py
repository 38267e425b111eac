"""The doctor, which finds for each framework the first broken link from the hardware to the runtime."""

import functools
import os
import platform
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from .. import frameworks, hardware
from ..compat import private_names, support_checks
from ..core import secret_values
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

Check = Callable[[str], Iterator[Finding]]


@dataclass
class Report:
    versions: dict[str, str | None]
    device: str | None
    settings: dict[str, str]
    frameworks: dict[str, Finding] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    tested: dict[str, list[str]] = field(default_factory=support_checks.tested_versions)
    failed_checks: dict[str, str] = field(default_factory=dict)
    """What follows from each self-test that has failed, and each private name that has vanished."""

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        lines = []
        for name, finding in self.frameworks.items():
            lines.append(f"{name}: [{finding.link}] {finding.message}")
            lines += [f"  Next: {finding.fix}"] if finding.fix else []
        lines += [f"Note: {note}" for note in self.notes]
        lines += [f"Failed check: {subject}: {outcome}" for subject, outcome in self.failed_checks.items()]
        settings = " ".join(f"{name}={value!r}" for name, value in self.settings.items())
        return "\n".join(
            [
                *lines,
                "",
                f"Selected device: {self.device or 'none'}",
                f"Settings: {settings or 'none'}",
                versions_line(self.versions, self.tested),
            ]
        )


def versions() -> dict[str, str | None]:
    distributions = (name for adapter in frameworks.ADAPTERS.values() for name in adapter.distributions)
    return {
        "python": platform.python_version(),
        "system": f"{platform.system()} {platform.machine()}",
        **{
            name: builds.version(name)
            for name in ("devwidget", "ipykernel", "ipython", "cloudpickle", *distributions)
        },
        **{
            name: version
            for vendor in hardware.VENDORS.values()
            for name, version in vendor.versions().items()
        },
    }


def versions_line(installed: Mapping[str, str | None], tested: Mapping[str, list[str]] = {}) -> str:
    def described(name: str, version: str) -> str:
        if name not in tested:
            return f"{name} {version}"
        verdict = "tested" if support_checks.is_among(version, tested[name]) else "UNTESTED; tested"
        return f"{name} {version} ({verdict}: {', '.join(tested[name])})"

    return "Versions: " + ", ".join(
        described(name, version) for name, version in installed.items() if version
    )


def examine(status: Status, preferences: Preferences) -> Report:
    unshown = {"LD_LIBRARY_PATH", *secret_values.among(os.environ)}  # an address may have a password in it
    shown = (name for name in ENVIRONMENT_SETTINGS if name in os.environ and name not in unshown)
    report = Report(versions(), status.device, {name: os.environ[name] for name in shown})
    devices = [*inventory.tpus(), *inventory.gpus(preferences, wait=True)]
    for adapter in frameworks.ADAPTERS.values():
        check = functools.partial(_runtime_findings, adapter, preferences, report.versions)
        report.frameworks[adapter.name] = next(_links(adapter, devices, status, preferences, check))
    report.failed_checks = support_checks.failed_tricks() | private_names.vanished()
    if status.pending:
        report.notes.append(f"These settings came too late: {', '.join(status.pending)}. Run: %device apply")
    report.notes += filter(None, [status.memory_policy, status.held_by_host])
    report.notes += (fault for adapter in frameworks.ADAPTERS.values() for fault in adapter.known_faults())
    return report


def _links(
    adapter: Adapter, devices: list[Device], status: Status, preferences: Preferences, check: Check
) -> Iterator[Finding]:
    """Yield the broken links in order, then what holds if none is. Only the first is reported."""
    state = status.frameworks[adapter.name]
    device = next((candidate for candidate in devices if candidate.usable), devices[0])
    if not adapter.folder():
        yield Finding("wheel", "not installed", adapter.install_command)
    yield from adapter.wheel_findings()
    yield from adapter.faulty_settings(device.kind)
    others = [holder.pid for holder in device.processes if holder.pid != os.getpid()]
    nearly_full = device.memory_free is not None and device.memory_free < (device.memory_total or 0) / 20
    is_taken = device.exclusive or nearly_full
    kinds = {name.partition(":")[0].lower() for name in state.devices or ()}
    # In a container the holders' ids are the machine's, so any of them may be this process.
    is_ours = len(others) < len(device.processes) or bool(kinds - {"cpu"})
    has_room_for_probe = not (is_taken and is_ours)
    if state.state == "failed":
        if device.usable and has_room_for_probe and adapter.name in device.frameworks:
            yield from check(device.spec)  # a restart would not mend that
        yield Finding("runtime", state.note, "%device restart")
    yield from adapter.hardware_findings(device.kind, check)
    if device.spec == hardware.USUAL.kind and (why := hardware.USUAL.absence_finding(preferences.ceiling())):
        yield why
    if reason := adapter.cannot_use(device.kind):
        yield adapter.mend_build(device.kind, f"{device.name} is there, but {reason}")
    if device.reason:
        yield Finding("device", f"{device.spec}: {device.reason}", hardware.vendor_of(device.kind).tool)
    if others and is_taken and not is_ours:
        how = "only one process can hold it" if device.exclusive else "its memory is nearly full"
        yield Finding(
            "device",
            f"{device.spec} is held by process {some(map(str, others))}, and {how}",
            "end that process, or pick another card: %device list",
        )
    if has_room_for_probe:  # a runtime may have started, and yet be unable to compute
        yield from check(device.spec)
    if kinds - {"cpu"}:
        yield Finding("ok", f"running on {some(state.devices or ())}")
    yield from _setting_findings(adapter, device, status)
    if kinds:
        yield Finding(
            "runtime",
            f"it can use {device.spec}, but has already started on the CPU",
            f"%device {device.spec}",
        )
    yield Finding(
        "ok", f"it can use {device.spec} ({device.name})", "" if status.device else f"%device {device.spec}"
    )


def _runtime_findings(
    adapter: Adapter, preferences: Preferences, installed: Mapping[str, str | None], spec: str
) -> Iterator[Finding]:
    name = adapter.name
    try:
        target = replace(resolve(Request(spec), preferences), frameworks=[name])
        problem = Verification(target, preferences.worker_env(), [name], afresh=True).failures().get(name)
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
        yield Finding("runtime", problem, adapter.mend_runtime(installed))


def _setting_findings(adapter: Adapter, device: Device, status: Status) -> Iterator[Finding]:
    fix = f"%device {device.spec}"
    if status.device in ("cpu", "xla:cpu", "interpreter"):
        yield Finding(
            "mask", f"it can use {device.spec}, which the selected device, {status.device}, hides", fix
        )
    if masked := hardware.vendor_of(device.kind).mask_finding(fix):
        yield masked
    yield from adapter.setting_findings(fix)
