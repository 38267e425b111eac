"""The quickest way for one process's memory to reach another's, beside a connection between the two."""

import contextlib
import ctypes
import functools
import os
import sys
from multiprocessing.reduction import recv_handle, send_handle
from typing import Any

_MESSAGE = 1 << 20  # it stays in the processor's cache on its way
_PIPE_BYTES = 1 << 20  # the most that needs no privilege


class Plain:
    """A channel for bytes through the connection itself, which works everywhere."""

    def __init__(self, connection: Any) -> None:
        self._connection = connection

    def send(self, data: memoryview) -> None:
        for offset in range(0, data.nbytes, _MESSAGE):
            self._connection.send_bytes(data[offset : offset + _MESSAGE])

    def receive_into(self, memory: memoryview) -> None:
        while memory:
            memory = memory[self._connection.recv_bytes_into(memory) :]

    def close(self) -> None:
        self._connection.close()


class _Lending(Plain):
    """A channel through a Linux pipe that borrows the sender's pages, which must not change until copied."""

    def __init__(self, connection: Any, pipe: int) -> None:
        super().__init__(connection)
        self._pipe = open(pipe, "rb", buffering=0)  # noqa: SIM115

    def send(self, data: memoryview) -> None:
        while data:
            data = data[_lend(self._pipe.fileno(), data) :]

    def receive_into(self, memory: memoryview) -> None:
        while memory:
            if not (count := self._pipe.readinto(memory)):
                raise EOFError
            memory = memory[count:]

    def close(self) -> None:
        self._pipe.close()
        super().close()


def for_sending(connection: Any) -> Plain:
    if sys.platform != "linux":
        return Plain(connection)
    import fcntl

    reading, writing = os.pipe()
    try:
        with contextlib.suppress(OSError):
            fcntl.fcntl(writing, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
        sender = _Lending(connection, writing)
        send_handle(connection, reading, 0)
    finally:
        os.close(reading)
    return sender


def for_receiving(connection: Any) -> Plain:
    return _Lending(connection, recv_handle(connection)) if sys.platform == "linux" else Plain(connection)


def _lend(pipe: int, data: memoryview) -> int:
    """Lend memory to a pipe, and return the number of bytes sent.

    A sandbox may forbid lending, and a device's mapped pages cannot be lent. Then the bytes are written.
    """
    view = _Buffer()
    _GET_BUFFER(data, ctypes.byref(view), 0)
    _RELEASE_BUFFER(ctypes.byref(view))  # `data` keeps it where it is
    span = (ctypes.c_size_t * 2)(view[0], data.nbytes)
    count: int = _libc().vmsplice(pipe, span, ctypes.c_size_t(1), 0)
    return count if count > 0 else os.write(pipe, data)


_Buffer = ctypes.c_size_t * 16
"""Room for a `Py_buffer`, which begins with the address. ctypes tells that of no read-only memory."""
_GET_BUFFER = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_void_p, ctypes.c_int)(
    ("PyObject_GetBuffer", ctypes.pythonapi)
)
_RELEASE_BUFFER = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(("PyBuffer_Release", ctypes.pythonapi))


@functools.cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)
