"""The file of a save, without any kernel."""

import contextlib
import io
import json
import os
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from devwidget import DeviceError
from devwidget.carry.devices.placement import DeviceMap
from devwidget.carry.snapshot import blocks
from devwidget.carry.snapshot.file import format
from devwidget.carry.snapshot.file.format import HEADER, MAGIC, About, Settings
from devwidget.carry.snapshot.file.reader import SaveFile
from devwidget.carry.snapshot.file.writer import Cutter, SaveWriter
from devwidget.carry.snapshot.format import read_manifest
from devwidget.carry.snapshot.reader import SnapshotReader
from devwidget.carry.snapshot.writer import Snapshot
from devwidget.host.storage import series as stored

np = pytest.importorskip("numpy")
ABOUT = About("kernel", 1e9, 3, "cpu", 2, Settings(env={"A": "1"}))
CPU = DeviceMap(name="cpu")


def write(writer, variables):
    with contextlib.closing(writer):
        with io.FileIO(writer.partial, "a") as file:
            Snapshot(variables, CPU).write(cutter := Cutter(file, writer.known))
            cutter.flush()
        return writer.commit(ABOUT, cutter.cuts)


def check(path):
    """All that the host does before anything runs."""
    with contextlib.closing(SaveFile(str(path))) as file:
        file.verify()
        return read_manifest(file)[0]


def load(path):
    check(path)
    with contextlib.closing(SaveFile(str(path))) as file:
        (reader := SnapshotReader(file, {})).load(CPU)
    return reader.namespace


def checkpoint(writer, variables):
    writer.remove_unused(write(writer.next_file(), variables))
    return writer.series.newest()


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    path = tmp_path_factory.mktemp("saves") / "sample"
    write(SaveWriter(path), {"array": np.arange(5000), "words": ["a", {"b": 2}]})
    return path.read_bytes(), path.with_name("damaged")


def refusal(path, data):
    path.write_bytes(data)
    with pytest.raises(DeviceError) as caught:
        check(path)
    return str(caught.value)


@settings(max_examples=300)
@given(st.data())
def test_any_changed_byte_is_refused(sample, data):
    whole, path = sample
    anywhere = st.integers(0, len(whole) - 1)
    at = data.draw(st.integers(0, HEADER.size) | anywhere | anywhere.map(lambda offset: -1 - offset % 400))
    changed = bytearray(whole)
    changed[at] ^= data.draw(st.integers(1, 255))
    assert any(word in refusal(path, changed) for word in ("damaged", "cut short", "not a save", "Upgrade"))


@given(st.data())
def test_any_truncation_and_any_addition_is_refused(sample, data):
    whole, path = sample
    end = data.draw(st.integers(1, 60) | st.integers(1, len(whole) - 1))
    assert "cut short" in refusal(path, whole[:end])
    assert "damaged" in refusal(path, whole + data.draw(st.binary(min_size=1)))


@given(st.binary(max_size=200), st.booleans())
def test_foreign_bytes_are_refused(sample, data, has_magic):
    assert refusal(sample[1], MAGIC * has_magic + data).startswith("it")


def with_index(whole, change):
    """With a true checksum, as a program with a fault might write it."""
    _, version, start, _, _ = HEADER.unpack(whole[: HEADER.size])
    text = change(json.loads(whole[start:]))
    text = text if isinstance(text, bytes) else json.dumps(text).encode()
    return (
        HEADER.pack(MAGIC, version, start, len(text), blocks.checksum(text))
        + whole[HEADER.size : start]
        + text
    )


odd_values = st.sampled_from(
    [-1, 0, 1 << 40, 1 << 63, 1 << 200, 1.5, None, "", "../x", "000001.devwidget", [], {}]
)


@settings(max_examples=200)
@given(st.integers(0, 100), st.integers(0, 3), odd_values)
def test_no_claim_in_the_index_is_believed(sample, number, field, value):
    def change(index):
        index["pieces"][number % len(index["pieces"])][field] = value
        return index

    if (field, value) != (2, ""):
        assert refusal(sample[1], with_index(sample[0], change)).startswith("it")


@pytest.mark.parametrize("text", [b"[" * 200_000, b"\xff\xfe", b"null", b'{"pieces": []}', b"9" * 9000])
def test_an_index_that_is_no_index(sample, text):
    assert refusal(sample[1], with_index(sample[0], lambda _: text)) == "its index is damaged"


