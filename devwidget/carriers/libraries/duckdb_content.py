"""Reading what a DuckDB connection holds besides its committed databases, and giving that to another."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ...core.errors import DeviceError

CAN_GIVE_WAY = False  # see worker/giving_way.py

Definitions = dict[tuple[str, str], str]
"""By an object's kind and full name, the statement that creates it."""
Rows = tuple[bytes, Any]
"""A table's rows as a Parquet file, and the table's fingerprint."""
_KINDS = {"sequence": "sequences", "table": "tables", "view": "views", "index": "indexes"}


def quoted(*names: str) -> str:
    return ".".join('"' + name.replace('"', '""') + '"' for name in names)


def literal(text: object) -> str:
    return "'" + str(text).replace("'", "''") + "'"


def ask(connection: Any, statement: str) -> list[Any]:
    """Return a statement's rows. Unlike `execute`, this leaves the connection's own result alone."""
    relation = connection.sql(statement)
    return [] if relation is None else list(relation.fetchall())


@contextlib.contextmanager
def scratch_file(content: bytes | None = None) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "scratch")
        if content is not None:
            path.write_bytes(content)
        yield path


def definitions(connection: Any, *, temporary: bool) -> Definitions:
    statements: Definitions = {}
    for kind, function in _KINDS.items():
        not_built_in = "NOT internal" if kind in ("table", "view") else "true"
        columns = f"database_name, schema_name, {kind}_name, sql"
        where = f"{not_built_in} AND (database_name = 'temp') = {temporary}"
        statement = f"SELECT {columns} FROM duckdb_{function}() WHERE {where} ORDER BY {kind}_oid"
        statements |= {(kind, quoted(*names)): sql for *names, sql in ask(connection, statement)}
    return statements


def fingerprint(connection: Any, table: str) -> Any:
    return ask(connection, f"SELECT count(*), sum(hash(one_row)) FROM {table} AS one_row")


def read_rows(connection: Any, table: str) -> Rows:
    """Read a table's rows as text, since Parquet lacks some of DuckDB's types."""
    with scratch_file() as path:
        ask(connection, f"COPY (SELECT COLUMNS(*)::VARCHAR FROM {table}) TO {literal(path)} (FORMAT parquet)")
        return path.read_bytes(), fingerprint(connection, table)


def write(connection: Any, created: Definitions, tables: dict[str, Rows]) -> None:
    for statement in created.values():
        ask(connection, statement)
    for table, (content, expected) in tables.items():
        with scratch_file(content) as path:
            ask(connection, f"DELETE FROM {table}")
            ask(connection, f"INSERT INTO {table} FROM read_parquet({literal(path)})")
        if fingerprint(connection, table) != expected:
            raise DeviceError(f"the table {table} does not come back as it was")


def uncommitted(connection: Any, outsider: Any) -> tuple[Definitions, dict[str, Rows]]:
    """Return what the open transaction has created, and the rows of the tables that it has changed."""
    now, before = (definitions(viewer, temporary=False) for viewer in (connection, outsider))
    created = {key: sql for key, sql in now.items() if key not in before}
    changed = [
        name
        for kind, name in now
        if kind == "table"
        and ((kind, name) in created or fingerprint(connection, name) != fingerprint(outsider, name))
    ]
    other_counts = "SELECT count(*) FROM duckdb_schemas() UNION ALL SELECT count(*) FROM duckdb_types()"
    other_counts += " UNION ALL SELECT count(*) FROM duckdb_functions() WHERE NOT internal"
    current_schema = quoted(*ask(connection, "SELECT current_database(), current_schema()")[0])
    foreign_keys = "FROM duckdb_constraints() WHERE constraint_type = 'FOREIGN KEY'"
    obstacles = {
        "it has altered or dropped something": any(now.get(key) != sql for key, sql in before.items()),
        "it has made a schema, a type or a macro": ask(connection, other_counts)
        != ask(outsider, other_counts),
        "it has made something in another schema": any(
            not name.startswith(current_schema) for _, name in created
        ),
        "the database has foreign keys": changed and ask(connection, foreign_keys),
        "a table has generated columns": any("GENERATED ALWAYS" in now["table", name] for name in changed),
        "the connection has temporary tables": any(
            kind == "table" for kind, _ in definitions(connection, temporary=True)
        ),
        "others may have committed meanwhile": ask(outsider, "FROM duckdb_connection_count()")[0][0] > 2,
    }
    if why := next((why for why, applies in obstacles.items() if applies), None):
        raise DeviceError(f"its open transaction cannot follow, since {why}; commit it or roll it back")
    return created, {name: read_rows(connection, name) for name in changed}


def read_database(connection: Any, name: str) -> bytes:
    with scratch_file() as path:
        ask(connection, f"ATTACH {literal(path)} AS devwidget_copy (STORAGE_VERSION 'latest')")
        try:
            ask(connection, f"COPY FROM DATABASE {quoted(name)} TO devwidget_copy")
        finally:
            ask(connection, "DETACH devwidget_copy")
        return path.read_bytes()


def write_database(connection: Any, name: str, content: bytes) -> None:
    with scratch_file(content) as path:
        ask(connection, f"ATTACH {literal(path)} AS devwidget_copy (READ_ONLY)")
        ask(connection, f"COPY FROM DATABASE devwidget_copy TO {quoted(name)}")
        ask(connection, "DETACH devwidget_copy")
