"""The connection to one worker kernel. One thread owns its sockets."""

import collections
import contextlib
import functools
import hmac
import json
import logging
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, InvalidStateError, ThreadPoolExecutor
from dataclasses import dataclass, field
from socket import AF_INET, IPPROTO_TCP, TCP_NODELAY, socketpair
from typing import Any

import zmq
from jupyter_client.session import DELIM, Session
from zmq.utils.monitor import recv_monitor_message

from ...core import debugger, interrupts, secret_values
from ...core.protocol import Json

_HEARTBEAT_MS, _SILENCE_MS = 1000, 8000
_WATCHED = ("shell", "control")
_LARGE = 1 << 20
_log = logging.getLogger(__name__)


@dataclass
class Message:
    """A message as it arrived. Its content, which may be huge, is decoded only on demand."""

    topics: list[bytes]
    frames: list[Any]
    """Header, parent, metadata and content, then the buffers."""
    prepared: Future[list[Any] | None] | None = None

    @functools.cached_property
    def header(self) -> Json:
        return self._decode(0)

    @functools.cached_property
    def parent(self) -> Json:
        return self._decode(1)

    @functools.cached_property
    def metadata(self) -> Json:
        return self._decode(2)

    @functools.cached_property
    def content(self) -> Json:
        return self._decode(3)

    @property
    def kind(self) -> str:
        return str(self.header["msg_type"])

    @property
    def buffers(self) -> list[Any]:
        return self.frames[4:]

    def _decode(self, index: int) -> Json:
        decoded: Json = json.loads(bytes(self.frames[index]).decode(errors="surrogateescape"))
        return decoded


Listener = Callable[[Message], None]


class _InterruptibleFuture(Future[Message]):
    def result(self, timeout: float | None = None) -> Message:
        interrupts.wait(self._is_done_within, timeout)
        return super().result(0)

    def _is_done_within(self, seconds: float) -> bool:
        with contextlib.suppress(TimeoutError):
            self.exception(seconds)
        return self.done()


@dataclass
class _Pending:
    """A request that waits for its reply, and perhaps for its idle status."""

    needs_idle: bool
    listener: Listener | None
    future: Future[Message] = field(default_factory=_InterruptibleFuture)
    reply: Message | None = None


