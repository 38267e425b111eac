"""Setting an attribute that a C class shows as a read-only member, through the stable ABI."""

import ctypes
import itertools

from .tricks import self_test

_MEMBERS_SLOT, _READ_ONLY = 72, 1


class _Member(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("type", ctypes.c_int),
        ("offset", ctypes.c_ssize_t),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_void_p),
    )


def _definition(base: type, name: str) -> _Member:
    get_slot = ctypes.PYFUNCTYPE(ctypes.POINTER(_Member), ctypes.py_object, ctypes.c_int)
    table = get_slot(("PyType_GetSlot", ctypes.pythonapi))(base, _MEMBERS_SLOT)
    for member in itertools.takewhile(lambda member: member.name, table or ()):
        if member.name == name.encode() and object.__basicsize__ <= member.offset < base.__basicsize__:
            return _Member.from_buffer_copy(member)
    raise AttributeError(f"{base.__name__}.{name} is no member in this version of Python")


def set_read_only(value: object, base: type, name: str, to: object) -> None:
    member = _definition(base, name)
    member.flags &= ~_READ_ONLY
    ctypes.pythonapi.PyMember_SetOne(ctypes.py_object(value), ctypes.byref(member), ctypes.py_object(to))


@self_test("the line number of a csv reader", otherwise="a csv reader becomes a placeholder")
def LINE_NUMBERS() -> bool:
    import csv

    sample = csv.reader(["a,b"])
    set_read_only(sample, type(sample), "line_num", 41)
    return (next(sample), sample.line_num) == (["a", "b"], 42)
