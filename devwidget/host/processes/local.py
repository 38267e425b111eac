"""A worker on this machine, which signals reach and which can open the host's files."""

import contextlib
import io
from collections.abc import Iterator

from ...core.platform import files, processes
from ...worker.requests.queries import Identity
from .provision import Provision
from .worker import GRACE_SECONDS, WorkerProcess


class LocalWorker(WorkerProcess):
    _native_pipe: io.FileIO | None = None

    def interrupt(self) -> None:
        if self._process and self.group:
            processes.interrupt_group(self._process)

    def kill(self) -> None:
        self._stopping.set()
        self._given_up.set()
        if self.group:
            processes.kill_group(self.group)
        self._has_let_go.wait(GRACE_SECONDS)

    @contextlib.contextmanager
    def expendable(self) -> Iterator[None]:
        self._set_expendable(True)
        try:
            yield
        finally:
            self._set_expendable(False)

    def _set_expendable(self, expendable: bool) -> None:
        if group := self.group:
            processes.set_expendable(group, expendable)

    def _wait_for_end(self, provision: Provision) -> str | None:
        return processes.ending(self._process.wait()) if self._process else None

    def _answered(self, identity: Identity) -> None:
        # Holding the pipe keeps what a dying worker wrote to it and had no time to read.
        if identity.native_pipe:
            self._native_pipe = files.open_pipe_of(identity.pid, identity.native_pipe)

    def _unread_output(self) -> bytes:
        if self._native_pipe is None:
            return b""
        with self._native_pipe as pipe:
            return pipe.read(65536) or b""