@settings(max_examples=150)
@given(
    st.sampled_from(
        ["items.nbytes", "items.offset", "items.block", "blocks.nbytes", "records.nbytes", "entries.record"]
    ),
    st.sampled_from([-1, 1 << 40, 1 << 63, 1 << 200, 1.5, None, "x"]),
)
def test_no_claim_in_the_manifest_is_believed(sample, place, value):
    snapshot, (table, field) = Snapshot({"array": np.arange(9)}, CPU), place.split(".")
    body = snapshot.to_bytes()[len(snapshot.manifest.encode()) :]
    rows = getattr(snapshot.manifest, table)
    rows[0] = type(rows[0])(
        **{name: getattr(rows[0], name) for name in rows[0].__struct_fields__} | {field: value}
    )
    with contextlib.closing(SaveWriter(sample[1])) as writer:
        writer.append(data := memoryview(snapshot.manifest.encode() + body))
        writer.commit(ABOUT, [(format.checksum(data), data.nbytes)])
    assert "the snapshot" in refusal(sample[1], sample[1].read_bytes())


def test_a_sparse_file_that_claims_a_terabyte_is_not_read(tmp_path):
    with open(path := tmp_path / "huge", "wb") as file:
        file.write(HEADER.pack(MAGIC, 1, HEADER.size, (1 << 40) - HEADER.size, bytes(8)))
        file.truncate(1 << 40)
    with pytest.raises(DeviceError, match="its index is damaged"):
        check(path)


def test_what_is_no_file_or_is_newer(sample, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for path in (tmp_path / "pipe", tmp_path, os.devnull):
        with pytest.raises(DeviceError, match="it is not a file"):
            check(path)
    newer = sample[0].replace(MAGIC + b"\1", MAGIC + b"\2", 1)
    assert refusal(sample[1], newer).startswith("it has format 2, and this devwidget reads up to 1. Upgrade")


@pytest.mark.parametrize("elements", [1 << 10, 1 << 16], ids=["small", "large"])
def test_a_checkpoint_writes_only_what_has_changed(tmp_path, elements):
    arrays, writer = list(np.random.default_rng(0).random((256, elements))), stored.SeriesWriter(tmp_path)
    variables = {"log": [], **{f"a{number}": array.copy() for number, array in enumerate(arrays)}}
    whole = checkpoint(writer, variables).stat().st_size
    variables["a7"] += 1
    variables["log"].append("which shifts all that follows")
    assert checkpoint(writer, variables).stat().st_size < whole * 0.1
    assert np.array_equal(load(writer.series.newest())["a7"], arrays[7] + 1)


def test_a_series_stays_whole_and_bounded(tmp_path):
    chance, writer = random.Random(0), stored.SeriesWriter(tmp_path)
    arrays = [np.full(1 << 13, float(number)) for number in range(40)]
    for step in range(80):
        for array in chance.sample(arrays, chance.choice([0, 1, 1, 1, 25])):
            array[0] = step + 100
        assert np.array_equal(load(checkpoint(writer, {"arrays": arrays}))["arrays"], arrays)
        assert writer.series.nbytes() < 3 * sum(array.nbytes for array in arrays)
        assert len(writer.series.files()) <= 33


def test_a_missing_earlier_file_is_refused_and_then_written_again(tmp_path):
    writer, variables = stored.SeriesWriter(tmp_path), {"array": np.arange(1 << 16)}
    first = checkpoint(writer, variables)
    second = checkpoint(writer, {**variables, "more": 1})
    first.unlink()
    with pytest.raises(DeviceError, match=f"needs the file {first.name}"):
        check(second)
    assert load(checkpoint(writer, variables))["array"][-1] == (1 << 16) - 1


def test_old_checkpoints_expire_unless_their_kernel_runs(tmp_path):
    parent, made = tmp_path / "notebook" / "checkpoints", {}
    for name, days in {
        "running": 30,
        "old": 8,
        "largest": 5,
        "fourth": 4,
        "third": 3,
        "second": 2,
        "first": 1,
    }.items():
        writer = stored.SeriesWriter(parent)
        path = checkpoint(writer, {"name": name, "data": bytes(range(200)) * (name == "largest")})
        os.utime(path, (then := path.stat().st_mtime - days * 86400, then))
        made[name] = writer.series
        if name != "running":
            writer.close()
    (parent / "the user's own").mkdir()
    stored.expire(tmp_path)
    assert [name for name, series in made.items() if series.folder.exists()] == [
        "running",
        "largest",
        "third",
        "second",
        "first",
    ]
    assert (parent / "the user's own").is_dir()
