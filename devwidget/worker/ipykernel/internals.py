"""The private parts of ipykernel that devwidget uses, but for those of its debugger."""

import contextlib
import functools
import inspect
import logging
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

from ...core.errors import DeviceError
from ...core.patches import Patches
from ...core.platform.lasting_children import can_be_ended

_OF_KERNEL = (
    *("shell_handlers", "control_handlers", "finish_metadata", "_publish_status", "_abort_queues"),
    *("_parent_ident", "_input_request"),
)
_OF_OUTPUT = {
    "IOPubThread": ("_setup_pipe_in", "_setup_pipe_out", "_handle_pipe_msg"),
    "OutStream": ("_watch_pipe_fd", "_flush"),
}
"""The private names of ipykernel's output classes.

hardening.py needs them to keep a worker off TCP ports and to save its last words, and `skip_empty_flushes` to
tell that text is being sent.
"""


def check_relay_support(kernel: Any) -> None:
    from ipykernel import iostream

    needed = [(kernel, name) for name in _OF_KERNEL]
    needed += [
        (getattr(iostream, owner, None), name) for owner, names in _OF_OUTPUT.items() for name in names
    ]
    if missing := [name for owner, name in needed if not hasattr(owner, name)]:
        raise DeviceError(
            f"This version of ipykernel lacks {', '.join(missing)}, so devwidget cannot switch in it. "
            "Status and warnings still work. To switch, run: pip install 'ipykernel>=6.17,<8'"
        )


async def finish(handling: object) -> None:
    """Wait for what a handler returned. Only some of ipykernel's handlers are coroutines."""
    if inspect.isawaitable(handling):
        await handling


def abort_queued_cells(kernel: Any, subshell: str | None) -> None:
    takes_subshell = inspect.signature(kernel._abort_queues).parameters
    kernel._abort_queues(*([subshell] if takes_subshell else []))


def requester(kernel: Any) -> Any:
    """Return the routing identity of the client whose request is being handled."""
    return kernel._parent_ident["shell"]


def filter_status(kernel: Any, allow: Callable[[str, dict[str, Any]], bool], patches: Patches) -> None:
    """Let `allow` decide, from the state and the shell request, whether a status is published."""
    publish = kernel._publish_status

    def filtered(status: str, channel: str, parent: dict[str, Any] | None = None) -> None:
        if channel != "shell" or allow(status, parent or kernel.get_parent("shell")):
            publish(status, channel, parent)

    patches.set(kernel, "_publish_status", filtered)


@contextlib.contextmanager
def watching_requests(kernel: Any) -> Iterator[Callable[[float], bool]]:
    """Give a function with which another thread waits for a request while the main thread is busy."""
    channel = getattr(kernel, "shell_channel_thread", None)
    patches = Patches()
    in_subshell = threading.Event()
    stream = (
        channel.manager.get_shell_channel_to_subshell_pair(None).to_stream if channel else kernel.shell_stream
    )

    def note_subshell(state: str, request: dict[str, Any]) -> bool:
        if state == "busy":
            in_subshell.set()
        return True

    def has_come(seconds: float) -> bool:
        if lock := getattr(kernel, "_main_asyncio_lock", None):
            is_queued = bool(lock._waiters)
        else:
            is_queued = not kernel.msg_queue.empty()
        return is_queued or in_subshell.is_set() or bool(stream.socket.poll(seconds * 1000))

    filter_status(kernel, note_subshell, patches)
    try:
        yield has_come
    finally:
        patches.undo()
        stream._rebuild_io_state()  # polling has used up the socket's one signal to the event loop


def send_now(stream: Any) -> None:
    """Flush a reply, which before ipykernel 7 waits for the event loop."""
    import zmq

    if hasattr(stream, "flush"):
        stream.flush(zmq.POLLOUT)


def skip_execute_sleep(kernel: Any) -> None:
    """Skip the pause that lets output overtake the reply. A host waits for the idle status instead."""
    kernel._execute_sleep = 0.0


def skip_empty_flushes(has_all_output: Callable[[], bool], patches: Patches) -> None:
    """Skip the four waits for the output thread after a cell, when there is nothing to send.

    Those waits also let native code's output arrive, so they are skipped only while `has_all_output` is true.
    """
    from ipykernel.iostream import OutStream

    original = OutStream.flush
    sending: list[Any] = []

    def note_sending(send: Callable[[Any], None], stream: Any) -> None:
        sending.append(stream)
        try:
            send(stream)
        finally:
            sending.remove(stream)

    def has_unsent_text(stream: Any) -> bool:
        # The output thread clears the flag before it sends, so read the flag first and `sending` second.
        return getattr(stream, "_flush_pending", True) or stream in sending

    @functools.wraps(original)
    def flush(stream: Any) -> None:
        is_routine = sys._getframe(1).f_code.co_qualname in (
            "Kernel.execute_request",
            "Kernel.dispatch_shell",
        )
        if not (is_routine and has_all_output()) or has_unsent_text(stream):
            original(stream)

    patches.wrap(OutStream, "_flush", note_sending)
    patches.set(OutStream, "flush", flush)


def skip_unread_log(kernel: Any) -> None:
    """Skip the debug records of each request, if the log's handlers would throw them away."""
    if all(handler.level > logging.DEBUG for handler in kernel.log.handlers):
        kernel.log.debug = lambda *_, **__: None


def skip_announcements(kernel: Any) -> None:
    """Skip the worker's announcement of each request, since the host makes its own."""

    def is_needed(state: str, request: dict[str, Any]) -> bool:
        return state != "busy" or not request["header"]["msg_type"].endswith("_request")

    kernel._publish_execute_input = lambda *_: None
    filter_status(kernel, is_needed, Patches())


def overlook_lasting_children(kernel: Any) -> None:
    """Keep a shutdown from waiting for a child that does not go, and so missing the exit handlers."""
    if children := getattr(kernel, "_process_children", None):
        kernel._process_children = lambda: list(filter(can_be_ended, children()))


def protect_output_thread(kernel: Any) -> None:
    """Replace the output thread's `is_alive`.

    Before Python 3.13, an interrupt inside it marks the thread as ended, and output gets garbled.
    """
    if thread := getattr(kernel.iopub_thread, "thread", None):
        # Not `threading.enumerate()`, from which a debugger hides this thread.
        thread.is_alive = lambda: vars(threading)["_active"].get(thread.ident) is thread


def queue_more_output(kernel: Any) -> None:
    """Raise zmq's limit of 1,000 queued messages, since a worker's backlog reaches the host at once."""
    import zmq

    thread = kernel.iopub_thread
    thread.schedule(lambda: thread.socket.setsockopt(zmq.SNDHWM, 100_000))


def keep_all_output(kernel: Any) -> None:
    """Wait for a slow host rather than drop output, or the idle status that the host waits for."""
    import zmq

    thread = kernel.iopub_thread
    thread.schedule(lambda: thread.socket.setsockopt(zmq.XPUB_NODROP, 1))


def cell_folder() -> str:
    from ipykernel import compiler

    return str(compiler.get_tmp_directory())


def use_cell_folder(folder: str) -> None:
    """Put the cells' files in this folder.

    The debugger knows a cell by its path, which holds a process id. Breakpoints need it to last.
    """
    for name in ("ipykernel.compiler", "ipykernel.debugger"):
        if name in sys.modules:
            vars(sys.modules[name])["get_tmp_directory"] = lambda: folder


def native_pipe() -> int | None:
    """Return the descriptor from which ipykernel reads what C code writes to stderr."""
    return getattr(sys.stderr, "_fid", None)
