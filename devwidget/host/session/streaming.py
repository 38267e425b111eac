"""The host's hold on a snapshot that streams from one process to another."""

import contextlib
import secrets
from collections.abc import Iterator

from ...carry.snapshot.stream import Endpoint
from ...core import children
from ...core.errors import DeviceError, WorkerDied
from ...core.platform import files
from ...worker.requests.outgoing import EndStream
from ..processes.executor import Executor


class Stream:
    """A snapshot on offer. Until the stream is ended, its source runs nothing of the notebook's."""

    def __init__(self, source: Executor) -> None:
        self._source, self._folder = source, children.private_folder()
        self.endpoint = Endpoint(files.private_address(self._folder), secrets.token_hex())
        self._is_open = True

    @contextlib.contextmanager
    def being_read(self) -> Iterator[None]:
        """End the stream afterwards.

        Raise what has kept the source from sending, which the reader knows only as a broken stream.
        """
        end = EndStream(self.endpoint.key)
        try:
            yield
        except DeviceError:
            self._source.ask_at_once(end)
            self.forget()
            raise
        with contextlib.suppress(WorkerDied):  # all has arrived
            self._source.ask_at_once(end)
        self.forget()

    def close(self) -> None:
        """End the stream without waiting, since the source may still be pickling."""
        if self._is_open and self._source.alive:  # which needs its socket to stop listening
            self._source.ask_aside(EndStream(self.endpoint.key, tells_failure=False), lambda _: self.forget())
        else:
            self.forget()

    def forget(self) -> None:
        if self._is_open:
            self._is_open = False
            children.remove_folder(self._folder)
