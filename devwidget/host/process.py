"""One worker kernel, from its launch to the removal of its last file."""

import atexit
import contextlib
import os
import re
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any

from ..core import children, environment, protocol
from ..core.errors import DeviceError, DeviceTimeout, WorkerDied, describe
from . import launch
from .greeting import greet
from .link import Json, Link, Listener, Message
from .provision import Provision

_GRACE_SECONDS, _BRIEF_GRACE_SECONDS = 5, 2
_WATCH_SECONDS = 2
_LOST = "ended, or the connection to it was lost"
_running: set["WorkerProcess"] = set()


class WorkerProcess:
    """Starts in the background. A thread of its own launches it, waits for its end and cleans up."""

    def __init__(
        self, env: environment.Changes, folder: str | None = None, kernel: str | None = None
    ) -> None:
        """With a `kernel`, `env` holds only the user's own writes."""
        self.kernel = kernel
        self._spec = launch.kernel_spec(kernel)
        self.env = launch.foreign_env(self._spec, env) if kernel else environment.changed({}, env)
        self.lease = environment.seconds(self.env, "DEVWIDGET_LEASE", 120) if kernel else 0
        """How long a kernel on another machine goes on without news from this process."""
        self.shares_files = launch.is_on_this_machine(self._spec)
        self.pid: int | None = None
        self.on_death: Callable[[WorkerDied], None] = lambda _: None
        self.death: WorkerDied | None = None
        self._working_folder = folder if folder and os.path.isdir(folder) else None
        self._folder = children.private_folder()
        self._link: Link | None = None
        self._process: subprocess.Popen[bytes] | None = None
        self._native_pipe: int | None = None
        self._ready: Future[None] = Future()
        self._stopping = threading.Event()
        self._given_up = threading.Event()
        self._outlasts_breaks = False
        self._gone = threading.Event()
        self._owner = os.getpid()
        _running.add(self)
        threading.Thread(target=self._live, name="devwidget worker", daemon=True).start()

    @property
    def link(self) -> Link:
        assert self._link
        return self._link

    @property
    def alive(self) -> bool:
        return self.death is None and not self._stopping.is_set()

    @property
    def ready(self) -> bool:
        return self._ready.done() and self.alive

    @property
    def group(self) -> int | None:
        return self._process.pid if self._process and self.death is None else None

    def wait_until_ready(
        self,
        timeout: float,
        waiting: Callable[[float], None] = lambda _: None,
        advice: str = environment.TIMEOUT_ADVICE,
    ) -> None:
        start = time.monotonic()
        while not self._ready.done():
            elapsed = time.monotonic() - start
            if elapsed > timeout:
                raise DeviceTimeout(f"the worker did not start in {timeout:g} s. {advice}")
            waiting(elapsed)
            with contextlib.suppress(TimeoutError):
                self._ready.exception(min(1, timeout))
        self._ready.result()

    def submit(
        self,
        operation: str,
        *,
        data: Any = None,
        channel: str = "shell",
        listener: Listener | None = None,
        **arguments: Any,
    ) -> Future[Message]:
        """Ask without waiting. Output goes to `listener`, and is otherwise dropped."""
        buffers = [] if data is None else [data]
        content = {"operation": operation, "arguments": arguments, "checksum": protocol.checksum(buffers)}
        message = self.link.session.msg(protocol.REQUEST, content)
        return self.link.request(
            channel, message, buffers=buffers, needs_idle=bool(listener), listener=listener or _drop
        )

    def call(self, operation: str, *, timeout: float | None = None, **arguments: Any) -> Json:
        return result_of(self.submit(operation, **arguments), timeout)

    def interrupt(self) -> None:
        if self.group and self.shares_files:
            children.signal_group(self.group, signal.SIGINT)
        elif self._link:
            self._link.send("control", self._link.session.msg("interrupt_request", {}))

    @contextlib.contextmanager
    def outlasting_breaks(self) -> Iterator[None]:
        """Meanwhile a broken connection is not a death. The caller waits for it, and repeats its requests."""
        self._outlasts_breaks = True
        try:
            yield
        finally:
            self._outlasts_breaks = False
            if not self.link.connected:
                self._stopping.set()  # the caller reports it
                self._given_up.set()

    def expect_exit(self) -> None:
        self._stopping.set()

    def stop(self, *, wait: bool = False) -> None:
        """Let it run its exit handlers and close its files, within a few seconds."""
        if not (self._ready.done() and self._link and self.death is None):
            self.kill()
            self._gone.wait(_GRACE_SECONDS * wait)
            return
        self._stopping.set()
        self._request_shutdown()

        def insist() -> None:
            if not self._gone.wait(_GRACE_SECONDS):
                self.kill()

        if wait:
            insist()
        else:
            threading.Thread(target=insist, name="devwidget stop", daemon=True).start()

    def kill(self) -> None:
        self._stopping.set()
        if self._link and self._link.connected and self.death is None:
            # No signal from here reaches it, and not every provisioner has one that does.
            self.interrupt()
            self._request_shutdown()
            self._gone.wait(_BRIEF_GRACE_SECONDS)
        self._given_up.set()
        if self.group and self.shares_files:
            children.signal_group(self.group, signal.SIGKILL)
        if (
            self._link or self.shares_files
        ):  # a provisioner's unfinished launch is withdrawn in the background
            self._gone.wait(_GRACE_SECONDS)

    def _renew_lease(self, seconds: float) -> None:
        if self._ready.done() and not self._ready.exception() and not self.shares_files:
            self.submit("renew_lease", channel="control", seconds=seconds)

    def _request_shutdown(self) -> None:
        self._renew_lease(_GRACE_SECONDS)  # so that it ends even if its shutdown hangs
        self.link.send("control", self.link.session.msg("shutdown_request", {"restart": False}))

    def _live(self) -> None:
        provision = None
        try:
            provision = Provision(self._spec, self.kernel, self._folder)
            provision.start(self.env, self._working_folder, self._folder / "log", self._given_up)
            ending = self._serve(provision)
        except BaseException as error:
            ending = f"could not be launched ({describe(error)})"
        words = children.last_words(self._last_output(), self.env)
        self.death = WorkerDied(f"the worker {ending}" + (f". Its last output:\n{words}" if words else ""))
        try:
            if self._process:
                self._end_group(self._process)
            if self._link:
                self._link.close(self.death)
            if not self._ready.done():
                self._ready.set_exception(self.death)
            if not self._stopping.is_set():
                self.on_death(self.death)
        finally:
            if provision:
                provision.release()
            children.remove_folder(self._folder)
            _running.discard(self)
            self._gone.set()

    def _end_group(self, process: "subprocess.Popen[bytes]") -> None:
        if process.poll() is None:  # a program such as srun needs a moment to cancel its job
            children.signal_group(process.pid, signal.SIGTERM)
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(_BRIEF_GRACE_SECONDS)
        children.end_group(process.pid)
        process.wait()

    def _serve(self, provision: Provision) -> str:
        """Returns when the worker has ended, with a phrase that says how."""
        process = self._process = provision.process
        if process:
            children.own_group(process.pid)
            if self._stopping.is_set():
                children.signal_group(process.pid, signal.SIGKILL)
        self._link = Link(provision.connection, None if self.shares_files else self._connection_broke)
        threading.Thread(target=self._greet, name="devwidget greeting", daemon=True).start()
        if not self.shares_files:
            self._watch_from_afar(provision)
        with contextlib.suppress(subprocess.TimeoutExpired):
            if process:
                return children.ending(process.wait(None if self.shares_files else 1))
        return _LOST if self._ready.done() else "ended before it answered"

    def _watch_from_afar(self, provision: Provision) -> None:
        while not self._given_up.wait(_WATCH_SECONDS):
            if self.link.connected:
                if self.alive:
                    self._renew_lease(self.lease)
            # To some provisioners, a kernel that is out of reach for a moment has ended.
            elif (self._process or not self._ready.done()) and provision.has_ended():
                return

    def _connection_broke(self) -> None:
        if not self._outlasts_breaks:
            self._given_up.set()

    def _greet(self) -> None:
        try:
            hello = greet(self.link, self.shares_files)
            self.pid = hello["pid"]
            if self.shares_files and hello["native_pipe"]:
                # Holding the pipe keeps what a dying worker wrote to it and had no time to read.
                with contextlib.suppress(OSError):
                    self._native_pipe = os.open(
                        f"/proc/{self.pid}/fd/{hello['native_pipe']}", os.O_RDONLY | os.O_NONBLOCK
                    )
            self._ready.set_result(None)
            self._renew_lease(self.lease)
        except WorkerDied:
            pass  # the thread that saw it end reports it
        except Exception as error:
            if not self._ready.done():
                self._ready.set_exception(error)

    def _last_output(self) -> str:
        chunks = []
        for name in ("log", "native-stderr"):
            with contextlib.suppress(OSError):
                chunks.append((self._folder / name).read_bytes()[-8000:])
        if self._native_pipe is not None:
            with contextlib.suppress(OSError):
                chunks.append(os.read(self._native_pipe, 65536))
            os.close(self._native_pipe)
        text = b"".join(chunks).decode(errors="replace")
        # Of Python's own report of a crash, the innermost frames are the ones that matter.
        return re.sub(r"((?:  File .*\n){2})(?:  (?:File .*|\.\.\.)\n)+|Extension modules:.*", r"\1", text)


def result_of(reply: Future[Message], timeout: float | None = None) -> Json:
    try:
        message = reply.result(timeout)
    except TimeoutError:
        raise DeviceTimeout(
            f"the worker gave no answer in {timeout:g} s. {environment.TIMEOUT_ADVICE}"
        ) from None
    if message.content["status"] != "ok":
        if message.content["ename"] == "KeyboardInterrupt":
            raise KeyboardInterrupt
        raise protocol.decode_error(message.content)
    if protocol.checksum(message.buffers) != message.content["checksum"]:
        raise DeviceError("the data did not arrive as it was sent")
    result: Json = message.content["result"]
    return {**result, "data": message.buffers[0]} if message.buffers else result


def _drop(message: Message) -> None:
    pass


@atexit.register
def _stop_all() -> None:
    for worker in [one for one in _running if one._owner == os.getpid()]:
        worker.stop(wait=True)
