"""Data that is not arrays: what it takes to move, and that it still arrives as it was."""

import io
import math
import tracemalloc

import pytest

from devwidget import DeviceError
from devwidget.carry.devices.placement import DeviceMap
from devwidget.carry.snapshot import record_buffer
from devwidget.carry.snapshot.reader import SnapshotReader
from devwidget.carry.snapshot.spool import Size
from devwidget.carry.snapshot.writer import Snapshot

CPU = DeviceMap()


class Row:
    def __init__(self, number):
        self.number, self.name = number, str(number)


def loaded(data):
    SnapshotReader(io.BytesIO(data), arrived := {}).load(CPU)
    return arrived


SHAPES = {
    "floats": lambda: [number / 3 for number in range(400_000)],
    "tokens": lambda: [list(range(300, 800)) for _ in range(1000)],
    "short strings": lambda: [f"token {number}" for number in range(200_000)],
    "long strings": lambda: [f"{number:3000}" for number in range(5000)],
    "one string": lambda: "x" * 10_000_000,
    "images": lambda: [bytes([number]) * 100_000 for number in range(100)],
    "small dicts": lambda: [{"id": n, "name": str(n), "values": [n, n / 2]} for n in range(50_000)],
    "one dict": lambda: {f"word {number}": number for number in range(200_000)},
    "one set": lambda: set(range(1000, 400_000)),
    "pairs": lambda: [(number, number / 2) for number in range(200_000)],
    "instances": lambda: list(map(Row, range(100_000))),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_the_check_for_memory_asks_for_what_loading_takes(shape):
    snapshot = Snapshot({"it": SHAPES[shape]()}, CPU)
    asked, data = Size.of(snapshot.manifest, snapshot.nbytes, CPU).resident, snapshot.to_bytes()
    tracemalloc.start()
    try:
        loaded(data)
        taken = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert 0.9 < asked / taken < 1.8, (asked, taken)


def test_large_variables_go_on_sharing_their_objects():
    first, second = ([[number] for number in range(30_000 * size)] for size in (1, 2))
    rows = list(map(Row, range(20_000)))
    second[7], rows[15_000].name = first[5], second[9]
    alone = [[number] for number in range(20_000)]
    variables = {"early": [first[1]], "first": first, "second": second, "rows": rows, "late": [second[3]]}
    snapshot = Snapshot({**variables, "alone": alone, "alias": second}, CPU)
    it = loaded(snapshot.to_bytes())
    assert it["second"][7] is it["first"][5]
    assert it["rows"][15_000].name is it["second"][9]
    assert it["early"][0] is it["first"][1]
    assert it["late"][0] is it["second"][3]
    assert it["alias"] is it["second"]
    assert len(snapshot.manifest.records) == 2


class Guarded(Row):
    @property
    def name(self):
        return vars(self)["name"]

    @name.setter
    def name(self, value):
        vars(self)["name"] = value + "!"


def test_many_instances_arrive_as_a_few_would():
    rows, guarded = list(map(Row, range(3000))), list(map(Guarded, range(3000)))
    rows[2000].extra, rows[2001].name, rows[2002].number = 1, rows[2001], math.nan
    del rows[2003].number
    rows[2003].number = 0
    it = loaded(Snapshot({"rows": rows, "guarded": guarded, "held": [vars(rows[2004])]}, CPU).to_bytes())
    assert [list(vars(row)) for row in it["rows"]] == [list(vars(row)) for row in rows]
    assert vars(it["rows"][2999]) == {"number": 2999, "name": "2999"}
    assert it["guarded"][2999].name == "2999!"
    assert it["rows"][2001].name is it["rows"][2001]
    assert it["rows"][2002].number is math.nan
    assert it["held"][0] is vars(it["rows"][2004])


@pytest.mark.parametrize("disk", ["has room", "is full", "is missing"])
def test_large_records_wait_on_the_disk_if_they_can(monkeypatch, tmp_path, disk):
    monkeypatch.setattr(record_buffer.files, "free_bytes", lambda folder: 0 if disk == "is full" else 1 << 40)
    monkeypatch.setenv("DEVWIDGET_SPOOL", str(tmp_path / "absent" if disk == "is missing" else tmp_path))
    texts = [f"{number:4000}" for number in range(20_000)]
    tracemalloc.start()
    try:
        snapshot = Snapshot({"texts": texts}, CPU)
        kept = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert (kept < snapshot.nbytes / 3) == (disk == "has room")
    assert snapshot.has_text(texts[-1])
    assert loaded(snapshot.to_bytes())["texts"] == texts


def test_pickling_stops_before_it_runs_out_of_memory(monkeypatch):
    monkeypatch.setattr(record_buffer, "host_memory", lambda: (1 << 20, 1 << 30))
    with pytest.raises(DeviceError, match=r"saving the rest of the variables needs .* and 1\.0 MiB is free"):
        Snapshot({"texts": [f"{number:4000}" for number in range(10_000)]}, CPU)
