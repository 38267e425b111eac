"""Moving SQLite connections. Uncommitted changes are written again, in a new connection's transaction."""

import contextlib
import functools
import os
import sqlite3
import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from ...carry.api import LOADING, Alive, Packing, blank, rebuilder
from ...carry.reducer_helpers import (
    Stays,
    built,
    find,
    locate,
    on_release,
    on_take_over,
    refuse_in_call,
    refuse_later_replay,
)
from ...compat import sqlite as native
from ...core.errors import DeviceError
from ...core.platform.forks import in_fork
from . import sqlite_content as content
from .sqlite_content import ask, quoted

_Connection = sqlite3.Connection
_PRAGMAS = (
    "analysis_limit automatic_index busy_timeout cell_size_check foreign_keys ignore_check_constraints "
    "legacy_alter_table read_uncommitted recursive_triggers reverse_unordered_selects temp_store "
    "trusted_schema wal_autocheckpoint"
)
_PRAGMAS_OF_EACH = "cache_size journal_mode locking_mode mmap_size secure_delete synchronous"
_USUAL_AUTOCOMMIT = -1
"""The default of `autocommit`, which is left out since Python 3.11 has no other value."""
_LARGEST_WITH_TRANSACTION = 256 << 20
_LARGEST_UNSPILLED = 1 << 20
"""A temporary database that is larger may have pages in a file, which a fork would share."""
_IN_MEMORY: weakref.WeakKeyDictionary[Packing, dict[int, _Connection]] = weakref.WeakKeyDictionary()


def _refusal(why: str) -> DeviceError:
    return DeviceError(f"its open transaction cannot follow, since {why}; commit it or roll it back")


def is_closed(connection: _Connection) -> bool:
    try:
        connection.total_changes  # noqa: B018
    except sqlite3.ProgrammingError:
        return True
    return False


def serves_this_thread(connection: _Connection) -> bool:
    try:
        sqlite3.Cursor(connection)
    except sqlite3.ProgrammingError:
        return False
    return True


def _pragma(connection: _Connection, name: str) -> Any:
    return next((row[0] for row in ask(connection, f"PRAGMA {name}")), None)


def _size(connection: _Connection, schema: str) -> int:
    pages, size = (_pragma(connection, f"{quoted(schema)}.{name}") for name in ("page_count", "page_size"))
    return int(pages * size)


def _callbacks(connection: _Connection) -> list[Stays]:
    """Return the user's functions and collations, as left behind: SQLite tells only their names."""

    def names(database: _Connection) -> set[str]:
        functions = {f"function {row[0]}" for row in ask(database, "PRAGMA function_list") if not row[1]}
        return functions | {f"collation {row[1]}" for row in ask(database, "PRAGMA collation_list")}

    with contextlib.closing(sqlite3.connect(":memory:")) as plain:
        added = sorted(names(connection) - names(plain))
    factories = connection.row_factory, connection.text_factory, *getattr(connection, "__dict__", {}).values()
    if any(function not in factories for function in native.callbacks(connection)):
        added.append("callback")
    return [Stays(f"SQL {name}") for name in added]


def _committed(
    connection: _Connection, files: dict[str, str], written: list[str]
) -> tuple[bytes | None, dict[str, Any]]:
    """Read the databases that have no file: the main one as an image, and the content of the others."""
    schemas = [name for name, path in files.items() if not path]

    def read() -> tuple[bytes | None, dict[str, Any]]:
        image = connection.serialize() if "main" in schemas and _size(connection, "main") else None
        return image, {name: content.read(connection, name) for name in schemas if name != "main"}

    def roll_back_and_read() -> tuple[bytes | None, dict[str, Any]]:
        ask(connection, "ROLLBACK")
        return read()

    if set(schemas).isdisjoint(written):
        return read()
    if any(files[name] for name in written):  # the fork would roll that file back for both processes
        raise _refusal("it has changed both a file and temporary tables")
    for name in schemas:
        is_in_memory = _pragma(connection, f"{quoted(name)}.journal_mode") == "memory"
        if not is_in_memory and _size(connection, name) > _LARGEST_UNSPILLED:
            raise _refusal("its temporary tables are too large")
    try:
        return in_fork(roll_back_and_read)
    except ChildProcessError:
        raise _refusal("the state before it cannot be read") from None


def _check(connection: _Connection, name: str, path: str, is_written: bool, packing: Packing) -> None:
    is_virtual = any(
        definition[2].startswith("CREATE VIRTUAL") for definition in content.definitions(connection, name)
    )
    if is_written and path:
        refuse_later_replay(packing)
    if is_written and is_virtual:
        raise _refusal("the database has virtual tables")
    if is_written and _size(connection, name) > _LARGEST_WITH_TRANSACTION:
        raise _refusal("the database is too large")
    if is_virtual and not path and name != "main":
        raise DeviceError(f"it has virtual tables in the temporary database {name}")
    if path and not os.path.exists(path):
        raise DeviceError(f"its database {path} has been moved or deleted")
    storage = None if path else native.storage(connection, name)
    if storage and _IN_MEMORY.setdefault(packing, {}).setdefault(storage, connection) is not connection:
        raise DeviceError("it shares a database in memory with another connection; close one of them")


def _refuse_savepoints(connection: _Connection) -> None:
    """Raise if there is a savepoint, whose state cannot be read without rolling back to it."""
    has_savepoint = native.has_savepoint(connection)
    if has_savepoint is None:
        raise _refusal("this build of SQLite does not show whether it has savepoints")
    if has_savepoint:
        raise _refusal("it has a savepoint that is not released")


