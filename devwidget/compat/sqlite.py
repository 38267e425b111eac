"""What SQLite knows of a connection, and the sqlite3 module does not tell."""

import contextlib
import ctypes
import functools
import gc
import mmap
import sqlite3
import sys
import types
from typing import Any

from ..core.platform import descriptors, machine
from . import fields
from .members import set_read_only
from .tricks import self_test

# Where Python has SQLite built in, its functions may be hidden.
_LIBRARY = machine.library_behind(sys.modules["_sqlite3"], "sqlite3")
_FILE_POINTER, _WRITING = 7, 2
_MOST_BYTES, _MOST_TRIES = 1024, 100
_SAMPLES = {
    "BEGIN": False,
    "BEGIN; CREATE TABLE t(x)": False,
    "BEGIN; SAVEPOINT a; CREATE TABLE t(x); ROLLBACK TO a; RELEASE a": False,
    "SAVEPOINT a; CREATE TABLE t(x); COMMIT; BEGIN": False,
    "SAVEPOINT a": True,
    "BEGIN; SAVEPOINT a": True,
    "BEGIN; SAVEPOINT a; CREATE TABLE t(x); ROLLBACK TO a": True,
    "SAVEPOINT a; SAVEPOINT b; CREATE TABLE t(x); RELEASE b": True,
}
"""Whether each script leaves a savepoint."""


class _Connection(ctypes.Structure):
    _fields_ = (
        ("head", ctypes.c_char * object.__basicsize__),
        ("database", ctypes.c_void_p),
        ("module", ctypes.c_void_p),
        ("detect_types", ctypes.c_int),
    )


def _handle(connection: sqlite3.Connection) -> int:
    """The address of SQLite's own record of a connection."""
    return _Connection.from_address(id(connection)).database or 0


def _call(name: str, connection: sqlite3.Connection, *arguments: Any) -> int | None:
    function = getattr(_LIBRARY, f"sqlite3_{name}", None)
    return function(ctypes.c_void_p(_handle(connection)), *arguments) if function else None


@self_test("the state of a sqlite3 connection", otherwise="an open one stops a switch")
def CONNECTIONS() -> bool:
    if ctypes.sizeof(_Connection) > sqlite3.Connection.__basicsize__:
        return False
    with contextlib.closing(sqlite3.connect(":memory:", detect_types=0x5A5A)) as closed:
        handle, objects = _handle(closed), set(map(id, gc.get_referents(closed)))
    # The handle is the word that is no object, and that closing clears. Only then may SQLite be given it.
    if handle < mmap.PAGESIZE or handle in objects or _handle(closed) or detect_types(closed) != 0x5A5A:
        return False
    with contextlib.closing(sqlite3.connect(":memory:")) as sample:
        sample.execute("BEGIN")
        sample.set_trace_callback(id)
        return _call("get_autocommit", sample) in (0, None) and id in callbacks(sample)


def callbacks(connection: sqlite3.Connection) -> list[object]:
    """The functions that a connection holds, such as its factories and its trace callback."""
    code = types.FunctionType | types.MethodType | types.BuiltinFunctionType
    return [part for part in gc.get_referents(connection) if isinstance(part, code)]


def has_statement(cursor: sqlite3.Cursor) -> bool:
    """Whether a cursor may have rows left, which reading would take from it."""
    return any(type(part).__name__ == "Statement" for part in gc.get_referents(cursor))


def set_results(cursor: sqlite3.Cursor, results: dict[str, Any]) -> None:
    for name, value in results.items():
        set_read_only(cursor, sqlite3.Cursor, name, value)


@self_test("the state of a sqlite3 cursor", otherwise="a cursor becomes a placeholder")
def CURSORS() -> bool:
    results = {"description": (("name", *[None] * 6),), "lastrowid": 41, "rowcount": 42}
    with contextlib.closing(sqlite3.connect(":memory:")) as connection:
        fresh, reading = connection.cursor(), connection.execute("SELECT 1 UNION SELECT 2")
        set_results(fresh, results)
        is_set = {name: getattr(fresh, name) for name in results} == results
        return is_set and has_statement(reading) and not has_statement(fresh)


def detect_types(connection: sqlite3.Connection) -> int:
    return int(_Connection.from_address(id(connection)).detect_types)


def is_read_only(connection: sqlite3.Connection, schema: str, path: str) -> bool:
    answer = _call("db_readonly", connection, schema.encode())
    return descriptors.is_only_read(path) if answer is None else answer == 1


def may_have_written(connection: sqlite3.Connection, schema: str) -> bool:
    """Whether the open transaction may have written to a schema."""
    return connection.in_transaction and _call("txn_state", connection, schema.encode()) in (None, _WRITING)


def storage(connection: sqlite3.Connection, schema: str) -> int | None:
    """Return the address of a schema's storage, which connections to one database in memory share."""
    address = ctypes.c_void_p()
    _call("file_control", connection, schema.encode(), _FILE_POINTER, ctypes.byref(address))
    return address.value


def has_savepoint(connection: sqlite3.Connection) -> bool | None:
    """Whether a connection has a savepoint, or None if that cannot be told."""
    offset = _savepoints_offset() if SAVEPOINTS.works() else None
    return None if offset is None else _is_set(connection, offset)


@self_test("the savepoints of a sqlite3 connection", otherwise="an open transaction stops a switch")
def SAVEPOINTS() -> bool:
    return CONNECTIONS.works() and _savepoints_offset() is not None


@functools.cache
def _savepoints_offset() -> int | None:
    """Where SQLite's own record of a connection points to its savepoints, which no call lists.

    That differs between versions, so it is found by trial: it is the word that is set in just those samples
    that have a savepoint.
    """
    with contextlib.ExitStack() as stack:
        samples = {}
        for script, expected in _SAMPLES.items():
            sample = _readable_sample(stack)
            sample.executescript(script)
            samples[sample] = expected
        for offset in range(0, _call("msize", sample) or _MOST_BYTES, fields.WORD):
            if all(_is_set(sample, offset) == expected for sample, expected in samples.items()):
                return offset
    return None


def _readable_sample(stack: contextlib.ExitStack) -> sqlite3.Connection:
    """A new connection, of whose record the size is known, or else the first `_MOST_BYTES` are mapped."""
    for _ in range(_MOST_TRIES):
        sample = stack.enter_context(contextlib.closing(sqlite3.connect(":memory:")))
        if _call("msize", sample) or _handle(sample) % mmap.PAGESIZE + _MOST_BYTES <= mmap.PAGESIZE:
            return sample
    raise LookupError("each record lies at the end of a page")


def _is_set(connection: sqlite3.Connection, offset: int) -> bool:
    return bool(ctypes.c_void_p.from_address(_handle(connection) + offset).value)


def set_last_row(connection: sqlite3.Connection, row: int) -> None:
    _call("set_last_insert_rowid", connection, ctypes.c_int64(row))
