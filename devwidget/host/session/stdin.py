"""What the front end sends on stdin.

That is more than the answers to `input_request`. Colab's kernel asks in a published message of a kind of its
own, and then polls the socket.
"""

import contextlib
import functools
import threading
from typing import Any

import zmq

from ...core import protocol
from ..processes.link import Link, Message
from ..processes.worker import WorkerProcess

_LET_GO_SECONDS = 2
_KNOWN_KINDS = (
    *("stream", "display_data", "update_display_data", "clear_output", "execute_input", "execute_result"),
    *("error", "status", "comm_open", "comm_msg", "comm_close", "debug_event", "iopub_welcome"),
    *("shutdown_reply", "input_request", protocol.EVENT),
)


class Answers:
    """Directs the stdin socket to its one reader: a worker's link, or else the host's own cells."""

    def __init__(self, kernel: Any) -> None:
        self._kernel = kernel
        self._worker: WorkerProcess | None = None
        self._lock = threading.Lock()

    def direct_to(self, worker: WorkerProcess | None) -> None:
        socket = self._kernel.stdin_socket
        with self._lock:
            old, self._worker = self._worker, worker
            if old is worker:
                return
            if old and old.death is None:
                has_let_go = threading.Event()
                old.link.watch(socket, None)
                old.link.call_soon(has_let_go.set)
                has_let_go.wait(_LET_GO_SECONDS)
            if worker:
                # Each process numbers its questions anew, so a late answer could pass for another's.
                discard_late(socket)
                worker.link.watch(socket, functools.partial(self._pass_on, worker.link))

    def _pass_on(self, link: Link) -> None:
        with contextlib.suppress(ValueError):  # a kernel, too, overlooks what is not signed
            _, answer = self._kernel.session.recv(self._kernel.stdin_socket, zmq.NOBLOCK)
            if answer:
                link.send("stdin", answer, answer["buffers"])

    def ask_for(self, worker: WorkerProcess, question: Message) -> None:
        """Publish the question of a setup cell.

        Its worker is not the notebook's yet, and knows no request of the front end.
        """
        kernel = self._kernel
        self.direct_to(worker)
        kernel.session.send(
            kernel.iopub_socket,
            question.kind,
            question.content,
            kernel.get_parent("shell"),
            metadata=question.metadata,
            buffers=question.buffers,
        )


def may_be_question(message: Message) -> bool:
    """Whether a published message is of a kind that neither Jupyter nor devwidget has."""
    return message.kind not in _KNOWN_KINDS


def discard_late(socket: Any) -> None:
    while socket.poll(0):
        socket.recv_multipart()