class Link:
    def __init__(
        self,
        connection: Mapping[str, Any],
        listener: Listener,
        prepare: Callable[[Message], list[Any] | None],
        on_lost: Callable[[], None] | None = None,
    ) -> None:
        """Connect to a kernel.

        `listener` takes input requests, and what the worker publishes unless a request has its own.

        `prepare` runs on a large message while its signature is being checked, so it must have no effects.
        With `on_lost`, heartbeats watch the connection. libzmq answers them without the GIL.
        """
        key = connection["key"]
        self.session = Session(key=key.encode() if isinstance(key, str) else key)
        self.session.signature_scheme = connection.get("signature_scheme", "hmac-sha256")
        self._listener, self._prepare = listener, prepare
        self.subscribed = threading.Event()
        self.encrypted = bool(connection.get("curve_publickey"))
        self.breaks = 0
        """How often a watched connection has broken. What was under way at the time may be lost."""
        self._on_lost = on_lost
        self._connected: set[str] = set()
        self._pending: dict[str, _Pending] = {}
        self._tasks: collections.deque[Callable[[], object]] = collections.deque()
        self._lock = threading.RLock()
        self._ended: BaseException | None = None
        self._wake_read, self._wake_write = socketpair()  # on Windows, a poller takes no pipe
        self._wake_write.setblocking(False)
        if self._wake_write.family == AF_INET:  # or a single byte would wait for company
            self._wake_write.setsockopt(IPPROTO_TCP, TCP_NODELAY, 1)
        self._context: Any = zmq.Context()
        self._asks_for_password = False
        self._poller = zmq.Poller()
        self._readers: dict[Any, Callable[[], object]] = {}
        self._sockets = {
            name: self._connect(name, connection) for name in ("iopub", "stdin", "shell", "control")
        }
        self._watch(self._wake_read.fileno(), self._run_tasks)
        self._thread = debugger.unseen_thread("devwidget link", self._run)

    @property
    def connected(self) -> bool:
        """Whether the connection is up, which is known only with `on_lost`.

        After a break, the sockets connect again by themselves.
        """
        return len(self._connected) == len(_WATCHED)

    def _connect(self, channel: str, connection: Mapping[str, Any]) -> Any:
        socket = self._context.socket(zmq.SUB if channel == "iopub" else zmq.DEALER)
        socket.linger, socket.reconnect_ivl = 0, 10
        if channel == "iopub":
            socket.subscribe(b"")
            socket.rcvhwm = 16  # a backlog waits in the worker, whose cell made it
        else:
            socket.identity, socket.sndhwm = self.session.bsession, 0
        if server_key := connection.get("curve_publickey"):
            socket.curve_publickey, socket.curve_secretkey = zmq.curve_keypair()
            socket.curve_serverkey = server_key.encode() if isinstance(server_key, str) else server_key
        if self._on_lost:
            self._prepare_for_network(socket, channel)
        separator = ":" if connection["transport"] == "tcp" else "-"
        socket.connect(
            f"{connection['transport']}://{connection['ip']}{separator}{connection[channel + '_port']}"
        )
        self._watch(socket, lambda: self._receive(channel))
        return socket

    def _prepare_for_network(self, socket: Any, channel: str) -> None:
        socket.reconnect_ivl, socket.connect_timeout = 200, _SILENCE_MS
        socket.tcp_keepalive, socket.tcp_keepalive_idle = 1, 60  # routers forget idle connections
        if channel == "control":  # on the shell channel, a heartbeat would queue behind the variables
            socket.heartbeat_ivl, socket.heartbeat_timeout = _HEARTBEAT_MS, _SILENCE_MS
        if channel in _WATCHED:
            monitor = socket.get_monitor_socket(zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_DISCONNECTED)
            self._watch(monitor, functools.partial(self._note_connection, channel, monitor))

    def _note_connection(self, channel: str, monitor: Any) -> None:
        if recv_monitor_message(monitor)["event"] == zmq.EVENT_HANDSHAKE_SUCCEEDED:
            self._connected.add(channel)
        elif channel in self._connected:  # a tunnel accepts and drops connections until its kernel is up
            self._connected.remove(channel)
            self.breaks += 1
            if self._on_lost:
                self._on_lost()

    def request(
        self,
        channel: str,
        message: Json,
        *,
        buffers: Sequence[Any] = (),
        needs_idle: bool = False,
        listener: Listener | None = None,
    ) -> Future[Message]:
        """Send a request.

        With `needs_idle`, the reply is held back until all of the request's output has come.
        """
        pending = _Pending(needs_idle, listener)
        pending.future.set_running_or_notify_cancel()
        with self._lock:
            if self._ended:
                pending.future.set_exception(self._ended)
            else:
                self._pending[message["header"]["msg_id"]] = pending
                self.send(channel, message, buffers)
        return pending.future

    def send(self, channel: str, message: Json, buffers: Sequence[Any] = ()) -> None:
        if channel == "stdin" and self._asks_for_password and message["msg_type"] == "input_reply":
            secret_values.TYPED.add(str(message["content"].get("value", "")))
        frames = [*self.session.serialize(message), *buffers]
        self.call_soon(lambda: self._sockets[channel].send_multipart(frames, copy=not buffers))

    def call_soon(self, task: Callable[[], object]) -> None:
        """Run `task` on the link's thread."""
        with self._lock, contextlib.suppress(BlockingIOError):
            if not self._ended:
                self._tasks.append(task)
                self._wake_write.send(b".")

    def watch(self, socket: Any, reader: Callable[[], object] | None) -> None:
        """Have the link's thread read someone else's socket, or stop that."""
        self.call_soon(lambda: self._watch(socket, reader))

    def _watch(self, socket: Any, reader: Callable[[], object] | None) -> None:
        self._poller.register(socket, zmq.POLLIN if reader else 0)
        self._readers[socket] = reader or (lambda: None)

    def close(self, reason: BaseException) -> None:
        """Pass on what has already arrived, then fail every open request with `reason`."""
        with self._lock:
            if self._ended:
                return
            self._ended = reason
            with contextlib.suppress(BlockingIOError):
                self._wake_write.send(b".")
        self._thread.join()

    def _run(self) -> None:
        try:
            while not self._ended:
                for socket, _ in self._poller.poll():
                    self._logging_errors(self._readers[socket])
            while ready := [
                name for name, socket in self._sockets.items() if socket.poll(10 * (name == "iopub"))
            ]:
                self._logging_errors(lambda: self._receive(ready[0]))
        finally:
            self._context.destroy(linger=0)
            with self._lock:
                self._wake_read.close()
                self._wake_write.close()
                pending, self._pending = self._pending, {}
            for request in pending.values():
                if request.reply:
                    request.future.set_result(request.reply)
                else:
                    request.future.set_exception(self._ended or RuntimeError("the link failed"))

    @staticmethod
    def _logging_errors(step: Callable[[], object]) -> None:
        try:
            step()
        except Exception:
            _log.exception("devwidget could not pass on a message")

    def _run_tasks(self) -> None:
        self._wake_read.recv(4096)
        while self._tasks:
            self._logging_errors(self._tasks.popleft())

    def _receive(self, channel: str) -> None:
        parts = [frame.buffer for frame in self._sockets[channel].recv_multipart(copy=False)]
        start = next((place for place, part in enumerate(parts) if part == DELIM), len(parts))
        signed = parts[start + 2 : start + 6]
        if len(signed) < 4:
            return
        message = Message([bytes(part) for part in parts[:start]], parts[start + 2 :])
        if channel == "iopub" and len(signed[3]) > _LARGE:
            helper = ThreadPoolExecutor(1)
            message.prepared = helper.submit(self._prepare, message)
            helper.shutdown(wait=False)
        if not hmac.compare_digest(self.session.sign(signed), bytes(parts[start + 1])):
            return
        if channel == "stdin":
            self._asks_for_password = bool(message.content.get("password"))
        request_id = message.parent.get("msg_id", "")
        pending = self._pending.get(request_id)
        if channel in ("shell", "control"):
            if pending:
                pending.reply = message
        elif pending and message.kind == "status":
            pending.needs_idle &= message.content["execution_state"] != "idle"
        elif message.kind != "status" or message.parent.get("session") != self.session.session:
            (pending.listener if pending and pending.listener else self._listener)(message)
        if channel == "iopub":
            self.subscribed.set()
        if pending and pending.reply and not pending.needs_idle:
            del self._pending[request_id]
            with contextlib.suppress(InvalidStateError):
                pending.future.set_result(pending.reply)
