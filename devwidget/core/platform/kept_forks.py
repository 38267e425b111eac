"""Forks that one process makes for another, on Linux.

Only a parent learns how its child has ended, and a template may end before its forks do. So each fork has a
*keeper* as its parent: a tiny program that waits, and writes the exit code to whoever has asked for the fork.
"""

# mypy's run for Windows does not know the calls below, which are made only on Linux.
# mypy: disable-error-code="attr-defined,no-any-return"

import contextlib
import os
import select
import signal
import socket
import stat
import struct
import subprocess
import sys
import warnings
from collections.abc import Collection
from pathlib import Path
from typing import Protocol

import psutil

ARE_SAFE = sys.platform == "linux"
"""Whether a fork may go on without a new program. macOS's own libraries do not allow that."""
SILENCE_SECONDS = 1
"""How long either side of a connection may do nothing before the other gives up."""
_KEEPER = "import os, sys; print(os.waitstatus_to_exitcode(os.waitpid(int(sys.argv[1]), 0)[1]))"
_THREADS_READY_FOR_FORKS = ("jemalloc_bg_thd",)
_keepers: set[int] = set()


class Child(Protocol):
    """What is common to a `subprocess.Popen` and a `Fork`."""

    @property
    def pid(self) -> int: ...
    @property
    def returncode(self) -> int | None: ...
    def poll(self) -> int | None: ...
    def wait(self, timeout: float | None = None) -> int: ...


def listen(address: str) -> socket.socket:
    return socket.create_server(address, family=socket.AF_UNIX)


def connect(address: str) -> tuple[socket.socket, int]:
    """Return a connection, and the id of the process that listens."""
    with contextlib.ExitStack() as on_failure:
        connection = on_failure.enter_context(socket.socket(socket.AF_UNIX))
        connection.settimeout(SILENCE_SECONDS)
        connection.connect(address)
        credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("3i"))
        on_failure.pop_all()
    return connection, struct.unpack("3i", credentials)[0]


def fork_for(connection: socket.socket) -> bool:
    """Make a fork that leads a session of its own, for `Fork` at the other end. Return True in that fork."""
    _keepers.difference_update([keeper for keeper in _keepers if os.waitpid(keeper, os.WNOHANG)[0]])
    if keeper := _fork():
        _keepers.add(keeper)
        return False
    try:
        os.setsid()
        connection.setblocking(True)
        if child := _fork():
            os.dup2(connection.fileno(), 1)
            os.execv(sys.executable, [sys.executable, "-I", "-S", "-c", _KEEPER, str(child)])
        os.setsid()
        connection.sendall(b"%d %d\n" % (os.getpid(), os.getppid()))
    except BaseException:
        os._exit(1)
    return True


def _fork() -> int:
    with warnings.catch_warnings(action="ignore"):  # of threads, which `why_unsafe` has looked at
        return os.fork()


class Fork:
    """A fork as its client sees it, once the connection has something to read. It is for one thread."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self.returncode: int | None = None
        try:
            self.pid, self.keeper = map(int, self._line().split())
        except ValueError:
            raise ChildProcessError("no fork was made") from None
        connection.settimeout(None)

    def _line(self) -> bytes:
        with self._connection.makefile("rb", buffering=0) as file:
            return file.readline()

    def poll(self) -> int | None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.wait(0)
        return self.returncode

    def wait(self, timeout: float | None = None) -> int:
        if self.returncode is None:
            if not is_readable(self._connection, timeout):
                raise subprocess.TimeoutExpired("fork", timeout or 0)
            with self._connection:
                self.returncode = int(self._line() or -signal.SIGKILL)  # a kernel ends with its keeper
        return self.returncode


def is_readable(connection: socket.socket, timeout: float | None) -> bool:
    poller = select.poll()  # unlike select, it takes descriptors above 1023
    poller.register(connection, select.POLLIN)
    return bool(poller.poll(None if timeout is None else timeout * 1000))


def shared_resources() -> set[str]:
    """Name the files, pipes, sockets and memory through which two forks would affect each other."""
    if not ARE_SAFE:
        return set()
    found = set()
    for link in Path("/proc/self/fd").iterdir():
        with contextlib.suppress(OSError):  # the listing's own descriptor
            if not stat.S_ISCHR(link.stat().st_mode):
                found.add(os.readlink(link))
    maps = (
        line.split(maxsplit=5) for line in Path("/proc/self/maps").read_text(errors="replace").splitlines()
    )
    return found | {fields[-1] for fields in maps if fields[1][1] + fields[1][3] == "ws"}


def why_unsafe(shared_at_first: Collection[str]) -> str | None:
    """Say why a fork of this process might hang, or differ from a process that has done the same itself."""
    if not ARE_SAFE:
        return "this system cannot fork"
    if shared := sorted(shared_resources().difference(shared_at_first)):
        return f"a library keeps {shared[0]} open"
    if _other_threads():
        # Libraries that expect forks, such as OpenBLAS, end their threads before one.
        if not (trial := _fork()):
            os._exit(0)
        os.waitpid(trial, 0)
    threads = _other_threads()
    return f"a library has started a thread ({threads[0]})" if threads else None


def _other_threads() -> list[str]:
    names = []
    for thread in psutil.Process().threads():
        with contextlib.suppress(OSError):  # it has ended
            if thread.id != os.getpid():
                names.append(Path(f"/proc/self/task/{thread.id}/comm").read_text().strip())
    return [name for name in names if name not in _THREADS_READY_FOR_FORKS]
