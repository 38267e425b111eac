"""A worker that may be on another machine, so that only its connection reaches it."""

import contextlib
import subprocess
import time
from collections.abc import Callable, Iterator

from ...carry.snapshot.spool import Readable, Size
from ...core import environment
from ...core.errors import WorkerDied
from ...core.platform import processes
from ...worker.requests.queries import Identity
from ...worker.requests.transfer import CloseSpool, OpenSpool, ReadChunk, RenewLease, WriteChunk
from .progress import Progress
from .provision import Provision
from .transfer import CHUNK, Window
from .worker import BRIEF_GRACE_SECONDS, GRACE_SECONDS, Launch, WorkerEvents, WorkerProcess

_WATCH_SECONDS = 2
_DISMISSAL_SECONDS = 30


class RemoteWorker(WorkerProcess):
    shares_files = False

    def __init__(self, launch: Launch, events: WorkerEvents) -> None:
        self._lease = environment.seconds(launch.env, "DEVWIDGET_LEASE", 120)
        """How many seconds the worker goes on without news from this process."""
        self._is_leased = self._outlasts_breaks = False
        super().__init__(launch, events)

    def interrupt(self) -> None:
        if self._link:
            self._link.send("control", self._link.session.msg("interrupt_request", {}))

    def kill(self) -> None:
        self._stopping.set()
        if self._link and self._link.connected and self.death is None:
            # No signal from here reaches it, and not every provisioner has one that does.
            self.interrupt()
            self._request_shutdown()
            self._gone.wait(BRIEF_GRACE_SECONDS)
        self._given_up.set()
        if self._link:  # a provisioner's unfinished launch is withdrawn in the background
            self._gone.wait(GRACE_SECONDS)

    def deliver(self, spool: Readable, size: Size, progress: Progress) -> None:
        """Send a snapshot. A broken connection ends this at once: the variables are still where they were."""
        self.ask(OpenSpool(size))
        window = Window(
            "sending variables",
            size.stored,
            progress,
            lambda at: self.submit(WriteChunk(spool.read(at, CHUNK))),
        )
        while reply := window.oldest():
            reply.result()
            window.advance()

    def fetch(self, nbytes: int, append: Callable[[memoryview], None], progress: Progress) -> None:
        """Fetch a snapshot.

        The only copy is on the other side, so a broken connection is waited for and the rest fetched.
        """
        window = Window("fetching variables", nbytes, progress, lambda at: self.submit(ReadChunk(at, CHUNK)))
        with self._outlasting_breaks():
            breaks = self.link.breaks
            while reply := window.oldest():
                with contextlib.suppress(TimeoutError):
                    reply.future.exception(0.5)
                if reply.future.done():
                    append(reply.result().data)
                    window.advance()
                elif self.link.breaks != breaks:
                    self._wait_for_connection(progress)
                    breaks = self.link.breaks
                    window.forget_requests()
        self.submit(CloseSpool())

    @contextlib.contextmanager
    def _outlasting_breaks(self) -> Iterator[None]:
        """Within this context, a broken connection is not the worker's death."""
        self._outlasts_breaks = True
        try:
            yield
        finally:
            self._outlasts_breaks = False
            if not self.link.connected:
                self._stopping.set()  # the caller reports it
                self._given_up.set()

    def _wait_for_connection(self, progress: Progress) -> None:
        start, kernel = time.monotonic(), self.launch.kernel
        while not self.link.connected and self.death is None:
            waited = time.monotonic() - start
            if waited > self._lease:
                raise WorkerDied(f"the connection to the kernel {kernel} was lost, and did not come back")
            figures = f"{waited:.0f} of {self._lease:g} s (an interrupt gives up the variables there)"
            progress.step(f"waiting for the lost connection to {kernel}", figures)
            time.sleep(0.25)

    def _answered(self, identity: Identity) -> None:
        self._is_leased = True
        self._renew_lease(self._lease)

    def _renew_lease(self, seconds: float) -> None:
        if self._is_leased:
            self.submit(RenewLease(seconds), channel="control")

    def _request_shutdown(self) -> None:
        self._renew_lease(GRACE_SECONDS)  # so that it ends even if its shutdown hangs
        super()._request_shutdown()

    def _connection_watcher(self) -> Callable[[], None]:
        return lambda: None if self._outlasts_breaks else self._given_up.set()

    def _dismiss_late_arrival(self) -> None:
        """End a kernel whose launch was given up, by its own connection: a provisioner's signals get lost."""
        self._request_shutdown()
        deadline = time.monotonic() + _DISMISSAL_SECONDS
        while not self.link.breaks and time.monotonic() < deadline:
            time.sleep(0.1)

    def _wait_for_end(self, provision: Provision) -> str | None:
        if self._given_up.is_set() and not self._process:
            self._dismiss_late_arrival()
        while not self._given_up.wait(_WATCH_SECONDS):
            if self.link.connected:
                if self.alive:
                    self._renew_lease(self._lease)
            # To some provisioners, a kernel that is out of reach for a moment has ended.
            elif (self._process or not self._ready.done()) and provision.has_ended():
                break
        with contextlib.suppress(subprocess.TimeoutExpired):
            if self._process:  # it stands for the kernel, as ssh does
                return processes.ending(self._process.wait(1))
        return None
