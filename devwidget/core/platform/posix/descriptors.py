"""What the system knows of an open file, and opening the same one in another process."""

import contextlib
import ctypes
import errno
import fcntl
import io
import mmap
import os
import stat
import sys
import termios
from pathlib import Path

from ..files import PROC, FileLock
from ..forks import in_fork

assert sys.platform != "win32"

_PROC_SELF = PROC / "self"


def kind_of_stream(descriptor: int) -> str | None:
    """Name the kind of stream behind a descriptor, or return None for a file that can be opened again."""
    file_stat = os.fstat(descriptor)
    if stat.S_ISREG(file_stat.st_mode) or os.path.samestat(file_stat, os.stat(os.devnull)):
        return None
    return {stat.S_IFIFO: "pipe", stat.S_IFSOCK: "socket"}.get(stat.S_IFMT(file_stat.st_mode), "device file")


def path_of(descriptor: int) -> str | None:
    """Where the file is now. None if it has no name."""
    with contextlib.suppress(OSError):
        if command := getattr(fcntl, "F_GETPATH", None):
            path = os.fsdecode(fcntl.fcntl(descriptor, command, bytes(1024)).rstrip(b"\0"))
        else:
            path = os.readlink(_PROC_SELF / "fd" / str(descriptor))
        if os.path.samestat(os.stat(path), os.fstat(descriptor)):
            return path
    return None


def passing_name_of(descriptor: int) -> str | None:
    """Return None, since here closing a file never takes its name away."""
    return None


def give_name(descriptor: int, name: str) -> None:
    """Do nothing, since a temporary file's name from Windows means nothing here."""


def flags_of(file: io.FileIO) -> int:
    """Return the flags that open a file again, none of which creates or empties it."""
    return fcntl.fcntl(file, fcntl.F_GETFL) & (os.O_ACCMODE | os.O_APPEND | os.O_SYNC)


def open_existing(path: str, flags: int) -> int:
    return os.open(path, flags)


def descriptors_of(inode: int) -> list[int]:
    descriptors = []
    for descriptor in map(int, os.listdir("/dev/fd")):
        with contextlib.suppress(OSError):
            if os.fstat(descriptor).st_ino == inode:
                descriptors.append(descriptor)
    return descriptors


def reopen(descriptor: int, flags: int) -> int:
    """Open a descriptor's file again, with a position of its own where the system can give one."""
    return os.open(_PROC_SELF / "fd" / str(descriptor), flags) if _PROC_SELF.is_dir() else os.dup(descriptor)


def content_of(descriptor: int) -> mmap.mmap | bytes:
    with open(reopen(descriptor, os.O_RDONLY), "rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if os.fstat(descriptor).st_size else b""


def mapping_at(address: int) -> tuple[io.FileIO | None, bool]:
    """The file that is mapped at an address, if any, and whether writes reach that file."""
    for line in (_PROC_SELF / "maps").read_bytes().splitlines():
        span, permissions, _, _, inode = line.split()[:5]
        start, end = (int(bound, 16) for bound in span.split(b"-"))
        if start <= address < end:
            descriptors = descriptors_of(int(inode)) if int(inode) else []
            return (io.FileIO(descriptors[0], closefd=False) if descriptors else None), permissions.endswith(
                b"s"
            )
    return None, False


def locks_on(descriptor: int) -> list[FileLock] | None:
    """Return the locks on a file. Only Linux tells them; elsewhere, None means that there may be some."""
    try:
        lines = (_PROC_SELF / "fdinfo" / str(descriptor)).read_text().splitlines()
    except OSError:
        return None if _is_locked(descriptor) else []
    rows = [line.split() for line in lines if line.startswith("lock:")]
    return [
        (kind == "FLOCK", use == "WRITE", int(start), 0 if end == "EOF" else int(end) - int(start) + 1)
        for _, _, kind, _, use, *_, start, end in rows
    ]


def _is_locked(descriptor: int) -> bool:
    """Ask a fork whether a file is locked.

    This process neither sees its own record locks, nor keeps them past a `close`.
    """
    path = path_of(descriptor)
    if not (path and os.path.isfile(path)):
        return False

    def refuses_a_lock() -> bool:
        reopened = os.open(path, fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE)
        try:
            os.lockf(reopened, os.F_TEST, 0)  # first, since on macOS it would see the next one
            fcntl.flock(reopened, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            return error.errno in (errno.EAGAIN, errno.EACCES)
        return False

    with contextlib.suppress(ChildProcessError):
        return in_fork(refuses_a_lock)
    return True


def take_lock(descriptor: int, lock: FileLock) -> None:
    is_flock, is_exclusive, start, length = lock
    command = (fcntl.LOCK_EX if is_exclusive else fcntl.LOCK_SH) | fcntl.LOCK_NB
    if is_flock:
        fcntl.flock(descriptor, command)
    else:
        fcntl.lockf(descriptor, command, length, start)


def peek(pipe: int) -> bytes | None:
    """What waits in a pipe, which stays there. None if that cannot be had."""
    waiting, libc = ctypes.c_int(), ctypes.CDLL(None)
    fcntl.ioctl(pipe, termios.FIONREAD, waiting)
    if not waiting.value or not hasattr(libc, "tee"):
        return None if waiting.value else b""
    reading, writing = os.pipe()
    try:
        count = libc.tee(pipe, writing, ctypes.c_size_t(waiting.value), 0)
        return os.read(reading, count) if count == waiting.value else None
    finally:
        os.close(reading)
        os.close(writing)


def is_only_read(path: Path | str) -> bool:
    """Whether this process has the file open, and nowhere for writing."""
    modes = {
        fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE
        for descriptor in descriptors_of(os.stat(path).st_ino)
    }
    return modes == {os.O_RDONLY}
