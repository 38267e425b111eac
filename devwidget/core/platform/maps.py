"""The files that are mapped into this process's memory."""

import ctypes
import mmap
import os
import re
import struct
import sys
from collections.abc import Iterator
from pathlib import Path

import psutil

from .machine import IS_MACOS, IS_WINDOWS

View = tuple[int, int, str, bool]
"""The start, end and file of a map, and whether writes reach that file."""
_PAGE_READWRITE = 4
_DELETED = " (deleted)"
_PROC_PIDREGIONPATHINFO, _VM_PROT_WRITE, _VM_INHERIT_SHARE = 8, 2, 0
# Of `proc_regionwithpathinfo`: the protection, inheritance, address, size and path.
_REGION = struct.Struct("I4xI68xQQ152x1024s")


def _is_mapped_for_writing(address: int) -> bool:
    """Whether a map was made for writing. A private page, too, shows as writable once it is written to."""
    buffer = ctypes.create_string_buffer(64)
    if sys.platform == "win32":
        ctypes.windll.kernel32.VirtualQuery(ctypes.c_void_p(address), buffer, ctypes.c_size_t(len(buffer)))
    return bool(struct.unpack_from("PPI", buffer)[2] == _PAGE_READWRITE)


def windows_views() -> list[View]:
    """Return the maps of data files on Windows, without those of programs."""
    return [
        (start := int(view.addr, 16), start + view.rss, view.path, _is_mapped_for_writing(start))
        for view in psutil.Process().memory_maps(grouped=False)
        if not view.path.lower().endswith((".dll", ".pyd", ".exe")) and Path(view.path).is_file()
    ]


def _macos_views() -> Iterator[View]:
    """Yield the maps of files on macOS, where psutil lists none. Each call gives the next region."""
    proc_pidinfo = ctypes.CDLL(None).proc_pidinfo
    buffer = ctypes.create_string_buffer(_REGION.size)
    end = 0
    while proc_pidinfo(
        os.getpid(), _PROC_PIDREGIONPATHINFO, ctypes.c_uint64(end), buffer, len(buffer)
    ) == len(buffer):
        protection, inheritance, start, size, name = _REGION.unpack(buffer)
        if start + size <= end:
            return
        end, path = start + size, os.fsdecode(name.partition(b"\0")[0])
        if os.path.isfile(path):
            yield start, end, path, bool(protection & _VM_PROT_WRITE) and inheritance == _VM_INHERIT_SHARE


def shared_files() -> set[str]:
    """The files of which a map shows what is written to them, for reading or for writing."""
    if IS_WINDOWS or IS_MACOS:  # macOS does not tell a library from a map for reading
        views = windows_views() if IS_WINDOWS else _macos_views()
        return {path for _, _, path, is_shared in views if is_shared or IS_WINDOWS}
    shared = {path for _, _, permissions, path in _linux_maps() if permissions.endswith("s")}
    return set(filter(os.path.isfile, shared))


def writable_maps() -> list[tuple[int, int, str, int | None]]:
    """The start, end, file and offset of each map through which this process can write to a file."""
    if IS_WINDOWS or IS_MACOS:  # there an offset is certain only where no other would fit
        return [
            (start, end, path, 0 if _bytes_beyond(path, end - start) < mmap.ALLOCATIONGRANULARITY else None)
            for start, end, path, is_shared in (windows_views() if IS_WINDOWS else _macos_views())
            if is_shared
        ]
    text = _linux_table()
    rows = (
        re.findall(r"^(\w+)-(\w+) rw.s (\w+) \S+ \S+ +(/.*)$", text, re.MULTILINE) if " rw-s " in text else []
    )
    return [
        (int(start, 16), int(end, 16), path, int(offset, 16))
        for start, end, offset, path in rows
        if Path(path).is_file()
    ]


def _linux_table() -> str:
    """The text of this process's table of maps, which is empty where the system has none."""
    try:
        return Path("/proc/self/maps").read_text(errors="surrogateescape")
    except OSError:
        return ""


def _linux_maps() -> list[tuple[int, int, str, str]]:
    """The start, end, permissions and file of each map."""
    rows = re.findall(r"^(\w+)-(\w+) (\S+) \S+ \S+ \S+ +(/.*)$", _linux_table(), re.MULTILINE)
    return [(int(start, 16), int(end, 16), permissions, path) for start, end, permissions, path in rows]


def program_files() -> set[str] | None:
    """The files whose code this process has loaded, by their present names. None where that is not told."""
    return {path for _, _, permissions, path in _linux_maps() if "x" in permissions} or None


def lost_maps() -> list[tuple[int, int, str]]:
    """The start, end and former name of each map of a file that was deleted or replaced. Only Linux tells."""
    maps = _linux_maps()
    return [
        (start, end, path.removesuffix(_DELETED)) for start, end, _, path in maps if path.endswith(_DELETED)
    ]


def named_maps() -> list[tuple[int, int, str]] | None:
    """The start, end and present name of each map of a file. None where no mapped file can be replaced."""
    if IS_WINDOWS:
        return None
    if IS_MACOS:
        return [(start, end, path) for start, end, path, _ in _macos_views()]
    return [(start, end, path) for start, end, _, path in _linux_maps()]


def _bytes_beyond(path: str, mapped: int) -> int:
    """Return at most how many bytes of a file lie outside a map, whose size is rounded up to pages."""
    return Path(path).stat().st_size - mapped + mmap.PAGESIZE - 1
