"""Changing ipykernel, before it starts, into a local worker."""

import contextlib
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ...core.patches import Patches
from ...core.platform import files

_NATIVE_OUTPUT_SECONDS = 0.01  # a child that writes without end must not hold up the cell
_STEP_SECONDS = 0.0002
_native_pipes: list[files.LoggedPipe] = []


def wait_for_native_output() -> bool:
    """Wait briefly for what was written to descriptors 1 and 2 to reach their streams.

    Return whether it has.
    """
    deadline = time.monotonic() + _NATIVE_OUTPUT_SECONDS
    while not all(pipe.is_drained() for pipe in _native_pipes):
        if time.monotonic() > deadline:
            return False
        time.sleep(_STEP_SECONDS)
    return bool(_native_pipes)


def harden_worker(folder: Callable[[], Path]) -> None:
    """Change ipykernel. `folder` returns the worker's private folder, which a template does not know yet."""
    import zmq
    from ipykernel.iostream import IOPubThread, OutStream
    from zmq.eventloop.zmqstream import ZMQStream

    # Forked children send their output to a TCP port, unless it is replaced with a private socket.
    def address() -> str:
        return "{transport}://{ip}".format(**files.private_transport(folder() / "forks"))

    def listen_to_forks(thread: Any) -> None:
        if not hasattr(os, "fork"):
            thread._pipe_flag = False
            return
        thread._pipe_uuid = os.urandom(16)
        socket = thread.socket.context.socket(zmq.PULL)
        socket.linger = 0
        socket.bind(address())
        thread._pipe_in = ZMQStream(socket, thread.io_loop)
        thread._pipe_in.on_recv(thread._handle_pipe_msg)

    def connect_from_fork(thread: Any) -> tuple[Any, Any]:
        context: Any = zmq.Context()
        socket = context.socket(zmq.PUSH)
        socket.linger = 3000
        socket.connect(address())
        return context, socket

    def watch_through_log(watch_directly: Any, stream: Any) -> None:
        # A runtime's last words reach the log without the GIL, which an aborting thread never gives up.
        _native_pipes.append(pipe := files.LoggedPipe(stream._fid, folder() / f"native-{stream.name}"))
        try:
            with contextlib.suppress(ValueError):  # the stream is closed
                for data in pipe:
                    if not stream._should_watch:
                        return
                    stream.write(data.decode(errors="replace"))
        finally:
            _native_pipes.remove(pipe)
        watch_directly(stream)

    patches = Patches()
    patches.set(IOPubThread, "_setup_pipe_in", listen_to_forks)
    patches.set(IOPubThread, "_setup_pipe_out", connect_from_fork)
    patches.wrap(OutStream, "_watch_pipe_fd", watch_through_log)
