"""What SQLite knows of a connection, and the sqlite3 module does not tell."""

import contextlib
import ctypes
import functools
import sqlite3
import sys
from typing import Any

from ...core.platform import descriptors, machine

# Where Python has SQLite built in, its functions may be hidden.
_LIBRARY = machine.library_behind(sys.modules["_sqlite3"], "sqlite3")
_FILE_POINTER, _WRITING = 7, 2
_WORD, _MOST_BYTES = ctypes.sizeof(ctypes.c_void_p), 1024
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


def _call(name: str, connection: sqlite3.Connection, *arguments: Any) -> int | None:
    function = getattr(_LIBRARY, f"sqlite3_{name}", None)
    database = ctypes.c_void_p(_Connection.from_address(id(connection)).database)
    return function(database, *arguments) if function else None


def detect_types(connection: sqlite3.Connection) -> int:
    return int(_Connection.from_address(id(connection)).detect_types)


def is_read_only(connection: sqlite3.Connection, schema: str, path: str) -> bool:
    answer = _call("db_readonly", connection, schema.encode())
    return descriptors.is_only_read(path) if answer is None else answer == 1


def may_have_written(connection: sqlite3.Connection, schema: str) -> bool:
    """Within the open transaction."""
    return connection.in_transaction and _call("txn_state", connection, schema.encode()) in (None, _WRITING)


def storage(connection: sqlite3.Connection, schema: str) -> int | None:
    """The same for connections that share a database in memory."""
    address = ctypes.c_void_p()
    _call("file_control", connection, schema.encode(), _FILE_POINTER, ctypes.byref(address))
    return address.value


def has_savepoint(connection: sqlite3.Connection) -> bool | None:
    """Whether a connection has a savepoint, or None if that cannot be told."""
    offset = _savepoints_offset()
    return None if offset is None else _is_set(connection, offset)


@functools.cache
def _savepoints_offset() -> int | None:
    """Where SQLite's own record of a connection points to its savepoints, which no call lists.

    That differs between versions, so it is found by trial: it is the word that is set in just those samples
    that have a savepoint.
    """
    with contextlib.ExitStack() as stack:
        samples = {}
        for script, expected in _SAMPLES.items():
            sample = stack.enter_context(contextlib.closing(sqlite3.connect(":memory:")))
            sample.executescript(script)
            samples[sample] = expected
        for offset in range(0, _call("msize", sample) or _MOST_BYTES, _WORD):
            if all(_is_set(sample, offset) == expected for sample, expected in samples.items()):
                return offset
    return None


def _is_set(connection: sqlite3.Connection, offset: int) -> bool:
    record = _Connection.from_address(id(connection)).database
    return bool(ctypes.c_void_p.from_address(record + offset).value)


def set_last_row(connection: sqlite3.Connection, row: int) -> None:
    _call("set_last_insert_rowid", connection, ctypes.c_int64(row))
