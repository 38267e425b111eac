"""One worker kernel, from its launch to the removal of its last file."""

import abc
import atexit
import contextlib
import functools
import os
import re
import subprocess
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from jupyter_client.kernelspec import KernelSpec

from ...core import children, debugger, environment, protocol
from ...core.errors import DeviceError, DeviceTimeout, WorkerDied, describe
from ...core.platform import processes
from ...core.platform.kept_forks import Child
from ...worker.requests.base import WorkerRequest
from ...worker.requests.queries import Hello, Identity
from ...worker.requests.releasing import Discard, Release
from . import handshake
from .executor import Executor
from .forking import Spawn
from .link import Link, Listener, Message
from .progress import Progress
from .provision import Provision

R = TypeVar("R")
GRACE_SECONDS, BRIEF_GRACE_SECONDS = 5, 2
_LET_GO_SECONDS = 60  # a driver frees a large card slowly
_running: set["WorkerProcess"] = set()


class WorkerEvents:
    """What a worker reports to its owner, on the worker's own threads. This base class ignores everything."""

    def published(self, worker: "WorkerProcess", message: Message) -> None:
        pass

    def prepare(self, worker: "WorkerProcess", message: Message) -> list[Any] | None:
        """Prepare a large message for publishing, as `Link` describes."""
        return None

    def died(self, worker: "WorkerProcess", death: WorkerDied) -> None:
        """Take note of a worker's end that nobody asked for."""


@dataclass(frozen=True)
class Launch:
    """What a worker is launched with."""

    spec: KernelSpec
    kernel: str | None
    """The kernelspec's name, unless it is this environment's own."""
    env: dict[str, str]
    folder: str | None
    spawn: Spawn | None = None


