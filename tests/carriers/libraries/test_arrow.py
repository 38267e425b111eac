"""Arrow's data, and that of the frames that hold it, arrives exactly and only once."""

import decimal
import io

import pytest
from kernels import needs

from devwidget.carry.devices.placement import DeviceMap
from devwidget.carry.snapshot.reader import SnapshotReader
from devwidget.carry.snapshot.writer import Snapshot

pytestmark = needs("pyarrow", "pandas")
ROWS = 20_000


def texts():
    return [f"{number:100}" if number % 7 else None for number in range(ROWS)]


def address(column):
    """Where the last buffer of an Arrow column lies, or of the one behind a pandas column."""
    import pyarrow as pa

    column = column if isinstance(column, pa.Array | pa.ChunkedArray) else column.array.__arrow_array__()
    return (column.chunk(0) if isinstance(column, pa.ChunkedArray) else column).buffers()[-1].address


def carried(*, is_call=False, **variables):
    """The size of the variables' snapshot, and their copies."""
    saved, copies = Snapshot(variables, DeviceMap(), is_call=is_call).to_bytes(), {}
    SnapshotReader(io.BytesIO(saved), copies).load(DeviceMap())
    return len(saved), copies


def of_every_type():
    import pyarrow as pa

    numbers, words = pa.array([1, None, 3, 4] * 5000), pa.array(["a", None, "long" * 9, ""] * 5000)
    lists = [[1, 2], None, [], [None]] * 5000
    kinds = pa.array([0, 1] * 10_000, pa.int8())
    return {
        "nulls": pa.nulls(20_000),
        "flags": pa.array([True, None, False, True] * 5000),
        "numbers": numbers,
        "times": numbers.cast(pa.timestamp("ns", "Asia/Tokyo")),
        "decimals": pa.array([decimal.Decimal("1.50"), None] * 10_000),
        "words": words,
        "large words": words.cast(pa.large_string()),
        "views": words.cast(pa.string_view()),
        "lists": pa.array(lists),
        "list views": pa.array(lists, pa.list_view(pa.int8())),
        "pairs": pa.array([[1, 2], None] * 10_000, pa.list_(pa.int8(), 2)),
        "maps": pa.array([[("k", 1)], None] * 10_000, pa.map_(pa.string(), pa.int8())),
        "structs": pa.StructArray.from_arrays([numbers, words], ["number", "word"]),
        "unions": pa.UnionArray.from_sparse(kinds, [numbers, words]),
        "categories": words.dictionary_encode(),
        "runs": pa.RunEndEncodedArray.from_arrays([5, 20_000], ["a", "b"]),
        "ids": pa.array([b"0123456789abcdef", None] * 10_000, pa.uuid()),
    }


def test_derived_frames_share_their_text_and_a_write_reaches_only_one(switch):
    import pandas as pd

    df = pd.DataFrame({"text": pd.array(texts(), "string[pyarrow]")})
    derived = [df[["text"]].text, df.text, df.assign(n=1).text, df.reset_index().text, df.text[5:15]]
    twice = pd.concat([df, df])
    switch()
    assert {address(column) for column in (*derived, twice.text)} == {address(df.text)}
    pd.testing.assert_frame_equal(df, pd.DataFrame({"text": pd.array(texts(), "string[pyarrow]")}))
    assert twice.text.array.__arrow_array__().num_chunks == 2
    df.loc[1, "text"] = "written"
    assert df.text[1] == "written"
    assert derived[0][1] == derived[2][1] == twice.text.iloc[1] == texts()[1]


def test_columns_of_every_type_arrive_equal_and_shared(switch):
    import pyarrow as pa

    table = pa.table(of_every_type(), metadata={"source": "test"})
    batch, rows = table.to_batches()[0], table.slice(3, 9)
    switch()
    table.validate(full=True)
    assert table.equals(pa.table(of_every_type(), metadata={"source": "test"}), check_metadata=True)
    assert rows.equals(table.slice(3, 9))
    for name in set(table.column_names) - {"nulls"}:
        assert address(table[name]) == address(batch[name]) == address(rows[name]), name


