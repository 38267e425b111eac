"""SQLite, DuckDB and HDF5."""

import contextlib
import sqlite3

import pytest
from handing_over import switch, take_turns
from kernels import needs

from devwidget.carry.placement import DeviceMap
from devwidget.compat import sqlite as sqlite_native
from devwidget.carry.snapshot.writer import Snapshot
from devwidget.core.errors import UnmovableVariables

SQLITE = '''
import sqlite3
sqlite3.register_converter("b", lambda raw: raw * 2)
SCHEMA = """
create table parent(id integer primary key autoincrement, name text unique, twice as (id * 2));
create table child(id references parent on delete cascade, tag primary key) without rowid;
create table audit(what);
create trigger noting after insert on parent begin insert into audit values (new.name); end;
insert into parent(name) values ('a'), ('b'); insert into child values (1, 'x'), (2, 'y');
"""
def begin(con):
    con.executescript("pragma foreign_keys = 1;" + SCHEMA)
    con.execute("update parent set name = 'A' where id = 1"); con.execute("delete from parent where id = 2")
    con.execute("create table fresh as select 1.0 as x"); con.execute("create index by_what on audit(what)")
    return con
def dump(con): return list(con.iterdump())
class Store:
    def __init__(self): self.con = sqlite3.connect("store.db", isolation_level=None); self.cache = {"a": 1}
store = Store(); store.con.row_factory = sqlite3.Row
store.con.executescript("pragma journal_mode = wal; create table t(x); create temp table scratch as select 5 as y; attach ':memory:' as side; create table side.s as select 6")
read_only = sqlite3.connect("file:store.db?mode=ro", uri=True, check_same_thread=False)
memory = sqlite3.connect(":memory:", detect_types=sqlite3.PARSE_COLNAMES); memory.executescript("create table t(x); insert into t values (0), (1), (2), (3), (4)")
pending = [begin(sqlite3.connect(name)) for name in ("kept.db", "undone.db", ":memory:", ":memory:")]
twin, untouched = begin(sqlite3.connect(":memory:")), sqlite3.connect(":memory:"); untouched.executescript(SCHEMA)
cursor, row = memory.execute("select x from t"), store.con.execute("select y from scratch").fetchone()
waiting, inserted = pending[0].execute("values (0), (1), (2), (3)"), store.con.execute("insert into t values (9)")
closed = sqlite3.connect("closed.db"); closed_cursor = closed.cursor(); closed.close()
'''
SQLITE_TURN = """
assert store.cache == {"a": 1} and store.con.execute("select * from scratch, side.s").fetchone()["y"] == row["y"] == 5
assert cursor.fetchone() == waiting.fetchone() == (n,) and cursor.description[0][0] == "x" and cursor.connection is memory
assert inserted.lastrowid == 1 and memory.execute('select 1 as "a [b]"').fetchall() == [(b"11",)]
store.con.execute("insert into t values (?)", [n]); assert read_only.execute("select count(*) from t").fetchall() == [(n + 2,)]
for con in (*pending, twin):
    assert con.in_transaction and con.execute("pragma foreign_keys").fetchall() == [(1,)]
    con.execute("insert into parent(name) values (?)", [n])
    assert con.execute("select * from child").fetchall() == [(1, "x")] and len(con.execute("select * from audit").fetchall()) == n + 3
assert sqlite3.connect("kept.db").execute("select name from parent").fetchall() == [("a",), ("b",)]
"""
SQLITE_END = """
assert cursor.execute("select 7").fetchall() == [(7,)] and cursor.row_factory is None
for con in pending[::2]: con.commit(); assert dump(con) == dump(twin)
assert sqlite3.connect("kept.db").execute("select id from parent order by id").fetchall() == [(1,), (3,), (4,), (5,), (6,)]
for con in pending[1::2]: con.rollback(); assert dump(con) == dump(untouched)
for con in (closed, read_only):
    try: con.execute("create table no(x)"); assert False
    except sqlite3.Error: pass
"""
DUCKDB = """
import duckdb, pandas as pd
frame = pd.DataFrame({"x": [1, 2], "s": ["a", "b"]})
duckdb.sql("create table t as select 170141183460469231731687303715884105727::hugeint as big")
memory = duckdb.connect(); sibling = memory.cursor()
memory.execute("create sequence ids; create table t(id int primary key default nextval('ids'), x int); create temp table scratch as select [0.1, null] as y; set default_order = 'desc'")
memory.register("registered", frame)
relations = memory.table("t").filter("x >= 0"), duckdb.sql("select sum(x) from frame"), memory.from_df(frame).filter("x > 1")
sibling.execute("from range(5)")
class Store:
    def __init__(self, name):
        self.con = duckdb.connect(name); self.con.execute("create table t(x int primary key); insert into t values (-1)")
        self.con.begin(); self.con.execute("insert into t values (-2); create table fresh as select 1")
stores = [Store(name) for name in ("kept.db", "undone.db", ":memory:")]
held, on_file = (stores[0].con,), stores[0].con.table("t")
with duckdb.connect("closed.db") as closed: pass
"""
DUCKDB_TURN = """
assert duckdb.sql("from t").fetchall() == [(2**127 - 1,)] and sibling.fetchone() == (n,)
memory.execute("insert into t(x) values (?)", [n])
assert memory.sql("select id from t order by id").fetchall()[0] == (n + 1,) and len(relations[0]) == n + 1
assert len(relations[2]) == 1 and relations[1].fetchall() == [(3,)] and memory.sql("select count(*), first(y)::double[] from registered, scratch").fetchall() == [(2, [0.1, None])]
for store in stores: store.con.execute("insert into t values (?)", [n])
assert held[0] is stores[0].con and len(on_file) == n + 3
"""
DUCKDB_END = """
sibling.fetchall(); assert len(sibling.table("t")) == 4
stores[0].con.commit(); assert len(duckdb.connect("kept.db").sql("from t, fresh")) == 6
for store in stores[1:]: store.con.rollback(); assert store.con.sql("from t").fetchall() == [(-1,)]
stores[1].con.close(); duckdb.connect("undone.db", read_only=True)
"""
HDF5 = """
import h5py
with h5py.File("in.h5", "w") as closed: gone = closed.create_dataset("d", data=[1, 2])
source = h5py.File("in.h5")["d"]
files = [h5py.File("a.h5", "w"), h5py.File("b.h5", "w", libver="latest"), h5py.File("c", "w", driver="core", backing_store=False)]
groups = [one.create_group("g") for one in files]
data, notes = [one.create_dataset("d", (4,), "i4") for one in groups], groups[0].attrs
"""
HDF5_TURN = """
assert not closed and not gone and source[:].tolist() == [1, 2] and files[0].filename == "a.h5"
for one in data: one[n] = n + 1
notes[str(n)] = n
"""
HDF5_END = """
assert [one["g/d"][:].tolist() for one in files] == [[1, 2, 3, 4]] * 3
files[0].close(); assert not data[0] and len(h5py.File("a.h5")["g"].attrs) == 4
"""


