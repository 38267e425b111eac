"""The fields of an open text file. It has read ahead of its user, and nothing else tells by how much."""

import ctypes
import io
from typing import Any

from . import fields
from .tricks import self_test

_POINTER = ctypes.c_void_p


def _of_kind(kind: Any, names: str) -> list[tuple[str, Any]]:
    return [(name, kind) for name in names.split()]


class TextFields(ctypes.Structure):
    _fields_ = (
        ("head", ctypes.c_char * object.__basicsize__),
        *_of_kind(ctypes.c_int, "ok detached"),
        ("chunk_size", ctypes.c_ssize_t),
        *_of_kind(_POINTER, "buffer encoding encoder decoder readnl errors writenl"),
        *_of_kind(ctypes.c_bool, "line_buffering write_through readuniversal readtranslate writetranslate"),
        *_of_kind(ctypes.c_bool, "seekable has_read1 telling finalizing"),
        ("encodefunc", _POINTER),
        ("encoding_start_of_stream", ctypes.c_bool),
        ("decoded_chars", _POINTER),
        ("decoded_chars_used", ctypes.c_ssize_t),
        ("pending_bytes", _POINTER),
        ("pending_bytes_count", ctypes.c_ssize_t),
        ("snapshot", _POINTER),
        ("b2cratio", ctypes.c_double),
    )

    def get(self, name: str) -> Any:
        address = getattr(self, name)
        return ctypes.cast(address, ctypes.py_object).value if address else None

    def put(self, name: str, value: object) -> None:
        """Store an object in a field that is empty."""
        if value is not None:
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))
            setattr(self, name, id(value))


def fields_of(file: object) -> TextFields:
    return TextFields.from_address(id(file))


@self_test("the position of a text file", otherwise="an open text file becomes a placeholder")
def TEXT_FIELDS() -> bool:
    if ctypes.sizeof(TextFields) > io.TextIOWrapper.__basicsize__:
        return False
    content = "é\nabc\n"
    sample = io.TextIOWrapper(io.BytesIO(content.encode()), "utf-8", newline="\n")
    sample.readline()
    text_fields = fields_of(sample)
    names = ("buffer", "errors", "readnl", "decoded_chars", "snapshot", "encoder", "decoder")
    *plain, encoder, decoder = (fields.object_in(sample, getattr(text_fields, name)) for name in names)
    numbers = (
        text_fields.telling,
        text_fields.decoded_chars_used,
        text_fields.b2cratio,
        text_fields.chunk_size,
    )
    next(sample)
    return (
        plain == [sample.buffer, sample.errors, "\n", content, (0, content.encode())]
        and (encoder.encode("é"), decoder.decode(b"a")) == ("é".encode(), "a")
        and numbers == (True, 2, 7 / 6, sample._CHUNK_SIZE)  # type: ignore[attr-defined]
        and not text_fields.telling
    )