def test_numpy_and_arrow_go_on_sharing_memory(switch):
    import numpy as np
    import pyarrow as pa

    source = np.arange(50_000)
    window, column = pa.array(source).slice(10, 3), pa.array(range(50_000))
    view = column.to_numpy()
    switch()
    source[10] = -1
    assert window.to_pylist() == [-1, 11, 12]
    assert view.ctypes.data == address(column)
    assert not view.flags.writeable


def test_a_buffer_stays_writable_or_not(switch):
    import pyarrow as pa

    fixed, writable, empty = pa.py_buffer(b"fixed"), pa.allocate_buffer(3), pa.py_buffer(b"")
    switch()
    assert (fixed.to_pybytes(), fixed.is_mutable, writable.is_mutable, empty.size) == (
        b"fixed",
        False,
        True,
        0,
    )


def test_an_extension_type_of_the_notebook_keeps_its_class(switch):
    import pyarrow as pa

    class Length(pa.ExtensionType):
        def __init__(self, unit):
            self.unit = unit
            super().__init__(pa.int64(), "test.length")

        def __arrow_ext_serialize__(self):
            return self.unit.encode()

        @classmethod
        def __arrow_ext_deserialize__(cls, storage_type, serialized):
            return cls(serialized.decode())

    lengths = pa.ExtensionArray.from_storage(Length("mm"), pa.array([1, 2]))
    switch()
    assert (type(lengths.type), lengths.type.unit, lengths.to_pylist()) == (Length, "mm", [1, 2])


