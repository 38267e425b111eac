"""Every request gets one whole reply.

ipykernel sends none if an interrupt or an error strikes outside the user's code. A front end shrugs that
off, but a host would wait for good, and hold up every later cell.
"""

import functools
from collections.abc import Callable
from typing import Any

from ..core import interrupts, protocol
from .ipykernel import internals


def guarantee(kernel: Any) -> None:
    handlers, allow_interrupts = kernel.shell_handlers, kernel.pre_handler_hook
    kinds = {kind for kind in handlers if kind.endswith("_request")} - {"shutdown_request"}
    for kind in kinds:
        handlers[kind] = functools.partial(_handle, kernel.session, handlers[kind])

    def before_handler() -> None:
        if kernel.get_parent("shell")["header"]["msg_type"] not in kinds:  # _handle allows them itself
            allow_interrupts()

    kernel.pre_handler_hook, kernel.post_handler_hook = before_handler, interrupts.too_late


class _ReplyStream:
    def __init__(self, stream: Any) -> None:
        self._stream, self.used = stream, False

    def send_multipart(self, *args: Any, **options: Any) -> Any:
        interrupts.too_late()  # half a message would garble the next one too
        self.used = True
        return self._stream.send_multipart(*args, **options)

    def send_now(self) -> None:
        internals.send_now(self._stream)


async def _handle(
    session: Any, handler: Callable[..., Any], stream: Any, ident: Any, request: dict[str, Any]
) -> None:
    reply_stream = _ReplyStream(stream)
    try:
        with interrupts.raised():
            await internals.finish(handler(reply_stream, ident, request))
        if not reply_stream.used:
            raise ValueError("the request is malformed")
    except BaseException as error:
        interrupts.too_late()
        if not reply_stream.used:
            kind = request["header"]["msg_type"].removesuffix("_request") + "_reply"
            session.send(stream, kind, {**protocol.encode_error(error), "traceback": []}, request, ident)
        if not isinstance(error, KeyboardInterrupt):
            raise
