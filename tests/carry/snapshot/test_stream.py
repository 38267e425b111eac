"""A snapshot that is read straight from the memory of the process that has made it."""

import contextlib
import random
import threading
from multiprocessing import AuthenticationError
from pathlib import Path

import numpy as np
import pytest

from devwidget.carry.api import Memory
from devwidget.carry.devices.placement import DeviceMap
from devwidget.carry.snapshot import blocks
from devwidget.carry.snapshot.reader import SnapshotReader
from devwidget.carry.snapshot.stream import Endpoint, StreamBroken, StreamedSnapshot, StreamSource
from devwidget.carry.snapshot.writer import Snapshot
from devwidget.core import children
from devwidget.core.platform import files, pipes

CPU = DeviceMap()


@contextlib.contextmanager
def streaming(snapshot, key="secret"):
    folder = children.private_folder()
    address = files.private_address(folder)
    with (
        contextlib.closing(StreamSource(snapshot, Endpoint(address, "secret"))) as source,
        contextlib.closing(StreamedSnapshot(Endpoint(address, key), snapshot.nbytes)) as file,
    ):
        yield source, file
    children.remove_folder(Path(folder))


def on_a_device(snapshot, fetching):
    """Each of its arrays is then copied by a call, which `fetching` hears of."""
    for number, (_, variable) in enumerate(snapshot._memories):
        copy = bytes(snapshot.memory_of(number))

        def fetch(variable=variable, copy=copy):
            fetching(variable)
            return memoryview(copy)

        snapshot._memories[number] = (Memory(copy, fetch=fetch), variable)
    return snapshot


@pytest.mark.parametrize("way", ["quickest", "portable", "where lending is forbidden"])
def test_any_stretch_of_a_stream_is_that_of_the_file(monkeypatch, way):
    if way == "portable":
        monkeypatch.setattr(pipes, "for_sending", pipes.Plain)
        monkeypatch.setattr(pipes, "for_receiving", pipes.Plain)
    elif way != "quickest":
        monkeypatch.setattr(pipes, "_libc", lambda: type("Libc", (), {"vmsplice": lambda *_: -1}))
    draw = np.random.default_rng(0)
    sizes = (1, 70_000, blocks.PIECE - 1, blocks.PIECE, 2 * blocks.PIECE + 3, *range(1, 300))
    variables = {
        "arrays": [draw.integers(0, 256, size, "u1") for size in sizes],
        "texts": [f"{number:500}" for number in range(40_000)],
        "long": (draw.bytes(200_000), "\u00e9" * 200_000, bytearray(draw.bytes(100_000))),
    }
    snapshot, arrived, seeded = Snapshot(variables, CPU), {}, random.Random(0)
    whole = snapshot.to_bytes()
    with streaming(snapshot) as (_, file):
        for _ in range(200):
            start, nbytes = seeded.randrange(len(whole)), 1 << seeded.randrange(22)
            assert (
                blocks.read_bytes(file, start, min(nbytes, len(whole) - start))
                == whole[start : start + nbytes]
            )
        SnapshotReader(file, arrived).load(CPU)
    assert all(map(np.array_equal, arrived["arrays"], variables["arrays"]))
    assert (arrived["texts"], arrived["long"]) == (variables["texts"], variables["long"])


def test_many_small_variables_take_few_requests(monkeypatch):
    variables, arrived, requests = {f"array{size}": np.arange(size) for size in range(500)}, {}, []
    answer = StreamSource._answer
    monkeypatch.setattr(StreamSource, "_answer", lambda *arguments: requests.append(1) or answer(*arguments))
    with streaming(Snapshot(variables, CPU)) as (_, file):
        SnapshotReader(file, arrived).load(CPU)
    assert all(np.array_equal(arrived[name], array) for name, array in variables.items())
    assert len(requests) < 20


def test_the_next_array_leaves_its_device_while_one_streams():
    fetched = {name: threading.Event() for name in "abc"}
    snapshot = Snapshot({name: np.ones(1 << 20) for name in fetched}, CPU)
    with streaming(on_a_device(snapshot, lambda name: fetched[name].set())) as (_, file):
        SnapshotReader(file, {}).load(CPU, pick=["a"])
        assert fetched["b"].wait(60)
        assert not fetched["c"].is_set()


def test_an_array_that_cannot_be_read_stops_the_load():
    snapshot, arrived = Snapshot({"fine": np.ones(1 << 20), "lost": np.ones(1 << 20)}, CPU), {}
    with streaming(on_a_device(snapshot, lambda name: 1 / (name != "lost"))) as (source, file):
        with pytest.raises(StreamBroken):
            SnapshotReader(file, arrived).load(CPU)
        assert "cannot be read from its device" in source.failure.reasons["lost"]
        assert arrived == {}


def test_a_reader_without_the_key_gets_nothing():
    with (
        streaming(Snapshot({"it": 1}, CPU), key="guess") as (_, file),
        pytest.raises(StreamBroken) as refusal,
    ):
        file.read_at(0, memoryview(bytearray(8)))
    assert isinstance(refusal.value.__cause__, AuthenticationError)
