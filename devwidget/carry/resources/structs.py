"""The fields of CPython's own objects that Python code cannot read, or cannot set."""

import ctypes
import functools
import io
from typing import Any

_POINTER, _HEAD = ctypes.c_void_p, object.__basicsize__


class _Member(ctypes.Structure):
    _fields_ = (
        *(("name", _POINTER), ("type", ctypes.c_int), ("offset", ctypes.c_ssize_t)),
        *(("flags", ctypes.c_int), ("doc", _POINTER)),
    )


def set_read_only(value: object, base: type, name: str, to: object) -> None:
    """For an attribute that the C class `base` shows as a member."""
    # A descriptor has its class and two names, and then the member's definition.
    definition = _POINTER.from_address(id(vars(base)[name]) + _HEAD + 3 * ctypes.sizeof(_POINTER))
    member = _Member.from_buffer_copy(_Member.from_address(definition.value or 0))
    member.flags = 0
    ctypes.pythonapi.PyMember_SetOne(ctypes.py_object(value), ctypes.byref(member), ctypes.py_object(to))


def address_of(memory: object) -> int:
    """Also of memory that is read-only."""
    address, size = _POINTER(), ctypes.c_ssize_t()
    arguments = ctypes.py_object(memory), ctypes.byref(address), ctypes.byref(size)
    ctypes.pythonapi.PyObject_AsReadBuffer(*arguments)
    return address.value or 0


def _fields(kind: Any, names: str) -> list[tuple[str, Any]]:
    return [(name, kind) for name in names.split()]


class TextFields(ctypes.Structure):
    """A text file has read ahead of its user. While it is iterated, nothing else tells by how much."""

    _fields_ = (
        ("head", ctypes.c_char * _HEAD),
        *_fields(ctypes.c_int, "ok detached"),
        ("chunk_size", ctypes.c_ssize_t),
        *_fields(_POINTER, "buffer encoding encoder decoder readnl errors writenl"),
        *_fields(ctypes.c_bool, "line_buffering write_through readuniversal readtranslate writetranslate"),
        *_fields(ctypes.c_bool, "seekable has_read1 telling finalizing"),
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
        """Only into a field that is empty."""
        if value is not None:
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))
            setattr(self, name, id(value))


def text_fields(file: object) -> TextFields:
    return TextFields.from_address(id(file))


@functools.cache
def knows_text_fields() -> bool:
    """False for a Python that lays them out otherwise."""
    sample = io.TextIOWrapper(io.BytesIO("é\nabc\n".encode()), "utf-8")
    next(sample)
    fields = text_fields(sample)
    found = fields.buffer, fields.errors, fields.telling, fields.decoded_chars_used, fields.b2cratio
    return found == (id(sample.buffer), id(sample.errors), False, 2, 7 / 6)