def test_sqlite_keeps_its_data_its_transactions_and_its_cursors(host):
    take_turns(host, SQLITE, SQLITE_TURN, SQLITE_END)


def test_what_sqlite_cannot_take_along_is_named(host):
    host.run(
        "import sqlite3\ncon = sqlite3.connect('a.db'); con.create_function('twice', 1, lambda x: 2 * x)\n"
        "con.execute('create temp table t(x)'); con.execute('insert into t values (1)'); con.execute('create table u(x)');"
    )
    assert "commit it or roll it back" in host.attempt("%device cpu").error
    assert "SQL function twice" in host.run("con.commit()\n%device cpu").text
    switch(host, "con.execute('delete from t')\n%device off\ncon.rollback()")
    assert host.value("con.execute('select * from t').fetchall()") == [[1]]
    host.run("pair = [sqlite3.connect('file:m?mode=memory&cache=shared', uri=True) for _ in 'ab']")
    assert "shares a database in memory" in host.attempt("%device cpu").error


BOOK = """%%writefile book.py
def mark(db): db.execute("SAVE" + "POINT a")
def undo(db): db.execute("ROLLBACK TO a")
"""


def test_a_savepoint_that_a_module_has_made_stops_the_switch_until_it_is_released(host):
    host.run(BOOK)
    host.run("""
import book, sqlite3
db = sqlite3.connect("d.db")
db.execute("create table t(x)")
db.execute("insert into t values (1)")
book.mark(db)
db.execute("insert into t values (2)")""")
    assert "it has a savepoint" in host.attempt("%device cpu").error
    host.run("book.undo(db)\ndb.execute('release savepoint a')")
    switch(host, "%device cpu")
    assert host.value("[db.in_transaction, db.execute('select * from t').fetchall()]") == [True, [[1]]]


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


def test_a_transaction_stops_the_switch_where_savepoints_cannot_be_seen(monkeypatch):
    monkeypatch.setattr(sqlite_native, "_savepoints_offset", lambda: None)
    with contextlib.closing(sqlite3.connect(":memory:")) as connection:
        connection.execute("begin")
        with pytest.raises(UnmovableVariables, match="does not show whether it has savepoints"):
            Snapshot({"connection": connection}, DeviceMap(name="cpu"))


@needs("duckdb", "pandas")
def test_duckdb_keeps_its_data_its_transactions_and_its_relations(host):
    take_turns(host, DUCKDB, DUCKDB_TURN, DUCKDB_END)


@needs("h5py")
def test_hdf5_files_stay_open(host):
    take_turns(host, HDF5, HDF5_TURN, HDF5_END)
