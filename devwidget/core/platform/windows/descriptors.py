"""What the system knows of an open file, and opening the same one in another process."""

import ctypes
import io
import msvcrt
import os
import shutil
import stat
import sys
from pathlib import Path

import pywintypes
import win32con
import win32file
import win32pipe

from .. import maps
from ..files import ACCESS, FileLock

assert sys.platform == "win32"

_ACCESS_INFORMATION, _DEVICE_INFORMATION, _NULL_DEVICE = 8, 4, 0x15
_READING, _WRITING = 0x1, 0x6
_WHOLE_FILE, _LOCK_VIOLATION = 0x7FFFFFFF, 33


def _query(function: str, descriptor: int, topic: int) -> int:
    """Call one of ntdll's query functions on a file, and return the first number in its answer."""
    status, answer = (ctypes.c_size_t * 2)(), (ctypes.c_uint32 * 2)()
    handle = ctypes.c_void_p(msvcrt.get_osfhandle(descriptor))
    if failure := getattr(ctypes.windll.ntdll, function)(
        handle, status, answer, ctypes.sizeof(answer), topic
    ):
        raise ctypes.WinError(ctypes.windll.ntdll.RtlNtStatusToDosError(failure))
    return int(answer[0])


def _access(descriptor: int) -> int:
    return _query("NtQueryInformationFile", descriptor, _ACCESS_INFORMATION)


def _is_regular(descriptor: int) -> bool:
    return stat.S_ISREG(os.fstat(descriptor).st_mode)


def kind_of_stream(descriptor: int) -> str | None:
    """Name the kind of stream behind a descriptor, or return None for a file that can be opened again."""
    if _is_regular(descriptor):
        return None
    if stat.S_ISFIFO(os.fstat(descriptor).st_mode):
        return "pipe"
    is_null = _query("NtQueryVolumeInformationFile", descriptor, _DEVICE_INFORMATION) == _NULL_DEVICE
    return None if is_null else "device file"


def _name_of(descriptor: int) -> str:
    """Return the path of an open file, which here always has one."""
    long_form = win32file.GetFinalPathNameByHandle(msvcrt.get_osfhandle(descriptor), 0)
    return str(long_form.replace("\\\\?\\UNC", "\\").removeprefix("\\\\?\\"))


def _goes_when_closed(descriptor: int) -> bool:
    """Whether a file is temporary. Only `O_TEMPORARY` makes Python ask for the right to delete."""
    return _is_regular(descriptor) and bool(_access(descriptor) & win32con.DELETE)


def path_of(descriptor: int) -> str | None:
    """Where the file is now. None if no other process can open it."""
    if not _is_regular(descriptor):
        return os.devnull
    return None if _goes_when_closed(descriptor) else _name_of(descriptor)


def passing_name_of(descriptor: int) -> str | None:
    """The name of a temporary file, which goes when this process closes it."""
    return _name_of(descriptor) if _goes_when_closed(descriptor) else None


def give_name(descriptor: int, name: str) -> None:
    """Give a temporary file's name to its copy, unless the original is still there."""
    if not os.path.exists(name):
        flags = os.O_RDWR | os.O_CREAT | os.O_EXCL | os.O_TEMPORARY | os.O_BINARY
        with io.FileIO(os.open(name, flags), "r+") as named:
            shutil.copyfileobj(io.BytesIO(content_of(descriptor)), named)
            named.seek(os.lseek(descriptor, 0, os.SEEK_CUR))
            os.dup2(named.fileno(), descriptor, inheritable=False)


def flags_of(file: io.FileIO) -> int:
    """Return the flags that open a file again, none of which creates or empties it.

    Only the C library knows of appending, and does not tell.
    """
    access = _access(file.fileno())
    use = os.O_RDONLY if not access & _WRITING else os.O_RDWR if access & _READING else os.O_WRONLY
    return use | (os.O_APPEND if "a" in file.mode else 0)


def open_existing(path: str, flags: int) -> int:
    """Open a file in binary mode, since text mode would cut off a final Ctrl+Z."""
    return os.open(path, flags & (ACCESS | os.O_APPEND) | os.O_BINARY)


def reopen(descriptor: int, flags: int) -> int:
    """Duplicate a descriptor, position and all: closing any other handle would delete a temporary file."""
    return os.dup(descriptor)


def content_of(descriptor: int) -> bytes:
    """Return a copy of a file's content. A map would move the position, and keep the file in being."""
    with io.FileIO(descriptor, closefd=False) as file:
        position = file.tell()
        try:
            file.seek(0)
            return file.readall()
        finally:
            file.seek(position)


def mapping_at(address: int) -> tuple[io.FileIO | None, bool]:
    """The file that is mapped at an address, if any, and whether writes reach that file."""
    for start, end, path, is_shared in maps.windows_views():
        if start <= address < end:
            return io.FileIO(path), is_shared
    return None, False


def locks_on(descriptor: int) -> list[FileLock] | None:
    """Return None if a file has locks, or else []. The system does not list them, but refuses another."""
    if _is_regular(descriptor):
        handle, start = msvcrt.get_osfhandle(descriptor), pywintypes.OVERLAPPED()
        at_once = win32con.LOCKFILE_EXCLUSIVE_LOCK | win32con.LOCKFILE_FAIL_IMMEDIATELY
        try:
            win32file.LockFileEx(handle, at_once, _WHOLE_FILE, _WHOLE_FILE, start)
        except pywintypes.error as error:
            return None if error.winerror == _LOCK_VIOLATION else []
        win32file.UnlockFileEx(handle, _WHOLE_FILE, _WHOLE_FILE, start)
    return []


def take_lock(descriptor: int, lock: FileLock) -> None:
    raise OSError("its lock was taken on another operating system")


def peek(pipe: int) -> bytes | None:
    """What waits in one of `multiprocessing`'s pipes. None unless it is empty: only one message shows."""
    return None if win32pipe.PeekNamedPipe(pipe, 0)[1] else b""


def is_only_read(path: Path | str) -> bool:
    return not os.access(path, os.W_OK)
