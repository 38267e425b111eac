"""What the system knows of an open file, and opening the same one in another process."""

import contextlib
import ctypes
import fcntl
import mmap
import os
import stat
import tempfile
import termios
from pathlib import Path

from . import machine
from .files import PROC

Identity = tuple[str, int, int, int, int]
"""The machine, the device, the inode, the size and the time of the last change."""
FileLock = tuple[bool, bool, int, int]
"""Whether it is `flock`'s, whether it is exclusive, its start and its length."""
_OWN = PROC / "self"


def identity(file: int | str) -> Identity:
    found = os.stat(file)
    return " ".join(machine.identity()), found.st_dev, found.st_ino, found.st_size, found.st_mtime_ns


def is_same(one: Identity, other: Identity) -> bool:
    """Two machines number a shared file system differently, so there the file must also be unchanged."""
    return one[:3] == other[:3] if one[0] == other[0] else one[2:] == other[2:]


def kind_of_stream(descriptor: int) -> str | None:
    """None for what can be opened again."""
    found = os.fstat(descriptor)
    if stat.S_ISREG(found.st_mode) or os.path.samestat(found, os.stat(os.devnull)):
        return None
    return {stat.S_IFIFO: "pipe", stat.S_IFSOCK: "socket"}.get(stat.S_IFMT(found.st_mode), "device file")


def path_of(descriptor: int) -> str | None:
    """Where the file is now. None if it has no name."""
    with contextlib.suppress(OSError):
        if command := getattr(fcntl, "F_GETPATH", None):
            path = os.fsdecode(fcntl.fcntl(descriptor, command, bytes(1024)).rstrip(b"\0"))
        else:
            path = os.readlink(_OWN / "fd" / str(descriptor))
        if os.path.samestat(os.stat(path), os.fstat(descriptor)):
            return path
    return None


def flags_of(descriptor: int) -> int:
    """None of these creates or empties a file."""
    return fcntl.fcntl(descriptor, fcntl.F_GETFL) & (os.O_ACCMODE | os.O_APPEND | os.O_SYNC)


def descriptors_of(inode: int) -> list[int]:
    found = []
    for descriptor in map(int, os.listdir("/dev/fd")):
        with contextlib.suppress(OSError):
            if os.fstat(descriptor).st_ino == inode:
                found.append(descriptor)
    return found


def reopen(descriptor: int, flags: int) -> int:
    """With a position of its own, where the system can give one."""
    return os.open(_OWN / "fd" / str(descriptor), flags) if _OWN.is_dir() else os.dup(descriptor)


def nameless_file() -> int:
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


def content_of(descriptor: int) -> mmap.mmap | bytes:
    with open(reopen(descriptor, os.O_RDONLY), "rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if os.fstat(descriptor).st_size else b""


def mapping_at(address: int) -> tuple[int | None, bool]:
    """A descriptor of the file that is mapped there, if any, and whether writes reach that file."""
    for line in (_OWN / "maps").read_bytes().splitlines():
        span, permissions, _, _, inode = line.split()[:5]
        start, end = (int(one, 16) for one in span.split(b"-"))
        if start <= address < end:
            found = descriptors_of(int(inode)) if int(inode) else []
            return next(iter(found), None), permissions.endswith(b"s")
    return None, False


def locks_on(descriptor: int) -> list[FileLock]:
    """Only Linux tells."""
    try:
        lines = (_OWN / "fdinfo" / str(descriptor)).read_text().splitlines()
    except OSError:
        return []
    rows = [line.split() for line in lines if line.startswith("lock:")]
    return [
        (kind == "FLOCK", use == "WRITE", int(start), 0 if end == "EOF" else int(end) - int(start) + 1)
        for _, _, kind, _, use, *_, start, end in rows
    ]


def take_lock(descriptor: int, lock: FileLock) -> None:
    is_flock, is_exclusive, start, length = lock
    command = (fcntl.LOCK_EX if is_exclusive else fcntl.LOCK_SH) | fcntl.LOCK_NB
    if is_flock:
        fcntl.flock(descriptor, command)
    else:
        fcntl.lockf(descriptor, command, length, start)


def peek(pipe: int) -> bytes | None:
    """What waits in a pipe, which stays there. None if that cannot be had."""
    waiting, library = ctypes.c_int(), ctypes.CDLL(None)
    fcntl.ioctl(pipe, termios.FIONREAD, waiting)
    if not waiting.value or not hasattr(library, "tee"):
        return None if waiting.value else b""
    reading, writing = os.pipe()
    try:
        count = library.tee(pipe, writing, ctypes.c_size_t(waiting.value), 0)
        return os.read(reading, count) if count == waiting.value else None
    finally:
        os.close(reading)
        os.close(writing)


def is_only_read(path: Path | str) -> bool:
    """Whether this process has the file open, and nowhere for writing."""
    modes = {flags_of(one) & os.O_ACCMODE for one in descriptors_of(os.stat(path).st_ino)}
    return modes == {os.O_RDONLY}
