"""Files, pipes and sockets that two processes share."""

import contextlib
import ctypes
import errno
import io
import mmap
import os
import select
import shutil
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from . import machine

Identity = tuple[str, int, int, int, int]
"""A file's identity: its machine, device, inode, size and time of last change."""
FileLock = tuple[bool, bool, int, int]
"""A lock on a file: whether it is `flock`'s, whether it is exclusive, its start and its length."""
PROC = Path("/proc")
ACCESS = os.O_WRONLY | os.O_RDWR
"""The flags that tell reading from writing."""
WITHOUT_WAITING: int = getattr(os, "O_NONBLOCK", 0)
_MAX_SOCKET_FOLDER = 70  # a socket's whole path must fit in about 104 bytes
_LOG_LIMIT = 1 << 20
_SCAN_SECONDS = 2
_position_lock = threading.Lock()


def identity(file: int | str) -> Identity:
    file_stat = os.stat(file)
    return (
        " ".join(machine.identity()),
        file_stat.st_dev,
        file_stat.st_ino,
        file_stat.st_size,
        file_stat.st_mtime_ns,
    )


def is_same(first: Identity, second: Identity) -> bool:
    """Whether two identities are those of the same file.

    Two machines number a shared file system differently, so there the file must also be unchanged.
    """
    if not (first[2] and second[2]):  # Windows tells no number of some files
        return first[3:] == second[3:]
    return first[:3] == second[:3] if first[0] == second[0] else first[2:] == second[2:]


def nameless_file() -> int:
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


def socket_parent() -> str:
    """A temporary folder whose path is short enough to hold sockets."""
    usual = tempfile.gettempdir()
    return usual if machine.IS_WINDOWS or len(os.fsencode(usual)) + 20 <= _MAX_SOCKET_FOLDER else "/tmp"


def private_transport(path: Path) -> dict[str, str]:
    """Jupyter's settings for a connection that opens no port, or on Windows none beyond this machine."""
    if machine.IS_WINDOWS:
        return {"transport": "tcp", "ip": "127.0.0.1"}
    return {"transport": "ipc", "ip": str(path)}


def private_address(folder: Path) -> str:
    """Return a `multiprocessing` address: a socket in this private folder, or on Windows a named pipe."""
    return rf"\\.\pipe\{folder.name}" if machine.IS_WINDOWS else str(folder / "stream")


def path_of(file: IO[Any]) -> str:
    """Return the path by which this user's other processes open a nameless file, on Linux."""
    return str(PROC / str(os.getpid()) / "fd" / str(file.fileno()))


def memory_file() -> tuple[io.FileIO, str] | None:
    """A nameless file in memory, and the path by which this user's other processes open it."""
    descriptors = PROC / str(os.getpid()) / "fd"
    if sys.platform != "linux" or not (hasattr(os, "memfd_create") and descriptors.is_dir()):
        return None
    file = io.FileIO(os.memfd_create("devwidget-snapshot"), "r+")
    os.fchmod(file.fileno(), 0o600)
    return file, str(descriptors / str(file.fileno()))


def read_at(file: io.RawIOBase, start: int, into: memoryview) -> int:
    """Read from an offset, and return the number of bytes read. Several threads may do this at once."""
    if sys.platform != "win32":
        return os.preadv(file.fileno(), [into], start)
    with _position_lock:
        position = file.tell()
        try:
            file.seek(start)
            return file.readinto(into) or 0
        finally:
            file.seek(position)


def replace(source: str, destination: Path) -> None:
    """Rename over a file. Windows refuses while either is open, as in a virus scanner, so this retries."""
    deadline = time.monotonic() + _SCAN_SECONDS
    while machine.IS_WINDOWS and time.monotonic() < deadline:
        with contextlib.suppress(PermissionError):
            return os.replace(source, destination)
        time.sleep(0.05)
    os.replace(source, destination)


def sync(descriptor: int) -> None:
    """Flush a file to disk, unless its mount does not support that. A failure to write is an error."""
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP):
            raise


def sync_folder(folder: Path) -> None:
    """Flush a folder, so that a new name outlasts a power cut.

    Many network folders refuse, and see to that themselves.
    """
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def free_bytes(folder: Path) -> int | None:
    """Return the free space in a folder, or None for a mount that does not tell."""
    with contextlib.suppress(OSError):
        usage = shutil.disk_usage(folder)
        return usage.free if usage.total else None
    return None


def ask_for_huge_pages(memory: memoryview) -> None:
    """Ask for huge pages behind a large buffer, as NumPy does for its arrays. Only Linux has them."""
    if sys.platform == "linux" and memory.nbytes >= 4 << 20:
        address = ctypes.addressof(ctypes.c_char.from_buffer(memory))
        skipped = -address % mmap.PAGESIZE
        length = ctypes.c_size_t((memory.nbytes - skipped) // mmap.PAGESIZE * mmap.PAGESIZE)
        ctypes.CDLL(None).madvise(ctypes.c_void_p(address + skipped), length, mmap.MADV_HUGEPAGE)


def open_pipe_of(pid: int, descriptor: int) -> io.FileIO | None:
    """Open another process's pipe for reading without waiting."""
    try:
        return io.FileIO(os.open(PROC / str(pid) / "fd" / str(descriptor), os.O_RDONLY | WITHOUT_WAITING))
    except OSError:
        return None


class LoggedPipe:
    """A pipe's output, spliced into a log file without the GIL. Where that cannot be done, it is empty."""

    def __init__(self, pipe: int, path: Path) -> None:
        self._pipe = pipe
        self._log = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
        self._end = 0

    def __iter__(self) -> Iterator[bytes]:
        if sys.platform != "linux":
            return
        with contextlib.suppress(AttributeError, OSError):
            while count := os.splice(self._pipe, self._log, 65536, offset_dst=self._end):
                yield os.pread(self._log, count, self._end)
                self._end += count
                if self._end > _LOG_LIMIT:
                    self._end = 0
                    os.ftruncate(self._log, 0)

    def is_drained(self) -> bool:
        """Whether its reader has dealt with all that was written."""
        return not select.select([self._pipe], [], [], 0)[0] and os.fstat(self._log).st_size == self._end


def processes_holding(*prefixes: str) -> list[int]:
    """The processes, of those that this user may inspect, that have a file open under these prefixes."""
    pids = []
    for descriptors in PROC.glob("[0-9]*/fd"):
        with contextlib.suppress(OSError):
            if any(os.readlink(fd).startswith(prefixes) for fd in descriptors.iterdir()):
                pids.append(int(descriptors.parent.name))
    return pids
