"""SQLite's connections keep their data, their transactions and their cursors."""

import contextlib
import sqlite3

import pytest

from devwidget.compat import sqlite as sqlite_native
from devwidget.core.errors import UnmovableVariables

SCHEMA = """
pragma foreign_keys = 1;
create table parent(id integer primary key autoincrement, name text unique, twice as (id * 2));
create table child(id references parent on delete cascade, tag primary key) without rowid;
create table audit(what);
create trigger noting after insert on parent begin insert into audit values (new.name); end;
insert into parent(name) values ('a'), ('b');
insert into child values (1, 'x'), (2, 'y');
"""


def filled(name):
    connection = sqlite3.connect(name)
    connection.executescript(SCHEMA)
    return connection


def begun(name):
    """A connection in a transaction that has changed rows and the schema, and set off a trigger and a cascade."""
    connection = filled(name)
    connection.execute("update parent set name = 'A' where id = 1")
    connection.execute("delete from parent where id = 2")
    connection.execute("create table fresh as select 1.0 as x")
    connection.execute("create index by_what on audit(what)")
    return connection


def add_parent(name, *connections):
    for connection in connections:
        connection.execute("insert into parent(name) values (?)", [name])


def dump(connection):
    return list(connection.iterdump())


def rows_of(connection, query):
    return connection.execute(query).fetchall()


def test_a_transaction_can_go_on_and_be_committed(switch):
    committed = [begun("kept.db"), begun(":memory:")]
    switch()
    add_parent("c", *committed)
    switch()
    add_parent("d", *committed)
    unmoved = begun(":memory:")
    for name in "cd":
        add_parent(name, unmoved)
    for connection in committed:
        connection.commit()
        assert dump(connection) == dump(unmoved)
    assert rows_of(sqlite3.connect("kept.db"), "select id from parent order by id") == [(1,), (3,), (4,)]


def test_a_transaction_can_still_be_rolled_back(switch):
    undone = [begun("undone.db"), begun(":memory:")]
    switch()
    add_parent("c", *undone)
    switch()
    for connection in undone:
        assert connection.in_transaction
        connection.rollback()
        assert dump(connection) == dump(filled(":memory:"))


def test_a_switch_commits_nothing(switch):
    pending = begun("pending.db")
    switch()
    assert rows_of(sqlite3.connect("pending.db"), "select name from parent") == [("a",), ("b",)]
    assert rows_of(pending, "select * from child") == [(1, "x")]
    assert rows_of(pending, "pragma foreign_keys") == [(1,)]


def test_temporary_tables_and_attached_memory_follow(switch):
    store = sqlite3.connect("store.db", isolation_level=None)
    store.execute("pragma journal_mode = wal")
    store.execute("create temp table scratch as select 5")
    store.execute("attach ':memory:' as side")
    store.execute("create table side.six as select 6")
    switch()
    assert rows_of(store, "select * from scratch, side.six") == [(5, 6)]


def test_a_row_factory_and_its_rows_follow(switch):
    by_name = sqlite3.connect(":memory:")
    by_name.row_factory = sqlite3.Row
    row = by_name.execute("select 5 as y").fetchone()
    switch()
    assert by_name.execute("select 5 as y").fetchone()["y"] == row["y"] == 5


def test_a_connection_for_reading_stays_so_and_sees_anothers_writes(switch):
    writer = sqlite3.connect("shared.db", isolation_level=None)
    writer.execute("create table t(x)")
    read_only = sqlite3.connect("file:shared.db?mode=ro", uri=True, check_same_thread=False)
    switch()
    writer.execute("insert into t values (1)")
    assert rows_of(read_only, "select * from t") == [(1,)]
    with pytest.raises(sqlite3.OperationalError, match="readonly"):
        read_only.execute("create table no(x)")


def test_converters_are_still_applied(real_switch):
    sqlite3.register_converter("doubled", lambda raw: raw * 2)
    converting = sqlite3.connect(":memory:", detect_types=sqlite3.PARSE_COLNAMES)
    real_switch()
    assert rows_of(converting, 'select 1 as "a [doubled]"') == [(b"11",)]


