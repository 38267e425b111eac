"""A snapshot on its way to or from a worker that shares no file with the host."""

import collections
import contextlib
import time
from collections.abc import Callable
from concurrent.futures import Future

from ..carry.spool import Spool
from ..core.errors import WorkerDied
from ..core.text import size
from .link import Message
from .process import WorkerProcess, result_of

# Enough under way to fill the link, and all of the snapshot that the host's memory holds.
_CHUNK, _IN_FLIGHT = 4 << 20, 4
_BAR_WIDTH = 10


def send(worker: WorkerProcess, spool: Spool, progress: Callable[[str], None]) -> None:
    """A broken connection ends it at once: the variables are still where they were."""
    worker.call("open_spool", nbytes=spool.nbytes)
    meter = _Meter("sending variables", spool.nbytes, progress)
    window = _Window(meter, lambda offset: worker.submit("receive", data=spool.read(offset, _CHUNK)))
    while reply := window.oldest():
        result_of(reply)
        window.advance()


def fetch(worker: WorkerProcess, spool: Spool, progress: Callable[[str], None]) -> None:
    """The only copy is on the other side, so a broken connection is waited for and the rest fetched."""
    meter = _Meter("fetching variables", spool.nbytes, progress)
    window = _Window(meter, lambda offset: worker.submit("send", offset=offset, nbytes=_CHUNK))
    with worker.outlasting_breaks():
        breaks = worker.link.breaks
        while reply := window.oldest():
            with contextlib.suppress(TimeoutError):
                reply.exception(0.5)
            if reply.done():
                spool.append(result_of(reply)["data"])
                window.advance()
            elif worker.link.breaks != breaks:
                _wait_for_connection(worker, progress)
                breaks = worker.link.breaks
                window.forget_requests()
    worker.submit("close_spool")


def _wait_for_connection(worker: WorkerProcess, progress: Callable[[str], None]) -> None:
    start = time.monotonic()
    while not worker.link.connected and worker.death is None:
        waited = time.monotonic() - start
        if waited > worker.lease:
            raise WorkerDied(f"the connection to the kernel {worker.kernel} was lost, and did not come back")
        progress(
            f"waiting for the lost connection to {worker.kernel}, {waited:.0f} of {worker.lease:g} s "
            "(an interrupt gives up the variables there)"
        )
        time.sleep(0.25)


class _Meter:
    def __init__(self, step: str, total: int, progress: Callable[[str], None]) -> None:
        self.done, self.total = 0, total
        self._step, self._progress, self._start = step, progress, time.monotonic()
        self.add(0)

    def add(self, nbytes: int) -> None:
        self.done = min(self.done + nbytes, self.total)
        bar = ("\u2588" * (_BAR_WIDTH * self.done // self.total)).ljust(_BAR_WIDTH, "\u2591")
        rate = f" at {size(self.done / (time.monotonic() - self._start))}/s" if self.done else ""
        self._progress(f"{self._step}, {bar} {size(self.done)} of {size(self.total)}{rate}")


class _Window:
    """The requests for the next few chunks."""

    def __init__(self, meter: _Meter, ask: Callable[[int], Future[Message]]) -> None:
        self._meter, self._ask = meter, ask
        self._replies: collections.deque[Future[Message]] = collections.deque()

    def oldest(self) -> Future[Message] | None:
        """None when all chunks are done."""
        offsets = range(self._meter.done, self._meter.total, _CHUNK)
        self._replies.extend(map(self._ask, offsets[len(self._replies) : _IN_FLIGHT]))
        return self._replies[0] if self._replies else None

    def advance(self) -> None:
        self._replies.popleft()
        self._meter.add(_CHUNK)

    def forget_requests(self) -> None:
        self._replies.clear()