def reduce_connection(connection: Any, packing: Packing) -> Any:
    attributes = {name: getattr(connection, name) for name in ("row_factory", "text_factory")}
    attributes |= getattr(connection, "__dict__", {})
    if is_closed(connection):
        return built(_closed, (type(connection),), attributes, set_attributes)
    refuse_in_call(packing, "connection")
    native.CONNECTIONS.require()
    if connection.in_transaction:
        _refuse_savepoints(connection)
    if not serves_this_thread(connection):
        if connection.in_transaction:
            raise _refusal("it belongs to another thread")
        raise Alive("connection of another thread")
    files = {name: path for _, name, path in ask(connection, "PRAGMA database_list")}
    written = [name for name in files if native.may_have_written(connection, name)]
    for name, path in files.items():
        _check(connection, name, path, name in written, packing)
    with ThreadPoolExecutor(1) as other_thread:
        is_shared = other_thread.submit(serves_this_thread, connection).result()
    file_pragmas = [
        f"{quoted(name)}.{pragma}"
        for name, path in files.items()
        if path
        for pragma in _PRAGMAS_OF_EACH.split()
    ]
    saved = {
        "files": {
            name: path and (locate(path), native.is_read_only(connection, name, path))
            for name, path in files.items()
        },
        "options": {"detect_types": native.detect_types(connection), "check_same_thread": not is_shared},
        "modes": {
            mode: getattr(connection, mode)
            for mode in ("isolation_level", "autocommit")
            if getattr(connection, mode, _USUAL_AUTOCOMMIT) != _USUAL_AUTOCOMMIT
        },
        "pragmas": {name: _pragma(connection, name) for name in (*_PRAGMAS.split(), *file_pragmas)},
        "query_only": _pragma(connection, "query_only"),
        "ignores_case": ask(connection, "SELECT 'a' LIKE 'A'")[0][0],
        "committed": _committed(connection, files, written),
        "uncommitted": {name: content.read(connection, name) for name in written},
        "in_transaction": connection.in_transaction,
        "last_row": ask(connection, "SELECT last_insert_rowid()")[0][0],
        "callbacks": _callbacks(connection),
    }
    on_release(packing, functools.partial(_Connection.close, connection))
    return built(_connection, (type(connection), saved), attributes, set_attributes)


@rebuilder("sqlite3.set_attributes")
def set_attributes(value: object, attributes: dict[str, Any]) -> None:
    for name, attribute in attributes.items():
        object.__setattr__(value, name, attribute)


@rebuilder("sqlite3.closed")
def _closed(kind: type) -> Any:
    connection = blank(kind)
    _Connection.__init__(connection, ":memory:")
    _Connection.close(connection)
    return connection


def _address(file: Any) -> str:
    """Return the URI of a database, in a mode that creates no file."""
    return f"{Path(find(file[0])).as_uri()}?mode={'ro' if file[1] else 'rw'}" if file else ":memory:"


@rebuilder("sqlite3.connection")
def _connection(kind: type, saved: dict[str, Any]) -> Any:
    native.CONNECTIONS.require()
    connection, addresses = blank(kind), {name: _address(file) for name, file in saved["files"].items()}
    _Connection.__init__(connection, addresses["main"], uri=True, isolation_level=None, **saved["options"])
    fill = functools.partial(_fill, connection, addresses, saved)
    if not any(saved["files"].values()):
        fill()
    elif not saved["uncommitted"] and "exclusive" not in saved["pragmas"].values():
        fill()
        ask(connection, "PRAGMA query_only = 1")
        on_take_over("a database", lambda: ask(connection, f"PRAGMA query_only = {saved['query_only']}"))
    else:  # the old process may hold a lock that keeps even readers out
        connection.set_authorizer(lambda *_: sqlite3.SQLITE_DENY)
        LOADING.get().once(("waits", id(connection)), lambda: connection)
        on_take_over(f"the database {addresses['main']}", fill, saved["uncommitted"])
    return connection


def when_filled(connection: _Connection, step: Callable[[], None]) -> None:
    if LOADING.get().once(("waits", id(connection)), lambda: None):
        on_take_over("a cursor", step)
    else:
        step()


def _fill(connection: _Connection, addresses: dict[str, str], saved: dict[str, Any]) -> None:
    connection.set_authorizer(None)
    image, temporary = saved["committed"]
    if image:  # by way of another connection, since a database that was deserialized cannot grow as far
        with contextlib.closing(sqlite3.connect(":memory:")) as scratch:
            scratch.deserialize(image)
            ask(connection, f"PRAGMA page_size = {_pragma(scratch, 'page_size')}")
            scratch.backup(connection)
    for name, address in addresses.items():
        if name not in ("main", "temp"):
            ask(connection, f"ATTACH ? AS {quoted(name)}", [address])
    for name, value in saved["pragmas"].items():
        if value != _pragma(connection, name):
            ask(connection, f"PRAGMA {name} = {value}")
    if not saved["ignores_case"]:
        ask(connection, "PRAGMA case_sensitive_like = 1")
    ask(connection, "BEGIN")
    content.write(connection, temporary)
    ask(connection, "COMMIT")
    for name, value in saved["modes"].items():  # which may commit, or begin
        setattr(connection, name, value)
    if saved["in_transaction"] and not connection.in_transaction:
        ask(connection, "BEGIN")
    content.write(connection, saved["uncommitted"])
    native.set_last_row(connection, saved["last_row"])
    ask(connection, f"PRAGMA query_only = {saved['query_only']}")
