"""A file's creation time, which tells it from an earlier file that had the same inode."""

import ctypes
import os
import struct
import sys

_AT_FDCWD, _STATX_BTIME = -100, 0x800
_STATX = struct.Struct("I76xqI164x")  # of `struct statx`: the mask, and the birth's seconds and nanoseconds


def birth_time(path: str) -> float | None:
    """The time at which the file was made, or None where the file system does not record that."""
    if sys.platform == "linux":  # whose `os.stat` lacks it
        statx = getattr(ctypes.CDLL(None), "statx", None)
        buffer = ctypes.create_string_buffer(_STATX.size)
        if not statx or statx(_AT_FDCWD, os.fsencode(path), 0, _STATX_BTIME, buffer):
            return None
        mask, seconds, nanoseconds = _STATX.unpack(buffer)
        return seconds + nanoseconds / 1e9 if mask & _STATX_BTIME and seconds else None
    else:
        file_stat = os.stat(path)
        return getattr(file_stat, "st_birthtime", file_stat.st_ctime if sys.platform == "win32" else None)
