"""The carrier of DuckDB's connections and relations, and of the default connection."""

import contextlib
import functools
import gc
import os
import types
import weakref
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import duckdb

from ...carry.api import LOADING, Alive, Packing, StateKey, rebuilder
from ...carry.reducer_helpers import (
    Stays,
    TableCarrier,
    find,
    locate,
    on_release,
    on_take_over,
    refuse_in_call,
    refuse_later_replay,
)
from ...core import interrupts
from ...core.errors import DeviceError
from ...core.walk import reachable
from . import duckdb_content as content
from .duckdb_content import ask, literal, quoted

CAN_GIVE_WAY = False  # see worker/giving_way.py

_FUNCTIONS = "SELECT DISTINCT function_name FROM duckdb_functions() WHERE internal OR database_name = 'temp'"
_SETTINGS = "SELECT name, value FROM duckdb_settings() WHERE value IS NOT NULL"
_EXTENSIONS = "SELECT extension_name FROM duckdb_extensions() WHERE loaded"
_DATABASES = "SELECT database_name, path, readonly, type FROM duckdb_databases() WHERE NOT internal"
_OF_THE_DATABASE = ("access_mode", "temp_directory", "schema")


@dataclass(eq=False)
class _Instance:
    """What a connection and its cursors share: the attached databases."""

    connection: Any


_INSTANCES: weakref.WeakKeyDictionary[Packing, list[_Instance]] = weakref.WeakKeyDictionary()


def _instance_of(connection: Any, packing: Packing) -> _Instance:
    """Return a connection's instance. Nothing names that, but a new cursor adds to its connection count."""
    instances, count_query = _INSTANCES.setdefault(packing, []), "FROM duckdb_connection_count()"
    for instance in instances:
        with instance.connection.cursor() as observer:
            before = ask(observer, count_query)
            with connection.cursor():
                if ask(observer, count_query) != before:
                    return instance
    instances.append(_Instance(connection))
    return instances[-1]


def _reduce_instance(instance: _Instance, packing: Packing) -> Any:
    with instance.connection.cursor() as cursor:
        attached = ask(cursor, f"{_DATABASES} ORDER BY database_name <> current_database(), database_oid")
        if foreign := [name for name, _, _, kind in attached if kind != "duckdb"]:
            raise DeviceError(f"it has the database {foreign[0]} attached, which is not DuckDB's own")
        databases = [
            (name, locate(os.path.abspath(path)) if path else content.read_database(cursor, name), read_only)
            for name, path, read_only, _ in attached
        ]
        return _instance, (databases, [name for (name,) in ask(cursor, _EXTENSIONS)])


class _Opening:
    """An instance that is opened again. A file being written is locked until the old process lets go."""

    def __init__(self, databases: list[Any], extensions: list[str]) -> None:
        self._extensions = extensions
        self._databases = [
            (name, source if isinstance(source, bytes) else find(source), read_only)
            for name, source, read_only in databases
        ]
        self.waits = any(
            isinstance(source, str) and not read_only for _, source, read_only in self._databases
        )

    @functools.cached_property
    def root(self) -> Any:
        """The connection of which all others are cursors, so that closing one closes no other."""
        for number, (name, source, read_only) in enumerate(self._databases):
            path = source if isinstance(source, str) else ":memory:"
            if not number:
                root = duckdb.connect(path, read_only=read_only)
                for extension in self._extensions:
                    root.load_extension(extension)
            else:
                ask(root, f"ATTACH {literal(path)} AS {quoted(name)}" + " (READ_ONLY)" * read_only)
            if isinstance(source, bytes):
                content.write_database(root, name, source)
        return root


@rebuilder("duckdb.instance")
def _instance(databases: list[Any], extensions: list[str]) -> _Opening:
    return _Opening(databases, extensions)


@functools.cache
def _defaults(extensions: tuple[str, ...]) -> tuple[set[Any], set[Any]]:
    with duckdb.connect() as plain:
        for extension in extensions:
            plain.load_extension(extension)
        return set(ask(plain, _SETTINGS)), set(ask(plain, _FUNCTIONS))


def _give_result(connection: Any, result: Any) -> None:
    columns, rows = result
    lists = ", ".join(f"unnest(?::{kind}[]) AS {quoted(name)}" for name, kind in columns)
    values = [[row[place] for row in rows] for place in range(len(columns))]
    # `execute` would leave it unfinished, even for an insert's count, and the connection would then refuse
    # its relations.
    connection.executemany(f"SELECT {lists}", [values])


