"""How the messages that a host and a worker add to the Jupyter protocol are encoded.

The messages themselves are in `worker/requests`, `worker/events.py` and `worker/handover.py`.
"""

import hashlib
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec

from . import errors

VERSION = 11
REQUEST, REPLY, EVENT = "devwidget_request", "devwidget_reply", "devwidget_event"
METADATA = "devwidget"
Json = dict[str, Any]


def encode(message: object) -> tuple[Json, list[memoryview]]:
    """A message's content and buffers. Only a field named `data` may hold bytes, and travels as a buffer."""
    body = msgspec.to_builtins(message, builtin_types=(memoryview,))
    has_data = isinstance(body, dict) and isinstance(body.get("data"), memoryview)
    buffers = [body.pop("data")] if has_data else []
    return {"body": body, "checksum": _checksum(buffers)}, buffers


def decode(kind: Any, content: Json, buffers: Sequence[Any] = ()) -> Any:
    if _checksum(buffers) != content["checksum"]:
        raise errors.DeviceError("the data did not arrive as it was sent")
    body = {**content["body"], "data": memoryview(buffers[0])} if buffers else content["body"]
    return msgspec.convert(body, kind, builtin_types=(memoryview,))


def _checksum(buffers: Iterable[Any]) -> str:
    """Return a checksum for the content to carry: Jupyter signs a message's content but not its buffers."""
    digest = hashlib.sha256()
    for buffer in buffers:
        digest.update(buffer)
    return digest.hexdigest()


def encode_error(error: BaseException) -> Json:
    content: Json = {"status": "error", "ename": type(error).__name__, "evalue": errors.describe(error)}
    if isinstance(error, errors.UnmovableVariables):
        content |= {"reasons": error.reasons, "too_large": error.too_large, "versions": error.versions}
    return content


def decode_error(content: Json) -> BaseException:
    if "reasons" in content:
        return errors.UnmovableVariables(content["reasons"], content["too_large"], content["versions"])
    error_types = (
        errors.FrozenError,
        errors.DeviceTimeout,
        errors.NoData,
        errors.ShortOfMemory,
        KeyboardInterrupt,
    )
    kinds = {error_type.__name__: error_type for error_type in error_types}
    return kinds.get(content["ename"], errors.DeviceError)(content["evalue"])
