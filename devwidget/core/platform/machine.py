"""Facts about this machine, and about how this process was started."""

import contextlib
import ctypes
import os
import platform
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path

PCI_DEVICES = Path("/sys/bus/pci/devices")
TEGRA_RELEASE = Path("/etc/nv_tegra_release")


def launch_environment() -> dict[str, str]:
    try:
        entries = Path("/proc/self/environ").read_bytes().split(b"\0")
    except OSError:
        entries = []
    pairs = (os.fsdecode(entry).partition("=") for entry in entries)
    return {name: value for name, equals, value in pairs if equals and name} or dict(os.environ)


def identity() -> list[str]:
    """Changes with the machine, and where that can be seen, with each boot."""
    boot = ""
    with contextlib.suppress(OSError):
        boot = Path("/proc/sys/kernel/random/boot_id").read_text()
    return [*os.uname(), boot]


def is_apple_silicon() -> bool:
    return sys.platform == "darwin" and platform.machine() == "arm64"


def is_tegra() -> bool:
    """A Jetson, or another board with an NVIDIA system on a chip."""
    return TEGRA_RELEASE.exists()


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "devwidget")


def pci_devices(vendor: str, attribute: str) -> Iterator[str]:
    """One attribute, such as `device` or `class`, of each of a vendor's devices."""
    for path in PCI_DEVICES.glob("*/vendor"):
        with contextlib.suppress(OSError):
            if path.read_text().strip() == vendor:
                yield path.with_name(attribute).read_text().strip()


def loaded_library(name: str) -> ctypes.CDLL | None:
    """A shared library, if something in this process has loaded it."""
    try:
        return ctypes.CDLL(name, mode=os.RTLD_NOLOAD)
    except OSError:
        return None


def libpython() -> Path | None:
    """This interpreter's shared library."""
    name = f"libpython{sysconfig.get_python_version()}.so.1.0"
    folders = (sysconfig.get_config_var("LIBDIR") or "", Path(sys.base_prefix, "lib"))
    return next((path for folder in folders if (path := Path(folder, name)).is_file()), None)


def preload_libpython() -> None:
    """For an extension that links to it: beside some interpreters, the loader does not find it."""
    if (library := libpython()) is not None:
        with contextlib.suppress(OSError):
            ctypes.CDLL(str(library), mode=os.RTLD_LOCAL | os.RTLD_LAZY)