@contextlib.contextmanager
def _result_set_aside(connection: Any) -> Iterator[Any]:
    """Read a connection's unread rows and put them back afterwards. With any, it answers nothing else."""
    with interrupts.postponed():
        columns = [(name, str(kind)) for name, kind, *_ in connection.description or ()]
        try:
            rows = connection.fetchall() if columns else []
        except duckdb.InvalidInputException:  # it has given all of them to a data frame
            rows = []
        try:
            yield columns and (columns, rows)
        finally:
            if rows:
                _give_result(connection, (columns, rows))


def _reads_python(definition: str | None) -> bool:
    """Whether a view reads a Python object. Before DuckDB 2, such a view has no definition."""
    return not definition or "_scan()" in definition or "__duckdb_source_" in definition


def _frame(connection: Any, name: str) -> Any:
    """Copy the Python object that DuckDB reads under a name. Return None if the column types would change."""
    with contextlib.suppress(duckdb.Error, ImportError), duckdb.connect() as scratch:
        relation = connection.sql(f"FROM {name}")
        if scratch.from_df(frame := relation.df()).types == relation.types:
            return frame
    return None


def _is_closed(connection: Any) -> bool:
    try:
        connection.cursor().close()
    except duckdb.ConnectionException:
        return True
    return False


def _reduce_connection(connection: Any, packing: Packing) -> Any:
    if _is_closed(connection):
        return _closed, ()
    refuse_in_call(packing, "connection")
    with _result_set_aside(connection) as result, connection.cursor() as outsider:
        is_open = ask(connection, "SELECT txid_current()") == ask(connection, "SELECT txid_current()")
        if is_open and any(path for _, path, _, _ in ask(outsider, _DATABASES)):
            refuse_later_replay(packing)
        temporary = content.definitions(connection, temporary=True)
        views = [name for (kind, name), sql in temporary.items() if kind == "view" and _reads_python(sql)]
        frames = {name: _frame(connection, name) for name in views}
        settings, functions = _defaults(tuple(name for (name,) in ask(outsider, _EXTENSIONS)))
        lost = [f"SQL function {name}" for (name,) in sorted(set(ask(connection, _FUNCTIONS)) - functions)]
        lost += [f"registered view {name}" for name, frame in frames.items() if frame is None]
        stored = content.definitions(connection, temporary=False)
        lost += [f"view {name}" for (_, name), sql in stored.items() if _reads_python(sql)]
        changed = [setting for setting in ask(connection, _SETTINGS) if setting not in settings]
        variables = ask(connection, "SELECT name, value, type FROM duckdb_variables()")
        saved = {
            "settings": [
                *(
                    f"SET {name} = {literal(value)}"
                    for name, value in changed
                    if name not in _OF_THE_DATABASE
                ),
                *(
                    f"SET VARIABLE {quoted(name)} = {literal(value)}::{kind}"
                    for name, value, kind in variables
                ),
            ],
            "frames": {
                name.split('"."')[-1][:-1]: frame for name, frame in frames.items() if frame is not None
            },
            "temporary": (
                {key: sql for key, sql in temporary.items() if key[1] not in views},
                {name: content.read_rows(connection, name) for kind, name in temporary if kind == "table"},
            ),
            "uncommitted": is_open and content.uncommitted(connection, outsider),
            "result": result,
            "lost": list(map(Stays, lost)),
        }
    on_release(packing, connection.close)
    return _connection, (_instance_of(connection, packing), saved)


@rebuilder("duckdb.closed")
def _closed() -> Any:
    with duckdb.connect() as connection:
        return connection


@rebuilder("duckdb.connection")
def _connection(opening: _Opening, saved: dict[str, Any]) -> Any:
    def connect() -> Any:
        connection = opening.root.cursor()
        for statement in saved["settings"]:
            ask(connection, statement)
        for name, frame in saved["frames"].items():
            connection.register(name, frame)
        content.write(connection, *saved["temporary"])
        if saved["uncommitted"]:
            connection.begin()
            content.write(connection, *saved["uncommitted"])
        if saved["result"]:
            _give_result(connection, saved["result"])
        return connection

    if not opening.waits:
        return connect()
    stand_in, namespace = _closed(), LOADING.get().namespace
    on_take_over(
        "a DuckDB connection", lambda: _replace(stand_in, connect(), namespace), saved["uncommitted"]
    )
    return stand_in


