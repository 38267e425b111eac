"""The messages that a host and a worker add to the Jupyter protocol."""

import hashlib
from collections.abc import Iterable
from typing import Any

from . import errors

VERSION = 2
REQUEST, REPLY, EVENT = "devwidget_request", "devwidget_reply", "devwidget_event"
METADATA = "devwidget"


def checksum(buffers: Iterable[Any]) -> str:
    """Jupyter signs a message's content but not its buffers, so the content carries this."""
    digest = hashlib.sha256()
    for buffer in buffers:
        digest.update(buffer)
    return digest.hexdigest()


def encode_error(error: BaseException) -> dict[str, Any]:
    return {"status": "error", "ename": type(error).__name__, "evalue": errors.describe(error)}


def decode_error(content: dict[str, Any]) -> errors.DeviceError:
    kinds = {kind.__name__: kind for kind in (errors.FrozenError, errors.DeviceTimeout)}
    return kinds.get(content["ename"], errors.DeviceError)(content["evalue"])
