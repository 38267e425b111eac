"""Why am I on the CPU? For each framework, the first broken link from the hardware to the runtime."""

import contextlib
import os
import platform
import sys
from collections.abc import Collection, Iterator
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from ..core import children
from ..core.environment import LAUNCH
from ..core.errors import DeviceError
from ..core.preferences import PREFERENCES
from ..core.request import Request
from ..core.settings import ENVIRONMENT_SETTINGS, SETTINGS
from ..core.status import Status
from ..core.text import some
from . import builds, inventory, nvidia, tpu
from .device import Device
from .resolve import resolve
from .verify import Verification

_NVIDIA_VENDOR, _DISPLAY_CLASS = "0x10de", "0x03"
_INSTALL = {
    "jax": "pip install jax",
    "torch": "pip install torch",
    "torch_xla": "pip install torch==2.9.0 torch_xla==2.9.0",
}
_FORK_UNSAFE = ("jax:start", "torch_xla:start", "cuda:start", "torch:start")


@dataclass(frozen=True)
class Finding:
    """`link` is hardware, driver, mask, wheel, plugin, device or runtime; `ok` if none is broken."""

    link: str
    message: str
    fix: str = ""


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
            lines += [f"  Next: {finding.fix}"] * bool(finding.fix)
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


def examine(status: Status, milestones: Collection[str]) -> Report:
    packages = ("devwidget", "ipykernel", "jax", "jaxlib", "torch", "torch_xla")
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
    with contextlib.suppress(DeviceError):
        report.versions["NVIDIA driver"] = nvidia.driver_version()
    found = [*inventory.tpus(), *inventory.gpus(wait=True)]
    for name in builds.FRAMEWORKS:
        report.frameworks[name] = next(_links(name, found, status))
    if started := [one.partition(":")[0] for one in _FORK_UNSAFE if one in milestones]:
        report.notes.append(
            f"This process is no longer safe to fork: {some(dict.fromkeys(started))} has started. "
            'A forked child may hang, so start children with "spawn": in a DataLoader, '
            'multiprocessing_context="spawn".'
        )
    if status.pending:
        report.notes.append(f"These settings came too late: {', '.join(status.pending)}. Run: %device apply")
    report.notes += [status.memory_policy] if status.memory_policy else []
    return report


def _links(name: str, found: list[Device], status: Status) -> Iterator[Finding]:
    """The broken links in order, then what holds if none is."""
    state = status.frameworks[name]
    if name not in builds.installed():
        yield Finding("wheel", "not installed", _INSTALL[name])
    if name == "torch_xla":
        yield from _torch_xla_wheel()
    if state.state == "failed":
        yield Finding("runtime", state.note, "%device restart")
    device = next((one for one in found if one.usable), found[0])
    if name == "torch_xla" and device.kind != "tpu":
        yield from _runtime(name, "xla:cpu")
        yield Finding(
            "hardware", "no TPU here, and it has no backend for a GPU, so it runs on the CPU", "%device xla"
        )
    if device.spec == "cuda":
        yield _no_card(device.reason or "")
    if name == "torch" and device.kind == "tpu":
        yield Finding("ok", "it reaches the TPU through torch_xla")
    if reason := builds.able(device.kind)[1].get(name):
        yield Finding(
            "wheel" if name == "torch" else "plugin",
            f"{device.name} is there, but {reason}",
            _mend_build(name, device.kind),
        )
    if device.reason:
        yield Finding("device", f"{device.spec}: {device.reason}", "nvidia-smi")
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
        yield from _runtime(name, device.spec)
    yield from _own_settings(name, device, status)
    if kinds:
        yield Finding(
            "runtime",
            f"it can use {device.spec}, but has already started on the CPU",
            f"%device {device.spec}",
        )
    yield Finding(
        "ok", f"it can use {device.spec} ({device.name})", "" if status.device else f"%device {device.spec}"
    )


def _no_card(reason: str) -> Finding:
    if "CUDA_VISIBLE_DEVICES" in reason:
        fault = SETTINGS["CUDA_VISIBLE_DEVICES"].values.fault(LAUNCH.get("CUDA_VISIBLE_DEVICES", ""))
        fix = "ask your scheduler for a GPU, or start Jupyter after: unset CUDA_VISIBLE_DEVICES"
        return Finding("mask", reason + (f" ({fault})" if fault else ""), fix)
    if "does not answer" in reason:
        return Finding("driver", reason, "nvidia-smi (after a driver update, reboot)")
    if _nvidia_card_on_the_bus():
        return Finding(
            "driver",
            f"an NVIDIA card is there, but {reason}",
            "install the driver; for a container: docker run --gpus all",
        )
    return Finding("hardware", f"no accelerator was found on this machine ({reason}), so it runs on the CPU")


def _nvidia_card_on_the_bus() -> bool:
    for vendor in tpu.PCI_DEVICES.glob("*/vendor"):
        with contextlib.suppress(OSError):
            if vendor.read_text().strip() == _NVIDIA_VENDOR and vendor.with_name(
                "class"
            ).read_text().startswith(_DISPLAY_CLASS):
                return True
    return False


def _mend_build(name: str, kind: str) -> str:
    if kind == "tpu":
        return f'pip install "{name}[tpu]"'
    if name == "jax":
        return (
            'pip install "jax[cuda12]"'
            if kind == "cuda"
            else f"install JAX's {kind} plugin, if its vendor has one"
        )
    return "pip install --force-reinstall torch" + (
        "" if kind == "cuda" else f", from pytorch.org's index for {kind}"
    )


def _torch_xla_wheel() -> Iterator[Finding]:
    xla, torch = builds.version("torch_xla") or "", builds.version("torch") or "missing"
    series = ".".join(xla.split(".")[:2])
    if xla and ".".join(torch.split(".")[:2]) != series:
        yield Finding(
            "wheel",
            f"torch_xla {xla} needs torch {series}, but torch is {torch}",
            f'pip install "torch=={series}.*"',
        )


def _runtime(name: str, spec: str) -> Iterator[Finding]:
    try:
        target = resolve(Request(spec))
        problem = (
            Verification(replace(target, frameworks=[name]), PREFERENCES.worker_env(), [name])
            .result()
            .unable.get(name)
        )
    except DeviceError as error:
        problem = str(error)
    if problem and "libpython" in problem:
        version = "{}.{}".format(*sys.version_info)
        library = children.libpython()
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


def _own_settings(name: str, device: Device, status: Status) -> Iterator[Finding]:
    fix = f"%device {device.spec}"
    if status.device in ("cpu", "xla:cpu", "interpreter"):
        yield Finding(
            "mask", f"it can use {device.spec}, which the selected device, {status.device}, hides", fix
        )
    if device.kind == "cuda":
        try:
            nvidia.visible(os.environ)
        except DeviceError:
            yield Finding(
                "mask", f"CUDA_VISIBLE_DEVICES={os.environ.get('CUDA_VISIBLE_DEVICES')!r} leaves no card", fix
            )
    if name == "jax" and os.environ.get("JAX_PLATFORMS", "").startswith("cpu"):
        yield Finding("mask", "JAX_PLATFORMS=cpu keeps it on the CPU", fix)