def _holders(value: object, namespace: dict[str, Any]) -> list[Any]:
    """Return the objects that refer to a value.

    The collector overlooks the tuples and dicts that hold nothing it tracks, as in DuckDB 1.
    """
    gc.unfreeze()  # in a template's fork it would also overlook the namespace
    address, holders = id(value), gc.get_referrers(value)
    for candidate in () if gc.is_tracked(value) else reachable(list(namespace.values())):
        if not gc.is_tracked(candidate) and address in map(id, gc.get_referents(candidate)):
            holders.append(candidate)
    return holders


def _replace(old: object, new: object, namespace: dict[str, Any]) -> None:
    """Replace an object wherever it is held, since a connection cannot be made first and opened later."""
    if old is duckdb.default_connection():
        duckdb.set_default_connection(new)
    address = id(old)  # a closure over `old` would be among its holders
    for holder in _holders(old, namespace):
        if isinstance(holder, tuple):
            parts = [new if id(part) == address else part for part in holder]
            _replace(holder, tuple.__new__(type(holder), parts), namespace)
        elif isinstance(holder, list):
            holder[:] = [new if id(part) == address else part for part in holder]
        elif isinstance(holder, types.CellType):
            holder.cell_contents = new
        else:
            table = holder if isinstance(holder, dict) else getattr(holder, "__dict__", {})
            for key in [key for key, part in table.items() if id(part) == address]:
                table[key] = new
            for slot in (attribute for base in type(holder).__mro__ for attribute in vars(base).values()):
                with contextlib.suppress(AttributeError):  # empty, or read-only
                    if type(slot) is types.MemberDescriptorType and slot.__get__(holder) is old:
                        slot.__set__(holder, new)


def _reduce_relation(relation: Any, packing: Packing) -> Any:
    """Reduce a relation, which since DuckDB 2 is a Python object that describes a query."""
    if "_handles" not in vars(type(relation)):
        raise Alive("relation")
    slots = [name for name in type(relation).__slots__ if name != "__weakref__"]
    state: dict[str, Any] = {name: getattr(relation, name) for name in slots}
    state["_version"] = -1  # so that it looks its names up again
    handles, frames = state["_handles"], {}
    state["_handles"] = tuple(handle for handle in handles if isinstance(handle, type(relation)))
    if sources := [handle.name for handle in handles if not isinstance(handle, type(relation))]:
        readable = {getattr(state["_step"], "name", None), *(source for _, source in state["_captured"])}
        if _is_closed(relation._con) or not readable.issuperset(sources):
            raise Alive("relation over a Python object")
        with _result_set_aside(relation._con):
            frames = {name: _frame(relation._con, quoted(name)) for name in sources}
        if any(frame is None for frame in frames.values()):
            raise Alive("relation over a Python object")
    return _relation, (type(relation), state, frames)


@rebuilder("duckdb.relation")
def _relation(kind: type, state: dict[str, Any], frames: dict[str, Any]) -> Any:
    relation: Any = object.__new__(kind)
    for name, value in state.items():
        object.__setattr__(relation, name, value)

    def register() -> None:
        handles = {old: relation._con._register_source(frame) for old, frame in frames.items()}
        relation._handles += tuple(handles.values())
        relation._captured = tuple((name, handles[old].name) for name, old in relation._captured)
        if handle := handles.get(getattr(relation._step, "name", "")):
            relation._step = replace(relation._step, name=handle.name)

    if frames and _is_closed(relation._con):
        on_take_over("a relation's data", register)
    elif frames:
        register()
    return relation


@rebuilder("duckdb.type")
def _type(name: str) -> Any:
    return duckdb.sqltype(name, connection=LOADING.get().once("duckdb's types", duckdb.connect))


class DuckDBCarrier(TableCarrier):
    is_notebooks_own = True

    def holds_work(self, key: StateKey) -> bool:
        return True

    def capture(self, shell: Any, variables: Mapping[str, object]) -> dict[StateKey, object]:
        return (
            {StateKey("connection", "DuckDB's default connection"): duckdb.default_connection()}
            if shell
            else {}
        )

    def restore(self, key: StateKey, state: Any, shell: Any) -> None:
        duckdb.set_default_connection(state)


CARRIER = DuckDBCarrier(
    {
        "devwidget._Instance": _reduce_instance,
        "_duckdb.DuckDBPyConnection": _reduce_connection,
        "_duckdb.DuckDBPyType": lambda kind, _: (_type, (str(kind),)),
        **dict.fromkeys(("duckdb.DuckDBPyRelation", "_duckdb.DuckDBPyRelation"), _reduce_relation),
    }
)