def test_a_half_read_cursor_goes_on_and_can_be_used_again(switch):
    numbers = sqlite3.connect(":memory:")
    numbers.executescript("create table t(x); insert into t values (0), (1), (2)")
    cursor = numbers.execute("select x from t")
    switch()
    assert (cursor.fetchone(), cursor.description[0][0]) == ((0,), "x")
    assert cursor.connection is numbers
    switch()
    assert cursor.fetchone() == (1,)
    assert (cursor.execute("select 7").fetchall(), cursor.row_factory) == ([(7,)], None)


def test_a_half_read_cursor_goes_on_within_a_transaction(switch):
    waiting = begun("waiting.db").execute("values (0), (1)")
    switch()
    assert waiting.fetchone() == (0,)
    switch()
    assert waiting.fetchone() == (1,)


def test_a_cursor_remembers_the_row_that_it_has_inserted(switch):
    inserting = filled(":memory:").execute("insert into audit values (9)")
    inserting.connection.commit()
    switch()
    assert inserting.lastrowid == 3


def test_a_closed_connection_stays_closed(switch):
    closed = sqlite3.connect("closed.db")
    closed_cursor = closed.cursor()
    closed.close()
    switch()
    assert closed_cursor.connection is closed
    with pytest.raises(sqlite3.ProgrammingError, match="closed"):
        closed.execute("select 1")


def test_a_transaction_in_a_temporary_table_can_be_rolled_back(switch):
    scratching = sqlite3.connect("scratching.db")
    scratching.executescript("create temp table t(x); insert into t values (1)")
    scratching.execute("delete from t")
    switch()
    scratching.rollback()
    assert rows_of(scratching, "select * from t") == [(1,)]


def test_a_function_that_was_made_for_sql_is_named(notebook):
    notebook.run(
        "import sqlite3\ndb = sqlite3.connect('a.db')\ndb.create_function('twice', 1, lambda x: 2 * x)"
    )
    assert "SQL function twice" in notebook.switch()


def test_a_transaction_in_two_databases_stops_the_switch(notebook):
    notebook.run("import sqlite3\ndb = sqlite3.connect('a.db')\ndb.execute('create temp table t(x)')")
    notebook.run("db.execute('insert into t values (1)')\ndb.execute('create table u(x)')")
    with pytest.raises(UnmovableVariables, match="commit it or roll it back"):
        notebook.switch()


def test_connections_that_share_memory_stop_the_switch(notebook):
    notebook.run(
        "import sqlite3\npair = [sqlite3.connect('file:m?mode=memory&cache=shared', uri=True) for _ in 'ab']"
    )
    with pytest.raises(UnmovableVariables, match="shares a database in memory"):
        notebook.switch()


SAVEPOINT = """
import sqlite3
db = sqlite3.connect("d.db")
db.execute("create table t(x)")
db.execute("insert into t values (1)")
db.execute("SAVE" + "POINT a")
db.execute("insert into t values (2)")
"""


def test_a_savepoint_that_no_cell_spells_out_stops_the_switch_until_it_is_released(notebook):
    notebook.run(SAVEPOINT)
    with pytest.raises(UnmovableVariables, match="it has a savepoint"):
        notebook.switch()
    notebook.run("db.execute('rollback to a')\ndb.execute('release savepoint a')")
    notebook.switch()
    assert notebook.value("db.in_transaction, db.execute('select * from t').fetchall()") == (True, [(1,)])


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("savepoint outermost", True),
        ("begin immediate; savepoint a; savepoint b; insert into t values (1); release b", True),
        ("begin; insert into t values (1); savepoint a; rollback to a", True),
        ("begin; insert into t values ('savepoint a')", False),
        ("begin; savepoint a; savepoint b; insert into t values (1); release a", False),
        ("savepoint a; rollback; begin exclusive", False),
    ],
)
@pytest.mark.parametrize("journal", ["wal", "delete"])
def test_a_savepoint_is_seen_just_while_it_lasts(tmp_path, script, expected, journal):
    with contextlib.closing(sqlite3.connect(tmp_path / "d.db")) as connection:
        connection.executescript(f"pragma journal_mode = {journal}; create table t(x); {script}")
        assert sqlite_native.has_savepoint(connection) is expected
