"""One worker kernel, from its launch to the removal of its last file."""

import asyncio
import atexit
import contextlib
import os
import re
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from typing import Any, TypeVar

from ..core import children, environment, protocol
from ..core.errors import DeviceError, DeviceTimeout, WorkerDied, describe
from . import launch
from .link import Json, Link, Listener, Message

T = TypeVar("T")
_BECOME_WORKER = "__import__('devwidget.extension').extension.become_worker(get_ipython())"
_WHICH_PYTHON = {"python": "__import__('sys').executable"}
_GRACE_SECONDS = 5
_running: set["WorkerProcess"] = set()


class WorkerProcess:
    """Starts in the background. A thread of its own launches it, waits for its end and cleans up."""

    def __init__(self, env: Mapping[str, str], folder: str | None = None, kernel: str | None = None) -> None:
        self.kernel = kernel
        self._spec = launch.kernel_spec(kernel)
        self.env = launch.foreign_env(self._spec, env) if kernel else dict(env)
        """With a `kernel`, the argument holds only the user's own writes."""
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
        self._lost = threading.Event()
        self._gone = threading.Event()
        self._loop = asyncio.new_event_loop()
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

    def wait_until_ready(self, timeout: float, waiting: Callable[[float], None] = lambda _: None) -> None:
        start = time.monotonic()
        while not self._ready.done():
            elapsed = time.monotonic() - start
            if elapsed > timeout:
                raise DeviceTimeout(
                    f"the worker did not start in {timeout:g} s. {environment.TIMEOUT_ADVICE}"
                )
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

    def expect_exit(self) -> None:
        self._stopping.set()

    def stop(self, *, wait: bool = False) -> None:
        """Let it run its exit handlers and close its files, within a few seconds."""
        if not (self._ready.done() and self._link and self.death is None):
            self.kill()
            return
        self._stopping.set()
        self._link.send("control", self._link.session.msg("shutdown_request", {"restart": False}))

        def insist() -> None:
            if not self._gone.wait(_GRACE_SECONDS):
                self.kill()

        if wait:
            insist()
        else:
            threading.Thread(target=insist, name="devwidget stop", daemon=True).start()

    def kill(self) -> None:
        self._stopping.set()
        self._lost.set()
        if self.group:
            children.signal_group(self.group, signal.SIGKILL)
        with contextlib.suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(self._cancel_launch)
        self._gone.wait(_GRACE_SECONDS)

    def _cancel_launch(self) -> None:
        for task in asyncio.all_tasks(self._loop):
            if task.get_name() == "launch":
                task.cancel()

    def _live(self) -> None:
        manager, log = None, self._folder / "log"
        try:
            manager = launch.manager_for(self._spec, self.kernel, self._folder)
            with log.open("ab") as output:
                start = manager.start_kernel(
                    env=dict(self.env), cwd=self._working_folder, stdout=output, stderr=output
                )
                self._loop.run_until_complete(self._loop.create_task(start, name="launch"))
            ending = self._serve(manager)
        except BaseException as error:
            ending = f"could not be launched ({describe(error)})"
        words = children.last_words(self._last_output(), self.env)
        self.death = WorkerDied(f"the worker {ending}" + (f". Its last output:\n{words}" if words else ""))
        try:
            if self._process:
                children.end_group(self._process.pid)
            if self._link:
                self._link.close(self.death)
            if not self._ready.done():
                self._ready.set_exception(self.death)
            if not self._stopping.is_set():
                self.on_death(self.death)
            if manager:
                with contextlib.suppress(Exception):  # the other side may be out of reach
                    release = (
                        manager.cleanup_resources() if self._process else manager.shutdown_kernel(now=True)
                    )
                    self._loop.run_until_complete(asyncio.wait_for(release, 30))
        finally:
            self._loop.close()
            children.remove_folder(self._folder)
            _running.discard(self)
            self._gone.set()

    def _serve(self, manager: Any) -> str:
        """Returns when the worker has ended, with a phrase that says how."""
        process = getattr(manager.provisioner, "process", None)
        if type(manager.provisioner).__name__ == "LocalProvisioner" and process:
            self._process = process
            children.own_group(process.pid)
            if self._stopping.is_set():
                children.signal_group(process.pid, signal.SIGKILL)
        self._link = Link(manager.get_connection_info(), None if self.shares_files else self._connection_lost)
        threading.Thread(target=self._greet, name="devwidget greeting", daemon=True).start()
        if self._process is None:
            self._lost.wait()
            return "ended, or the connection to it was lost"
        return children.ending(self._process.wait())

    def _connection_lost(self) -> None:
        self._lost.set()
        if self.group:  # a local program, such as ssh, that stands for the kernel
            children.signal_group(self.group, signal.SIGKILL)

    def _greet(self) -> None:
        link = self.link
        try:
            while not link.subscribed.is_set():  # what is published before the subscription is lost
                link.request("shell", link.session.msg("kernel_info_request", {})).result()
                link.subscribed.wait(0.02)
            reply = self._execute(_BECOME_WORKER)
            hello = self.call("hello") if reply["status"] == "ok" else {}
            if hello.get("protocol") != protocol.VERSION:
                raise DeviceError(self._mismatch(reply))
            self.pid = hello["pid"]
            if self._process and self.shares_files and hello["native_pipe"]:
                # Holding the pipe keeps what a dying worker wrote to it and had no time to read.
                with contextlib.suppress(OSError):
                    self._native_pipe = os.open(
                        f"/proc/{self.pid}/fd/{hello['native_pipe']}", os.O_RDONLY | os.O_NONBLOCK
                    )
            self._ready.set_result(None)
        except WorkerDied:
            pass  # the thread that saw it end reports it
        except Exception as error:
            if not self._ready.done():
                self._ready.set_exception(error)

    def _execute(self, code: str, expressions: Mapping[str, str] | None = None) -> Json:
        content = {"code": code, "silent": True, "user_expressions": expressions or {}}
        return (
            self.link.request("shell", self.link.session.msg("execute_request", content), listener=_drop)
            .result()
            .content
        )

    def _mismatch(self, reply: Json) -> str:
        python = self._execute("pass", _WHICH_PYTHON)["user_expressions"]["python"]["data"][
            "text/plain"
        ].strip("'")
        if reply["status"] == "ok":
            problem = "has a version of devwidget that speaks another protocol"
        elif "'devwidget'" in reply["evalue"]:
            problem = "does not have devwidget"
        else:
            problem = f"cannot load devwidget ({reply['ename']}: {reply['evalue']})"
        return f"that kernel {problem}. Install the same version there: {python} -m pip install PATH_TO_DEVWIDGET"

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
