"""The carrier of sqlite3, with its cursors and rows."""

import contextlib
import functools
import sqlite3
from collections.abc import Mapping
from typing import Any

from ...carry.api import LOADING, Alive, Packing, StateKey, blank, rebuilder
from ...carry.reducer_helpers import TableCarrier, built, on_release, refuse_in_call
from ...compat import sqlite as native
from ...core.platform.forks import in_fork
from .sqlite_connections import is_closed, reduce_connection, serves_this_thread, set_attributes, when_filled
from .sqlite_content import ask, quoted


class _UnreadRows:
    """The row factory of a cursor that has moved, until its rows are read or it runs another statement."""

    def __init__(self, cursor: sqlite3.Cursor, rows: list[Any]) -> None:
        self.factory: Any = cursor.row_factory
        self.description, self.rows = cursor.description, rows[::-1]

    def __call__(self, cursor: sqlite3.Cursor, row: Any) -> Any:
        if cursor.description is self.description:
            row = self.rows.pop()
        if cursor.description is not self.description or not self.rows:
            cursor.row_factory = self.factory
        return self.factory(cursor, row) if self.factory else row


def _unread_rows(cursor: Any) -> list[Any] | None:
    """Return a cursor's remaining rows without consuming them, or None if the cursor is closed."""

    def read() -> list[Any]:
        if not cursor.connection.in_transaction:
            ask(cursor.connection, "BEGIN")  # or the end of a statement with RETURNING would commit it
        cursor.row_factory = None
        return sqlite3.Cursor.fetchall(cursor)

    if is_closed(cursor.connection):
        return []
    if not serves_this_thread(cursor.connection):
        raise Alive("cursor of another thread")
    if not native.has_statement(cursor):
        try:
            return sqlite3.Cursor.fetchall(cursor)
        except sqlite3.ProgrammingError:
            return None
    if type(factory := cursor.row_factory) is _UnreadRows and cursor.description is factory.description:
        return factory.rows[::-1]
    try:
        return in_fork(read) if cursor.description else []
    except ChildProcessError:
        raise Alive("cursor whose rows cannot be read ahead") from None


def _reduce_cursor(cursor: Any, packing: Packing) -> Any:
    refuse_in_call(packing, "connection")
    if not native.CURSORS.works():
        raise Alive("cursor")
    factory = cursor.row_factory.factory if type(cursor.row_factory) is _UnreadRows else cursor.row_factory
    attributes = {"row_factory": factory, "arraysize": cursor.arraysize, **getattr(cursor, "__dict__", {})}
    results = {name: getattr(cursor, name) for name in ("description", "lastrowid", "rowcount")}
    rows = _unread_rows(cursor)
    # A statement that is under way would keep the connection's locks after it is closed.
    on_release(packing, functools.partial(sqlite3.Cursor.close, cursor), first=True)
    return built(_cursor, (type(cursor), cursor.connection), (attributes, results, rows), _finish_cursor)


@rebuilder("sqlite3.cursor")
def _cursor(kind: type, connection: sqlite3.Connection) -> Any:
    native.CURSORS.require()
    cursor = blank(kind)
    sqlite3.Cursor.__init__(cursor, connection)
    return cursor


@rebuilder("sqlite3.finish_cursor")
def _finish_cursor(cursor: sqlite3.Cursor, saved: tuple[Any, ...]) -> None:
    attributes, results, rows = saved
    set_attributes(cursor, attributes)

    def resume() -> None:
        if rows is None:
            sqlite3.Cursor.close(cursor)
        elif rows:  # as many rows of nothing, which the factory replaces
            counting = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n LIMIT ?) SELECT i FROM n"
            sqlite3.Cursor.execute(cursor, counting, [len(rows)])
        native.set_results(cursor, results)
        if rows:
            cursor.row_factory = _UnreadRows(cursor, rows)

    when_filled(cursor.connection, resume)


def _reduce_row(row: sqlite3.Row, packing: Packing) -> Any:
    return _row, (type(row), tuple(row.keys()), tuple(row))


@rebuilder("sqlite3.row")
def _row(kind: Any, names: tuple[str, ...], values: tuple[Any, ...]) -> Any:
    def describe() -> sqlite3.Cursor:
        columns = ", ".join(f"NULL AS {quoted(name)}" for name in names)
        with contextlib.closing(sqlite3.connect(":memory:")) as connection:
            return connection.execute(f"SELECT {columns} WHERE 0" if names else "")

    return sqlite3.Row.__new__(kind, LOADING.get().once(("columns", names), describe), values)


class SqliteCarrier(TableCarrier):
    def capture(self, shell: Any, variables: Mapping[str, object]) -> dict[StateKey, object]:
        added = {
            table: {
                key: function
                for key, function in getattr(sqlite3, table).items()
                if not str(getattr(function, "__module__", "")).startswith(("sqlite3.", "IPython."))
            }
            for table in ("adapters", "converters")
        }
        return (
            {StateKey("adapters", "sqlite3's adapters and converters"): added} if any(added.values()) else {}
        )

    def restore(self, key: StateKey, state: Any, shell: Any) -> None:
        sqlite3.converters.update(state["converters"])
        for (kind, _), adapter in state["adapters"].items():
            sqlite3.register_adapter(kind, adapter)


CARRIER = SqliteCarrier(
    {"sqlite3.Connection": reduce_connection, "sqlite3.Cursor": _reduce_cursor, "sqlite3.Row": _reduce_row}
)
