"""Reading a snapshot into fresh memory, where page faults cost more than the copy itself."""

import contextlib
import ctypes
import io
import mmap
import os
from concurrent.futures import ThreadPoolExecutor

from ..core.errors import DeviceError

_PIECE = 8 << 20
_MAX_THREADS = 4


def read_into(file: io.RawIOBase | io.BytesIO, start: int, memory: memoryview) -> None:
    if isinstance(file, io.BytesIO):
        file.seek(start)
        _check(file.readinto(memory) == memory.nbytes)
    elif memory.nbytes <= _PIECE:
        _read_piece(file.fileno(), start, memory)
    else:
        _ask_for_huge_pages(memory)

        def read(offset: int) -> None:
            _read_piece(file.fileno(), start + offset, memory[offset : offset + _PIECE])

        with ThreadPoolExecutor(min(_MAX_THREADS, os.cpu_count() or 1)) as threads:
            list(threads.map(read, range(0, memory.nbytes, _PIECE)))


def _read_piece(descriptor: int, start: int, memory: memoryview) -> None:
    done = 0
    while done < memory.nbytes:
        count = os.preadv(descriptor, [memory[done:]], start + done)
        _check(count > 0)
        done += count


def _check(complete: bool) -> None:
    if not complete:
        raise DeviceError("the snapshot ends too early")


def _ask_for_huge_pages(memory: memoryview) -> None:
    """As NumPy does for its own large arrays. Only Linux has them."""
    with contextlib.suppress(AttributeError):
        address = ctypes.addressof(ctypes.c_char.from_buffer(memory))
        skipped = -address % mmap.PAGESIZE
        length = ctypes.c_size_t((memory.nbytes - skipped) // mmap.PAGESIZE * mmap.PAGESIZE)
        ctypes.CDLL(None).madvise(ctypes.c_void_p(address + skipped), length, mmap.MADV_HUGEPAGE)
