"""Reading a SQLite connection's content as it sees it, and making another connection see the same."""

import contextlib
import re
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

Row = tuple[Any, ...]
Definition = tuple[str, str, str]
"""A schema object's kind, its name, and the statement that creates it."""
Content = tuple[list[Definition], dict[str, list[Row]], int]
"""One database's definitions, each table's rows, and its `user_version`."""


def quoted(*names: str) -> str:
    return ".".join('"' + name.replace('"', '""') + '"' for name in names)


def ask(connection: sqlite3.Connection, statement: str, parameters: Sequence[Any] = ()) -> list[Row]:
    """Return a statement's rows, bypassing the user's factories and subclass."""
    with _plain_text(connection), contextlib.closing(sqlite3.Cursor(connection)) as cursor:
        return cursor.execute(statement, parameters).fetchall()


@contextlib.contextmanager
def _plain_text(connection: sqlite3.Connection) -> Iterator[None]:
    factory, connection.text_factory = connection.text_factory, str
    try:
        yield
    finally:
        connection.text_factory = factory


def definitions(connection: sqlite3.Connection, schema: str) -> list[Definition]:
    statement = (
        f"SELECT type, name, sql FROM {quoted(schema)}.sqlite_master WHERE sql NOT NULL ORDER BY rowid"
    )
    return [
        definition for definition in ask(connection, statement) if not definition[1].startswith("sqlite_stat")
    ]


def _columns(connection: sqlite3.Connection, schema: str, table: str) -> tuple[list[str], list[str]]:
    """Return a table's stored columns, and those among them that identify a row."""
    columns = ask(connection, f"PRAGMA {quoted(schema)}.table_xinfo({quoted(table)})")
    stored = [quoted(column[1]) for column in columns if not column[6]]
    try:
        ask(connection, f"SELECT _rowid_ FROM {quoted(schema, table)} LIMIT 0")
    except sqlite3.OperationalError:
        return stored, [quoted(column[1]) for column in columns if column[5]]
    return ["_rowid_", *stored], ["_rowid_"]


def _rows(connection: sqlite3.Connection, schema: str, table: str) -> list[Row]:
    # An expression has no declared type, so no converter runs.
    values = ", ".join(f"+{column}" for column in _columns(connection, schema, table)[0])
    return ask(connection, f"SELECT {values} FROM {quoted(schema, table)}")


def read(connection: sqlite3.Connection, schema: str) -> Content:
    defined = definitions(connection, schema)
    rows = {name: _rows(connection, schema, name) for kind, name, _ in defined if kind == "table"}
    return defined, rows, ask(connection, f"PRAGMA {quoted(schema)}.user_version")[0][0]


def write(connection: sqlite3.Connection, contents: Mapping[str, Content]) -> None:
    """Make databases match `contents` within the open transaction. No trigger fires, as each has already."""
    if not contents:
        return
    deferred = ask(connection, "PRAGMA defer_foreign_keys")[0][0]
    ask(connection, "PRAGMA defer_foreign_keys = 1")
    # A temporary trigger may watch a table of any database.
    goals = {"temp": definitions(connection, "temp")} | {
        name: content[0] for name, content in contents.items()
    }
    for schema, wanted in goals.items():
        for definition in reversed(definitions(connection, schema)):
            if definition[0] == "trigger" or (
                definition not in wanted and not definition[1].startswith("sqlite_")
            ):
                ask(connection, f"DROP {definition[0]} IF EXISTS {quoted(schema, definition[1])}")
    for schema, (wanted, tables, version) in contents.items():
        _create(connection, schema, [definition for definition in wanted if definition[0] == "table"])
        _write_rows(connection, schema, tables)
        if ask(connection, f"PRAGMA {quoted(schema)}.user_version") != [(version,)]:
            ask(connection, f"PRAGMA {quoted(schema)}.user_version = {version}")
    for schema, wanted in reversed(goals.items()):
        _create(connection, schema, wanted)
    ask(connection, f"PRAGMA defer_foreign_keys = {deferred}")


def _create(connection: sqlite3.Connection, schema: str, wanted: list[Definition]) -> None:
    present = {name for _, name, _ in definitions(connection, schema)}
    for _, name, statement in wanted:
        if name not in present and not name.startswith("sqlite_"):
            start = re.match(r"CREATE (UNIQUE )?\w+ ", statement)
            assert start, "SQLite stores each in this form"
            ask(connection, f"{start[0]}{quoted(schema)}.{statement[start.end() :]}")


def _lacking(rows: list[Row], others: list[Row]) -> list[Row]:
    """Return the rows that are not in `others`, telling 1 from 1.0 although Python calls them equal."""
    present = {(row, *map(type, row)) for row in others}
    return [row for row in rows if (row, *map(type, row)) not in present]


def _write_rows(connection: sqlite3.Connection, schema: str, tables: dict[str, list[Row]]) -> None:
    counters = {name: rows for name, rows in tables.items() if name == "sqlite_sequence" and rows}
    ordinary = {name: rows for name, rows in tables.items() if name != "sqlite_sequence"}
    for part in (ordinary, counters):  # inserting moves the counters
        # A foreign key's action may change tables that were right before.
        while sum(_delete_others(connection, schema, *table_and_rows) for table_and_rows in part.items()):
            pass
        for table, rows in part.items():
            columns = _columns(connection, schema, table)[0]
            places = ", ".join("?" * len(columns))
            statement = f"INSERT INTO {quoted(schema, table)} ({', '.join(columns)}) VALUES ({places})"
            if lacking := _lacking(rows, _rows(connection, schema, table)):
                sqlite3.Cursor(connection).executemany(statement, lacking)


def _delete_others(connection: sqlite3.Connection, schema: str, table: str, rows: list[Row]) -> int:
    columns, key = _columns(connection, schema, table)
    others = _lacking(_rows(connection, schema, table), rows)
    statement = f"DELETE FROM {quoted(schema, table)} WHERE " + " AND ".join(
        f"{column} = ?" for column in key
    )
    keys = [[row[columns.index(column)] for column in key] for row in others]
    return sqlite3.Cursor(connection).executemany(statement, keys).rowcount if keys else 0
