"""Facts about this machine, and about how this process was started."""

import contextlib
import ctypes
import functools
import os
import platform
import socket
import sys
import sysconfig
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType

import platformdirs
import psutil

IS_WINDOWS = sys.platform == "win32"
IS_MACOS = sys.platform == "darwin"
KEEPS_EMPTY_VARIABLES = not IS_WINDOWS
"""Whether an environment variable can be empty. On Windows that removes it for all but Python."""
BASIC_VARIABLES = (
    "SYSTEMROOT SYSTEMDRIVE WINDIR COMSPEC PATHEXT TEMP TMP USERNAME USERPROFILE HOMEDRIVE HOMEPATH APPDATA "
    "LOCALAPPDATA PROGRAMDATA PROGRAMFILES PROCESSOR_ARCHITECTURE NUMBER_OF_PROCESSORS"
    if IS_WINDOWS
    else "USER LOGNAME SHELL TMPDIR"
).split()
"""The environment variables that programs need on this system in particular."""
CUDA_DRIVER = "nvcuda.dll" if IS_WINDOWS else "libcuda.so.1"
PCI_DEVICES = Path("/sys/bus/pci/devices")
TEGRA_RELEASE = Path("/etc/nv_tegra_release")
_BOOT_KEY = r"SYSTEM\CurrentControlSet\Control\Session Manager\Memory Management\PrefetchParameters"


def launch_environment() -> dict[str, str]:
    """Return the environment as it was before any write of the notebook's."""
    if sys.platform == "win32":  # the system has only the present one, and `os.environ` is a copy of this
        return {name.upper(): value for name, value in sys.modules["nt"].environ.items()}
    with contextlib.suppress(psutil.Error, OSError):
        if launched := psutil.Process().environ():
            return launched
    return dict(os.environ)


def identity() -> list[str]:
    """Return a value that changes with the machine and, where that can be seen, with each boot."""
    boot = ""
    if sys.platform == "win32":
        import winreg

        with contextlib.suppress(OSError), winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, _BOOT_KEY) as key:
            boot = str(winreg.QueryValueEx(key, "BootId")[0])
        return [socket.gethostname(), str(sys.getwindowsversion()), boot]
    with contextlib.suppress(OSError):
        boot = Path("/proc/sys/kernel/random/boot_id").read_text()
    return [*os.uname(), boot]


def read_time_zone() -> None:
    """Read the time zone from TZ again. Windows cannot."""
    if sys.platform != "win32":
        time.tzset()


def is_apple_silicon() -> bool:
    return sys.platform == "darwin" and platform.machine() == "arm64"


def is_tegra() -> bool:
    """Whether this is a Jetson, or another board with an NVIDIA system on a chip."""
    return TEGRA_RELEASE.exists()


def cache_folder() -> Path:
    return platformdirs.user_cache_path("devwidget", appauthor=False)


def pci_devices(vendor: str, attribute: str) -> Iterator[str]:
    """One attribute, such as `device` or `class`, of each of a vendor's devices."""
    for path in PCI_DEVICES.glob("*/vendor"):
        with contextlib.suppress(OSError):
            if path.read_text().strip() == vendor:
                yield path.with_name(attribute).read_text().strip()


def loaded_library(name: str) -> ctypes.CDLL | None:
    """A shared library, if something in this process has loaded it."""
    if sys.platform == "win32":
        return ctypes.CDLL(name) if ctypes.windll.kernel32.GetModuleHandleW(name) else None
    # The guard asks after each statement, and `CDLL` is slow to fail.
    is_loaded = _dlopen()(os.fsencode(name), os.RTLD_NOLOAD | os.RTLD_LAZY)
    return ctypes.CDLL(name, mode=os.RTLD_NOLOAD) if is_loaded else None


@functools.cache
def _dlopen() -> Callable[[bytes, int], int | None]:
    return ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_char_p, ctypes.c_int)(("dlopen", ctypes.CDLL(None)))


def library_behind(extension: ModuleType, name: str) -> ctypes.CDLL:
    """Return a library that an extension links to. Windows does not show its functions through the module."""
    linked = loaded_library(f"{name}.dll") if IS_WINDOWS else None
    return linked or ctypes.CDLL(getattr(extension, "__file__", None))


def libpython() -> Path | None:
    """This interpreter's shared library."""
    name = f"libpython{sysconfig.get_python_version()}.so.1.0"
    folders = (sysconfig.get_config_var("LIBDIR") or "", Path(sys.base_prefix, "lib"))
    return next((path for folder in folders if (path := Path(folder, name)).is_file()), None)


def preload_libpython() -> None:
    """Load libpython for an extension that links to it: beside some interpreters, the loader misses it."""
    if sys.platform != "win32" and (library := libpython()) is not None:
        with contextlib.suppress(OSError):
            ctypes.CDLL(str(library), mode=os.RTLD_LOCAL | os.RTLD_LAZY)
