"""What a cache keeps is decided by its results, never by its function's name."""

import functools
import io
import socket

import pytest

from devwidget.carry.devices.placement import DeviceMap
from devwidget.carry.snapshot.reader import SnapshotReader
from devwidget.carry.snapshot.writer import Snapshot

CPU, CARD = DeviceMap(name="cpu"), DeviceMap({"torch": "cuda:0"}, "cuda", "cuda")


class Device:
    """One of the user's, such as a sensor."""


def moved(name, results, destination=CARD):
    """What a function with these results in its cache returns afterwards, and the summary's remarks."""

    def function(key):
        return answers.get(key, "computed again")

    answers, function.__name__ = dict(results), name
    cached = functools.cache(function)
    list(map(cached, results))
    answers.clear()
    snapshot = Snapshot({name: cached}, CPU)
    reader = SnapshotReader(io.BytesIO(snapshot.to_bytes()), {})
    reader.load(destination)
    return list(map(reader.values[name], results)), " ".join([*snapshot.packing.remarks, *reader.remarks])


def test_a_function_that_only_sounds_like_a_device_keeps_its_results():
    results, remarks = moved("available_rooms", {1: [101, 102]})
    assert results == [[101, 102]]
    assert "cache_clear()" in remarks


def test_a_result_of_a_class_called_device_is_kept():
    (sensor,), remarks = moved("connect", {1: Device()})
    assert (type(sensor).__name__, remarks) == ("Device", "")


def test_only_the_result_that_names_the_old_device_is_computed_again():
    results, remarks = moved("pick", {1: "cpu", 2: "cpu load", 3: "cuda", 4: ["cpu:0"]})
    assert results == ["computed again", "cpu load", "cuda", "computed again"]
    assert "name the old device" in remarks


def test_a_device_name_is_kept_if_the_device_stays():
    assert moved("get_device", {1: "cpu"}, CPU) == (["cpu"], "")


def test_a_frameworks_device_is_asked_for_again():
    torch = pytest.importorskip("torch")
    assert moved("pick", {1: torch.device("cpu"), 2: 2})[0] == ["computed again", 2]


def test_a_result_that_cannot_move_takes_no_other_with_it():
    with socket.socket() as link:
        results, remarks = moved("load", {1: link, 2: [2]})
    assert results == ["computed again", [2]]
    assert "cannot move" in remarks
