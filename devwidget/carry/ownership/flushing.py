"""Flushing a file so that a failure, as on a full disk, leaves all that was written in its buffer.

Python's own `flush` drops whatever is on its way from one layer to the next at that moment.
"""

import contextlib
import io
from collections.abc import Iterator
from typing import Any

from ...compat import text_files
from ...core.errors import DeviceError
from ...core.walk import is_plumbing, reachable

CAN_GIVE_WAY = False  # see worker/giving_way.py


class Unwritten(DeviceError):
    """The text of a file cannot reach the disk."""


def flush(file: Any) -> None:
    with contextlib.ExitStack() as stack:
        for buffer in filter(_writes_to_disk, list(reachable(file, skip=is_plumbing))):
            stack.enter_context(_keeping_unwritten(buffer))
        if isinstance(file, io.TextIOWrapper) and text_files.TEXT_FIELDS.works():
            # Its own `flush` would let `tell` answer in the middle of an iteration, and wrongly.
            fields = text_files.fields_of(file)
            stack.callback(setattr, fields, "telling", fields.telling)
        file.flush()


def _writes_to_disk(layer: Any) -> bool:
    raw = layer.raw if issubclass(type(layer), io.BufferedWriter | io.BufferedRandom) else None
    return isinstance(raw, io.FileIO) and not raw.closed and raw.seekable()


@contextlib.contextmanager
def _keeping_unwritten(buffer: Any) -> Iterator[None]:
    """Hide write errors from the layers above a buffer. Afterwards put what failed back in it, and raise."""
    raw, write, unwritten = buffer.raw, buffer.raw.write, bytearray()
    failures: list[tuple[OSError, int]] = []

    def write_or_keep(data: Any) -> Any:
        if not failures:
            try:
                return write(data)
            except OSError as error:
                failures.append((error, raw.tell()))
        unwritten.extend(data)
        return len(data)

    earlier = dict(vars(raw))
    vars(raw)["write"] = write_or_keep
    try:
        yield
    finally:
        vars(raw).clear()
        vars(raw).update(earlier)
        for error, position in failures:
            raw.seek(position)
            base = io.BufferedRandom if isinstance(buffer, io.BufferedRandom) else io.BufferedWriter
            base.__init__(buffer, raw, len(unwritten) + io.DEFAULT_BUFFER_SIZE)
            buffer.write(unwritten)
            raise Unwritten(
                f"{raw.name} cannot be written ({error.strerror}). What has yet to reach it is still in its "
                "buffer, so make room and try again"
            )
