"""How a worker kernel is launched: its kernelspec, its transport and its environment."""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jupyter_client.kernelspec import KernelSpec, KernelSpecManager, NoSuchKernel
from jupyter_client.manager import AsyncKernelManager

from ..core import children, environment
from ..core.errors import DeviceError, closest
from ..core.settings import CHOOSERS

_LOCAL = "local-provisioner"
_LAUNCHER = "devwidget.worker.launcher"
# In another environment devwidget may be missing. A plain kernel then starts, and is asked why.
_LAUNCHER_IF_INSTALLED = (
    "import importlib.util, runpy, sys; sys.path[:] = filter(None, sys.path); "
    f"runpy.run_module({_LAUNCHER!r} if importlib.util.find_spec('devwidget') else 'ipykernel_launcher', "
    "run_name='__main__')"
)
# What any program needs to start on this machine, and the device ceiling.
_BASICS = ("HOME", "USER", "LOGNAME", "PATH", "SHELL", "LANG", "TZ", "TMPDIR", "SSH_AUTH_SOCK", "IPYTHONDIR")
_BASIC_PREFIXES = ("LC_", "XDG_", "DEVWIDGET_", "KERNEL_", "CUDA_DEVICE_ORDER")


class _OneSpec(KernelSpecManager):
    spec: KernelSpec

    def get_kernel_spec(self, kernel_name: str) -> KernelSpec:
        return self.spec


def kernel_spec(name: str | None) -> KernelSpec:
    if name is None:
        argv = [*children.python_command(_LAUNCHER), "-f", "{connection_file}"]
        argv.insert(1, "-Xfrozen_modules=off")  # as ipykernel's own kernelspec has, for the debugger
        shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
        argv += (
            [f"--profile-dir={shell.profile_dir.location}"] if shell else ["--HistoryManager.enabled=False"]
        )
        provisioner = {"kernel_provisioner": {"provisioner_name": _LOCAL}}
        return KernelSpec(argv=argv, language="python", display_name="worker", metadata=provisioner)
    manager = KernelSpecManager()
    try:
        spec = manager.get_kernel_spec(name)
    except NoSuchKernel:
        names = sorted(manager.find_kernel_specs())
        guess = closest(name, names)
        advice = f"Did you mean {guess}?" if guess else f"Installed: {', '.join(names)}"
        raise DeviceError(
            f"there is no kernelspec named {name}, or its provisioner is not installed. {advice}"
        ) from None
    if not spec.language.lower().startswith("python"):
        raise DeviceError(f"the kernel {name} runs {spec.language}, not Python")
    if is_on_this_machine(spec) and _runs_ipykernel(spec):
        start = spec.argv.index("-m")
        spec.argv = [*spec.argv[:start], "-c", _LAUNCHER_IF_INSTALLED, *spec.argv[start + 2 :]]
    return spec


def is_on_this_machine(spec: KernelSpec) -> bool:
    """True for an ordinary ipykernel, in whichever environment."""
    provisioner = spec.metadata.get("kernel_provisioner", {}).get("provisioner_name", _LOCAL)
    return provisioner == _LOCAL and (_LAUNCHER in " ".join(spec.argv) or _runs_ipykernel(spec))


def _runs_ipykernel(spec: KernelSpec) -> bool:
    pairs = list(zip(spec.argv, spec.argv[1:], strict=False))
    direct = Path(spec.argv[0]).name.startswith(
        ("python", "pypy", "conda", "mamba", "micromamba", "uv", "pixi")
    )
    return (
        direct
        and ("-f", "{connection_file}") in pairs
        and bool({("-m", "ipykernel_launcher"), ("-m", "ipykernel")} & {*pairs})
    )


def manager_for(spec: KernelSpec, name: str | None, folder: Path) -> AsyncKernelManager:
    specs = _OneSpec()
    specs.spec = spec
    options: dict[str, Any] = (
        {"transport": "ipc", "ip": str(folder / "k")} if is_on_this_machine(spec) else {}
    )
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    if shell and not options:
        options["config"] = shell.config  # a provisioner's settings, from the IPython configuration
    manager = AsyncKernelManager(kernel_name=name or "worker", kernel_spec_manager=specs, **options)
    manager.connection_file = str(folder / "connection.json")
    return manager


def travelling(user_env: environment.Changes) -> dict[str, str | None]:
    """The user's writes that go to another environment: not those that extend this one's paths."""

    def extends_launch(name: str, value: str | None) -> bool:
        launched = environment.LAUNCH.get(name)
        return name.endswith("PATH") and bool(launched and value and launched in value)

    return {
        name: value
        for name, value in user_env.items()
        if name not in CHOOSERS and not extends_launch(name, value)
    }


def foreign_env(spec: KernelSpec, user_env: Mapping[str, str | None]) -> dict[str, str]:
    """The launch environment of another kernelspec. This kernel's own paths and secrets stay here."""
    here = is_on_this_machine(spec)
    basics = {
        name: value
        for name, value in environment.LAUNCH.items()
        if name in _BASICS or name.startswith(_BASIC_PREFIXES) or (here and name in CHOOSERS)
    }
    return environment.changed(basics, travelling(user_env))
