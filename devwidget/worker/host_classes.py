"""Giving a worker its host's kernel and shell classes, since a front end may count on what they add."""

import contextlib
import importlib
import sys
from pathlib import Path
from typing import Any

import msgspec

_OPTION = "--host-classes="


class ClassName(msgspec.Struct, frozen=True, array_like=True):
    module: str
    name: str
    folder: str
    """The folder in which the class's package was found. It may be on no other process's search path."""

    def load(self) -> Any:
        """Import the class, or return None if that fails."""
        added = self.folder not in sys.path
        sys.path += [self.folder] * added
        try:
            with contextlib.suppress(Exception):
                return getattr(importlib.import_module(self.module), self.name)
            return None
        finally:
            if added:
                sys.path.remove(self.folder)


def _kernel_and_shell(shell: Any) -> list[Any]:
    """Return the kernel and the shell, or nothing in a script, a terminal or another maker's kernel."""
    usual = getattr(sys.modules.get("ipykernel.ipkernel"), "IPythonKernel", ())
    kernel = getattr(shell, "kernel", None)
    return [kernel, shell] if isinstance(kernel, usual) else []


def names(shell: Any) -> tuple[str, ...]:
    return tuple(f"{type(part).__module__}.{type(part).__qualname__}" for part in _kernel_and_shell(shell))


def arguments(shell: Any) -> list[str]:
    """Return the options that name the host's classes on the launcher's command line."""
    lines = [list(filter(None, map(_importable, type(part).__mro__))) for part in _kernel_and_shell(shell)]
    return [_OPTION + msgspec.json.encode(lines).decode()] if lines else []


def _importable(kind: type) -> ClassName | None:
    module = sys.modules.get(kind.__module__)
    file = getattr(module, "__file__", None)
    if not (file and getattr(module, kind.__name__, None) is kind and _is_kernel_or_shell(kind)):
        return None
    # A worker has another main program, and a kernel within a process has no sockets.
    if kind.__module__.startswith(("__main__", "ipykernel.inprocess")):
        return None
    depth = kind.__module__.count(".") + hasattr(module, "__path__")
    folders = Path(file).absolute().parents
    return ClassName(kind.__module__, kind.__name__, str(folders[min(depth, len(folders) - 1)]))


def _is_kernel_or_shell(kind: type) -> bool:
    """Whether a class is a whole kernel or shell, and no mixin or base too plain for a worker."""
    return any(base.__name__ in ("IPythonKernel", "ZMQInteractiveShell") for base in kind.__mro__)


def adopt(argv: list[str]) -> None:
    """Put ipykernel's own option in the place of ours. A class that cannot be imported yields to its base."""
    for argument in [word for word in argv if word.startswith(_OPTION)]:
        argv.remove(argument)
        lines = msgspec.json.decode(argument.removeprefix(_OPTION), type=list[list[ClassName]])
        kernel, shell = (next(filter(None, map(ClassName.load, line)), None) for line in lines)
        if kernel and shell:
            kernel.shell_class = shell  # ipykernel has no option for it
            argv.append(f"--IPKernelApp.kernel_class={kernel.__module__}.{kernel.__name__}")


def differences(hosts: tuple[str, ...], shell: Any) -> list[str]:
    """Return a remark for each of the host's classes that this worker lacks."""
    return [
        f"the class {in_host} cannot be imported in a worker, which uses {in_worker} instead"
        for in_host, in_worker in zip(hosts, names(shell), strict=False)
        if in_host != in_worker
    ]