def test_a_frame_and_what_is_derived_from_it_take_the_room_of_one():
    import pandas as pd
    import pyarrow as pa

    df = pd.DataFrame({"text": pd.array(texts(), "string[pyarrow]")})
    table = pa.table({"text": df.text.array.__arrow_array__()})
    derived = [df[["text"]], df.text, df.rename(columns=str.upper), df[: ROWS // 3], df[ROWS // 3 :]]
    nbytes, _ = carried(first=df.head(), df=df, derived=derived, batches=table.to_batches(1000))
    assert nbytes < 1.02 * table.nbytes


@pytest.mark.parametrize("is_call", [False, True])
def test_small_slices_of_a_column_that_is_gone_take_only_their_rows(is_call):
    import pandas as pd

    rows = pd.DataFrame({"text": pd.array(texts(), "string[pyarrow]")})[100:110]
    nbytes, copies = carried(rows=rows, column=rows.text, is_call=is_call)
    assert nbytes < 10_000
    pd.testing.assert_frame_equal(copies["rows"], rows)
    assert address(copies["rows"].text) == address(copies["column"])


def test_slices_that_cover_a_column_that_is_gone_share_it():
    import pyarrow as pa

    column = pa.array(texts())
    windows = [column.slice(start, ROWS // 4) for start in range(0, ROWS, ROWS // 10)]
    nbytes, copies = carried(windows=windows)
    assert nbytes < 1.02 * column.nbytes
    assert copies["windows"] == windows


@pytest.mark.parametrize(("start", "length"), [(3, 9), (19_999, 1), (77, 0)])
def test_lone_slices_of_every_type_arrive_equal(start, length):
    for name, column in of_every_type().items():
        copy = carried(rows=column.slice(start, length))[1]["rows"]
        copy.validate(full=True)
        assert copy.equals(column.slice(start, length)), name
        if name == "lists":
            assert copy.values.equals(column.values)


def test_a_slice_of_empty_texts_arrives():
    import pyarrow as pa

    assert carried(rows=pa.array([""] * ROWS)[:2])[1]["rows"].to_pylist() == ["", ""]


def test_pandas_columns_of_every_type_arrive_equal():
    import pandas as pd

    for name, column in of_every_type().items():
        copy = carried(array=pd.arrays.ArrowExtensionArray(column))[1]["array"]
        assert copy.dtype == pd.ArrowDtype(column.type), name
        assert copy.__arrow_array__().chunk(0).equals(column), name


def test_the_check_on_arrival_carries_no_second_copy_of_what_a_pickling_makes(notebook):
    notebook.run("""
import pyarrow as pa
class Packed:
    def __getstate__(self): return {"rows": pa.array(range(100_000))}
packed = Packed()""")
    assert notebook.bytes_to_carry() < 1.1 * 800_000


def test_a_mapped_table_is_copied_once(tmp_path):
    import pyarrow as pa

    table = pa.table({"text": texts()})
    with pa.ipc.new_file(tmp_path / "table", table.schema) as writer:
        writer.write(table)
    with pa.memory_map(str(tmp_path / "table")) as file:
        mapped = pa.ipc.open_file(file).read_all()
    nbytes, copies = carried(mapped=mapped, rest=mapped.slice(1))
    assert nbytes < 1.02 * table.nbytes
    assert copies["mapped"].equals(table)


@needs("datasets")
def test_a_dataset_on_disk_goes_by_its_file(tmp_path):
    import datasets

    datasets.Dataset.from_dict({"text": texts()}).save_to_disk(tmp_path / "rows", num_shards=2)
    nbytes, copies = carried(rows=datasets.load_from_disk(tmp_path / "rows"))
    assert nbytes < 20_000
    assert copies["rows"][1] == {"text": texts()[1]}


def test_a_column_that_would_arrive_shorter_stops_the_switch(notebook):
    notebook.run("""
import pyarrow as pa
class Sampled:
    def __init__(self): self.rows = pa.table({"n": [1, 2, 3]})
    def __getstate__(self): return {"rows": self.rows.slice(1)}
sampled = Sampled()""")
    assert "(2, 1) instead of (3, 1)" in notebook.reasons_against_switching()["sampled.rows"]


def polars_frame():
    import polars as pl

    frame = pl.DataFrame({"text": texts(), "n": range(ROWS)}).sort("n", descending=True)
    parity = (pl.col("n") % 2).cast(pl.String)
    return frame.with_columns(
        category=parity.cast(pl.Categorical),
        choice=parity.cast(pl.Enum(["1", "0", "unused"])),
        time=pl.col("n").cast(pl.Datetime("ns", "Asia/Tokyo")),
        price=pl.col("n").cast(pl.Decimal(12, 2)),
        nested=pl.struct("n", words=pl.concat_list(parity)),
        twin=pl.col("n"),
    ).rename({"twin": ""})


@needs("polars")
def test_polars_frames_keep_their_dtypes_and_flags_and_a_write_reaches_only_one(switch):
    frame = polars_frame()
    twin, series = frame.clone(), frame["text"]
    switch()
    assert frame.equals(polars_frame())
    assert (frame.schema, frame.flags) == (polars_frame().schema, polars_frame().flags)
    frame[0, "n"], series[0] = -1, "written"
    assert (frame[0, "n"], frame[0, ""], series.name, series[0]) == (-1, ROWS - 1, "text", "written")
    assert twin.equals(polars_frame())


@needs("polars")
def test_polars_frames_take_the_room_of_their_distinct_columns():
    frame = polars_frame()
    derived = [frame.select("text"), frame["text"], frame.rename({"text": "words"}), frame[5:15]]
    assert carried(frame=frame, derived=derived)[0] < 1.02 * len(frame.serialize())


@needs("polars")
def test_a_polars_frame_with_python_objects_stops_the_switch_by_name(notebook):
    notebook.run(
        "import polars as pl\nobjects = pl.DataFrame({'n': range(99_999), 'o': [object()] * 99_999})"
    )
    assert list(notebook.reasons_against_switching()) == ["objects"]
