"""DuckDB's connections and HDF5's files stay open, with their data."""

from kernels import needs

duck, hdf5 = needs("duckdb", "pandas"), needs("h5py")


def begun(name):
    import duckdb

    connection = duckdb.connect(name)
    connection.execute("create table t(x int primary key); insert into t values (-1)")
    connection.begin()
    connection.execute("insert into t values (-2); create table fresh as select 1")
    return connection


@duck
def test_the_default_database_keeps_its_widest_numbers(real_switch):
    import duckdb

    duckdb.sql("create table wide as select 170141183460469231731687303715884105727::hugeint")
    real_switch()
    real_switch()
    assert duckdb.sql("from wide").fetchall() == [(2**127 - 1,)]


@duck
def test_a_database_in_memory_keeps_its_sequences_and_its_settings(real_switch):
    import duckdb

    counting = duckdb.connect()
    counting.execute("create sequence ids; set default_order = 'desc'")
    counting.execute("create table t(id int primary key default nextval('ids'), x int)")
    counting.execute("insert into t(x) values (0)")
    real_switch()
    counting.execute("insert into t(x) values (0)")
    real_switch()
    counting.execute("insert into t(x) values (0)")
    assert counting.sql("select id from t order by id").fetchall() == [(3,), (2,), (1,)]


@duck
def test_temporary_tables_and_registered_frames_follow(real_switch):
    import duckdb
    import pandas

    scratching = duckdb.connect()
    scratching.execute("create temp table scratch as select [0.1, null] as y")
    scratching.register("registered", pandas.DataFrame({"x": [1, 2], "s": ["a", "b"]}))
    real_switch()
    query = "select count(*), first(y)::double[] from registered, scratch"
    assert scratching.sql(query).fetchall() == [(2, [0.1, None])]


@duck
def test_a_relation_sees_later_rows_of_its_table(real_switch):
    import duckdb

    growing = duckdb.connect()
    growing.execute("create table t(x int)")
    positive = growing.table("t").filter("x >= 0")
    real_switch()
    growing.execute("insert into t values (1), (-1)")
    real_switch()
    assert len(positive) == 1


@duck
def test_the_unread_count_of_an_insert_follows_and_blocks_no_query(real_switch):
    import duckdb

    inserting = duckdb.connect()
    inserting.execute("create table t(x int)")
    inserting.execute("insert into t values (1), (2)")
    real_switch()
    assert inserting.sql("select sum(x) from t").fetchall() == [(3,)]
    assert inserting.fetchall() == [(2,)]


@duck
def test_relations_over_a_frame_follow(real_switch):
    import duckdb
    import pandas

    frame, with_frames = pandas.DataFrame({"x": [1, 2]}), duckdb.connect()
    total, large = duckdb.sql("select sum(x) from frame"), with_frames.from_df(frame).filter("x > 1")
    real_switch()
    assert (total.fetchall(), len(large)) == ([(3,)], 1)


@duck
def test_a_cursor_keeps_its_pending_rows_and_its_database(real_switch):
    import duckdb

    parent = duckdb.connect()
    sibling = parent.cursor()
    sibling.execute("from range(3)")
    real_switch()
    assert sibling.fetchone() == (0,)
    real_switch()
    assert sibling.fetchall() == [(1,), (2,)]
    parent.execute("create table t as select 1")
    assert len(sibling.table("t")) == 1


@duck
def test_a_transaction_on_a_file_can_go_on_and_be_committed(real_switch):
    import duckdb

    kept = begun("kept.db")
    holder, on_file = (kept,), kept.table("t")
    real_switch()
    kept.execute("insert into t values (1)")
    assert (holder[0] is kept, len(on_file)) == (True, 3)
    real_switch()
    kept.commit()
    assert len(duckdb.connect("kept.db").sql("from t, fresh")) == 3


@duck
def test_a_transaction_can_still_be_rolled_back(real_switch):
    import duckdb

    undone = [begun("undone.db"), begun(":memory:")]
    real_switch()
    real_switch()
    for connection in undone:
        connection.rollback()
        assert connection.sql("from t").fetchall() == [(-1,)]
        connection.close()
    duckdb.connect("undone.db", read_only=True)  # which no process has kept locked


@duck
def test_a_closed_connection_stays_closed(real_switch):
    import duckdb
    import pytest

    with duckdb.connect("closed.db") as closed:
        pass
    real_switch()
    with pytest.raises(duckdb.ConnectionException):
        closed.execute("select 1")


@hdf5
def test_a_dataset_that_alone_holds_its_file_can_be_read(real_switch):
    import h5py

    with h5py.File("in.h5", "w") as closed_file:
        closed_dataset = closed_file.create_dataset("d", data=[1, 2])
    source = h5py.File("in.h5")["d"]
    real_switch()
    assert source[:].tolist() == [1, 2]
    assert not closed_file
    assert not closed_dataset


@hdf5
def test_files_of_every_driver_go_on_being_written(real_switch):
    import h5py

    files = [
        h5py.File("a.h5", "w"),
        h5py.File("b.h5", "w", libver="latest"),
        h5py.File("c", "w", driver="core", backing_store=False),
    ]
    datasets = [file.create_group("g").create_dataset("d", (2,), "i4") for file in files]
    real_switch()
    for dataset in datasets:
        dataset[0] = 1
    real_switch()
    for dataset in datasets:
        dataset[1] = 2
    assert [file["g/d"][:].tolist() for file in files] == [[1, 2]] * 3
    assert files[0].filename == "a.h5"
    files[0].close()
    assert not datasets[0]


@hdf5
def test_attributes_go_on_reaching_their_file(real_switch):
    import h5py

    noted = h5py.File("noted.h5", "w")
    notes = noted.create_group("g").attrs
    real_switch()
    notes["first"] = 1
    real_switch()
    notes["second"] = 2
    noted.close()
    assert dict(h5py.File("noted.h5")["g"].attrs) == {"first": 1, "second": 2}
