"""How a worker kernel is launched: its kernelspec, its transport and its environment."""

import logging
import os
import sys
from pathlib import Path
from string import Template
from typing import Any

from jupyter_client.kernelspec import KernelSpec, KernelSpecManager, NoSuchKernel
from jupyter_client.manager import AsyncKernelManager
from traitlets.config import Config

from ... import hardware
from ...core import children, environment
from ...core.errors import DeviceError, closest
from ...core.modules import current_shell
from ...core.platform import machine
from ...selection.settings import CHOOSERS
from ...worker import host_classes
from ...worker.launcher import TEMPLATE_OPTION
from . import transport

LOCAL = "local-provisioner"
_LAUNCHER = "devwidget.worker.launcher"
# In another environment devwidget may be missing. A plain kernel then starts, and is asked why.
_LAUNCHER_IF_INSTALLED = (
    "import importlib.util, runpy, sys; sys.path[:] = filter(None, sys.path); "
    f"runpy.run_module({_LAUNCHER!r} if importlib.util.find_spec('devwidget') else 'ipykernel_launcher', "
    "run_name='__main__')"
)
# What any program needs to start on this machine, and the device ceiling.
_BASICS = ("HOME", "PATH", "LANG", "TZ", "SSH_AUTH_SOCK", "IPYTHONDIR", *machine.BASIC_VARIABLES)
_BASIC_PREFIXES = ("LC_", "XDG_", "DEVWIDGET_", "KERNEL_", hardware.USUAL.order)
_KERNELSPEC_FOLDERS = ("JUPYTER_PATH", "JUPYTER_DATA_DIR")
# A manager would log to the host kernel's own log, which ends up in whichever cell is running.
_log = logging.getLogger("devwidget.provisioner")
_log.addHandler(logging.NullHandler())


class OneSpec(KernelSpecManager):
    """A kernelspec manager that gives the same spec for every name."""

    spec: KernelSpec

    def get_kernel_spec(self, kernel_name: str) -> KernelSpec:
        return self.spec


def kernel_spec(name: str | None) -> KernelSpec:
    """Return the kernelspec of that name, or with None one for a worker in this environment."""
    if name is None:
        argv = [*children.python_command(_LAUNCHER), "-f", "{connection_file}"]
        argv.insert(1, "-Xfrozen_modules=off")  # as ipykernel's own kernelspec has, for the debugger
        shell = current_shell()
        argv += host_classes.arguments(shell)
        history = shell and shell.history_manager
        argv += [f"--profile-dir={shell.profile_dir.location}"] if shell else []
        # The worker goes on with the host's session, so it must write where the host does, or nowhere.
        argv.append(
            f"--HistoryManager.hist_file={history.hist_file}"
            if history and history.enabled
            else "--HistoryManager.enabled=False"
        )
        metadata = {"kernel_provisioner": {"provisioner_name": LOCAL}, **transport.own_offer()}
        return KernelSpec(argv=argv, language="python", display_name="worker", metadata=metadata)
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


def template_command(address: Path) -> list[str]:
    """Return the command of a template for workers in this environment."""
    replacements = {"-f": TEMPLATE_OPTION, "{connection_file}": str(address)}
    return [replacements.get(word, word) for word in kernel_spec(None).argv]


def provisioner_name(spec: KernelSpec) -> str:
    default = os.environ.get("JUPYTER_DEFAULT_PROVISIONER_NAME", LOCAL)
    return str(spec.metadata.get("kernel_provisioner", {}).get("provisioner_name", default))


def is_on_this_machine(spec: KernelSpec) -> bool:
    """Whether the spec starts an ordinary ipykernel, in whichever environment."""
    ours = _LAUNCHER in spec.argv or _LAUNCHER_IF_INSTALLED in spec.argv
    return provisioner_name(spec) == LOCAL and (ours or _runs_ipykernel(spec))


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
    specs = OneSpec()
    specs.spec = spec
    options: dict[str, Any] = (
        transport.local_options(folder) if is_on_this_machine(spec) else {"config": _network_config()}
    )
    manager = AsyncKernelManager(kernel_name=name or "worker", kernel_spec_manager=specs, log=_log, **options)
    manager.connection_file = str(folder / "connection.json")
    return manager


def _network_config() -> Config:
    """Return the settings for a distant kernel: encryption if offered, and the provisioner's from IPython."""
    config = transport.encrypting()
    if shell := current_shell():
        # Some front ends put this kernel's own signing key in the section Session.
        config.merge(Config({name: part for name, part in shell.config.items() if name != "Session"}))
    return config


def travelling(user_env: environment.Changes) -> dict[str, str | None]:
    """Return the user's writes that go to another environment: not those that hold this one's paths."""

    def holds_own_path(name: str, value: str) -> bool:
        launched = environment.LAUNCH.get(name, "")
        extends_launch = name.endswith("PATH") and bool(launched) and launched in value
        return extends_launch or any(map(_in_own_environment, value.split(os.pathsep)))

    return {
        name: value
        for name, value in user_env.items()
        if name not in CHOOSERS and not holds_own_path(name, value or "")
    }


def _in_own_environment(path: str) -> bool:
    """Whether a path is in this Python environment.

    A system's Python has none, since its prefix holds every other program too.
    """
    is_separate = sys.prefix != sys.base_prefix or Path(sys.prefix, "conda-meta").is_dir()
    return is_separate and Path(path).is_relative_to(sys.prefix)


def foreign_env(spec: KernelSpec, user_env: environment.Changes) -> dict[str, str]:
    """Return the launch environment of another kernelspec. This kernel's own paths and secrets stay here."""
    is_local = is_on_this_machine(spec)
    asked_for = [name for value in spec.env.values() for name in Template(value).get_identifiers()]
    names = {*_BASICS, *asked_for, *((*CHOOSERS, *_KERNELSPEC_FOLDERS) if is_local else ())}
    basics = {
        name: value
        for name, value in environment.LAUNCH.items()
        if name in names or name.startswith(_BASIC_PREFIXES)
    }
    if is_local and os.path.isabs(spec.argv[0]):  # so that !pip is that environment's
        other_folders = [part for part in os.get_exec_path(basics) if not _in_own_environment(part)]
        basics["PATH"] = os.pathsep.join([os.path.dirname(spec.argv[0]), *other_folders])
    return environment.changed(basics, travelling(user_env))