class WorkerProcess(Executor):
    """A worker, which starts in the background.

    A thread of its own launches it, waits for its end and cleans up.
    """

    def __init__(self, launch: Launch, events: WorkerEvents) -> None:
        self.launch, self._events = launch, events
        self.pid: int | None = None
        self.template_pid: int | None = None
        """The template that the worker has come from, if any."""
        self.death: WorkerDied | None = None
        self._folder = children.private_folder()
        self._link: Link | None = None
        self._process: Child | None = None
        self._ready: Future[None] = Future()
        self._stopping = threading.Event()
        self._given_up = threading.Event()
        self._has_let_go = threading.Event()
        self._gone = threading.Event()
        self._owner = os.getpid()
        _running.add(self)
        debugger.unseen_thread("devwidget worker", self._live)

    # What differs between a local and a remote worker.

    @abc.abstractmethod
    def interrupt(self) -> None: ...

    @abc.abstractmethod
    def kill(self) -> None:
        """End the worker at once, and wait for that."""

    @abc.abstractmethod
    def _wait_for_end(self, provision: Provision) -> str | None:
        """Wait for the worker's end. Return a phrase that says how it has ended, if that is known."""

    @abc.abstractmethod
    def _answered(self, identity: Identity) -> None:
        """Take note that the kernel has become a worker."""

    def _connection_watcher(self) -> Callable[[], None] | None:
        return None

    def _unread_output(self) -> bytes:
        return b""

    # Using it.

    @property
    def link(self) -> Link:
        assert self._link
        return self._link

    @property
    def alive(self) -> bool:
        return self.death is None and not self._stopping.is_set()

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
        self, request: WorkerRequest[R], *, channel: str = "shell", listener: Listener | None = None
    ) -> "Reply[R]":
        content, buffers = protocol.encode(request)
        message = self.link.session.msg(protocol.REQUEST, content)
        future = self.link.request(
            channel, message, buffers=buffers, needs_idle=bool(listener), listener=listener or _drop
        )
        return Reply(future, type(request))

    def ask(
        self, request: WorkerRequest[R], timeout: float | None = None, listener: Listener | None = None
    ) -> R:
        return self.submit(request, listener=listener).result(timeout)

    def ask_aside(self, request: WorkerRequest[R], then: Callable[[R], object]) -> None:
        self.submit(request, channel="control").on_success(then)

    def ask_at_once(self, request: WorkerRequest[R]) -> R:
        return self.submit(request, channel="control").result()

    def ask_in_turn(self, request: WorkerRequest[R], then: Callable[[R], object]) -> None:
        self.submit(request).on_success(then)

    def cancel_move(self, *, interrupted: bool) -> None:
        if interrupted:
            self.interrupt()
        self.submit(Discard())

    # Ending it.

    def expect_exit(self) -> None:
        self._stopping.set()

    def release(self, progress: Progress, request: Release | None = None) -> list[str]:
        """Have the worker clean up, then kill it, since an interpreter's own exit takes seconds."""
        self.expect_exit()
        try:
            return super().release(progress, request)
        finally:
            self.end()

    def end(self) -> None:
        """Kill the worker, and wait until it has let go of its device."""
        self.kill()
        if self.shares_files:
            self._has_let_go.wait(_LET_GO_SECONDS)

    def stop(self) -> None:
        """Shut the worker down.

        The notebook ends with it, so it has a few seconds for its exit handlers and its files.
        """
        if self._ready.done() and self._link and self.death is None:
            self.expect_exit()
            self._request_shutdown()
            if self._gone.wait(GRACE_SECONDS):
                return
        self.kill()

    def _request_shutdown(self) -> None:
        self.link.send("control", self.link.session.msg("shutdown_request", {"restart": False}))

    # Its life, on threads of its own.

    def _live(self) -> None:
        provision, launch = None, self.launch
        try:
            provision = Provision(launch.spec, launch.kernel, self._folder)
            folder = launch.folder if launch.folder and os.path.isdir(launch.folder) else None
            if launch.spawn:
                provision.use_template(launch.spawn, launch.env, self._folder / "log")
            provision.start(launch.env, folder, self._folder / "log", self._given_up)
            ending = self._serve(provision)
        except BaseException as error:
            ending = f"could not be launched ({describe(error)})"
        self.death = WorkerDied(f"the worker {ending}", children.last_words(self._last_output(), launch.env))
        try:
            if self._process:
                self._end_group(self._process)
            self._has_let_go.set()
            if self._link:
                self._link.close(self.death)
            if not self._ready.done():
                self._ready.set_exception(self.death)
            if not self._stopping.is_set():
                self._events.died(self, self.death)
        finally:
            if provision:
                provision.release()
            children.remove_folder(self._folder)
            _running.discard(self)
            self._has_let_go.set()
            self._gone.set()

    def _end_group(self, process: Child) -> None:
        if process.poll() is None:  # a program such as srun needs a moment to cancel its job
            processes.terminate_group(process.pid)
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(BRIEF_GRACE_SECONDS)
        children.end_group(process.pid, _LET_GO_SECONDS)
        process.wait()

    def _serve(self, provision: Provision) -> str:
        """Connect to the worker and wait for its end. Return a phrase that says how it has ended."""
        self._process = provision.process
        if self._process:
            children.own_group(self._process.pid)
            if self._stopping.is_set():
                processes.kill_group(self._process.pid)
        published = functools.partial(self._events.published, self)
        prepare = functools.partial(self._events.prepare, self)
        self._link = Link(provision.connection, published, prepare, self._connection_watcher())
        debugger.unseen_thread("devwidget handshake", self._shake_hands)
        ending = self._wait_for_end(provision)
        return ending or (
            "ended, or the connection to it was lost" if self._ready.done() else "ended before it answered"
        )

    def _shake_hands(self) -> None:
        try:
            handshake.make_worker(self.link, self.shares_files)
            identity = self.ask(Hello())
            self.pid, self.template_pid = identity.pid, identity.template_pid
            self._answered(identity)
            self._ready.set_result(None)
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
        text = b"".join([*chunks, self._unread_output()]).decode(errors="replace")
        # Of Python's own report of a crash, the innermost frames are the ones that matter.
        text = re.sub(r"Current thread's C stack trace.*\n(?:  .*\n)*", "", text)
        return re.sub(r"((?:  File .*\n){2})(?:  (?:File .*|\.\.\.)\n)+|Extension modules:.*", r"\1", text)


@dataclass(frozen=True)
class Reply(Generic[R]):
    """The future result of a request, which is decoded on demand."""

    future: Future[Message]
    request: type[WorkerRequest[R]]

    def result(self, timeout: float | None = None) -> R:
        try:
            message = self.future.result(timeout)
        except TimeoutError:
            raise DeviceTimeout(
                f"the worker gave no answer in {timeout:g} s. {environment.TIMEOUT_ADVICE}"
            ) from None
        if message.content["status"] != "ok":
            raise protocol.decode_error(message.content)
        result: R = protocol.decode(self.request.reply_type(), message.content, message.buffers)
        return result

    def on_success(self, then: Callable[[R], object]) -> None:
        def answered(_: object) -> None:
            with contextlib.suppress(DeviceError):
                then(self.result())

        self.future.add_done_callback(answered)


def _drop(message: Message) -> None:
    pass


@atexit.register
def _stop_all() -> None:
    for worker in [running for running in _running if running._owner == os.getpid()]:
        worker.stop()
