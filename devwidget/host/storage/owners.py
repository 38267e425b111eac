"""Which kernel owns the clean-up of a save's objects, such as the removal of a temporary folder.

It is the kernel that saved for as long as that runs, and after it the first that loads the save.
"""

import contextlib
import hashlib
import os
import socket
from pathlib import Path

import psutil
from jupyter_core.paths import jupyter_runtime_dir

from ...carry.snapshot.file.format import About
from ...core import children
from ...core.platform import processes
from .notebook_place import make_private


def process_name(pid: int) -> str:
    """Return a name that no other process has had, or an empty text if this one has ended."""
    try:
        process = psutil.Process(pid)
        start = processes.start_mark(process)
        return "" if process.status() == psutil.STATUS_ZOMBIE else f"{socket.gethostname()} {pid} {start}"
    except (psutil.Error, OverflowError):
        return ""


def is_running(name: str) -> bool | None:
    """Whether the process of that name runs. None for one on another machine."""
    machine, _, rest = name.partition(" ")
    if name and machine != socket.gethostname():
        return None
    pid = rest.partition(" ")[0]
    return pid.isdecimal() and process_name(int(pid)) == name


def other_owner(about: About) -> str | None:
    """Name the other kernel that owns the save's clean-up, or return None if this one may."""
    names = [about.process]
    for kernel in (about.kernel, *about.earlier_kernels):
        with contextlib.suppress(OSError):
            names.append(_claim_file(kernel).read_text(errors="replace"))
    for name in names:
        if name != process_name(os.getpid()) and is_running(name) is not False:
            machine, pid, *_ = [*name.split(), "", ""]
            return f"another kernel (process {pid})" if is_running(name) else f"a kernel on {machine}"
    return None


def claim(about: About) -> None:
    """Tell other kernels that this one owns the save's clean-up, until it ends."""
    for kernel in (about.kernel, *about.earlier_kernels):
        with contextlib.suppress(OSError):
            make_private((file := _claim_file(kernel)).parent)
            children.own_file(str(file))
            file.write_text(process_name(os.getpid()))


def _claim_file(kernel: str) -> Path:
    """Return the file of a claim. The kernel's name comes from a file, so it is not trusted to be a path."""
    key = hashlib.sha256(f"{socket.gethostname()} {kernel}".encode(errors="replace")).hexdigest()
    return Path(jupyter_runtime_dir(), f"devwidget-owner-{key[:16]}")
