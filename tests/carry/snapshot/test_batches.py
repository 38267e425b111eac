"""Large tensors that are read together, and arrays that leave their device in parts."""

import io
import types

import pytest

from devwidget.carry.api import Purpose
from devwidget.carry.devices.placement import DeviceMap
from devwidget.carry.snapshot import batches
from devwidget.carry.snapshot.reader import SnapshotReader
from devwidget.carry.snapshot.writer import Snapshot
from devwidget.core.errors import UnmovableVariables

torch = pytest.importorskip("torch")
CPU = DeviceMap(name="cpu")


def large(value):
    return torch.full((batches.SMALLEST,), value, dtype=torch.uint8)


def test_a_batch_leaves_out_what_is_small_or_shares_its_memory():
    shared = large(3)
    parts = [large(1), torch.ones(2), shared, shared.numpy(), large(4), torch.empty(0), large(5).numpy()]
    reader = SnapshotReader(io.BytesIO(Snapshot({"parts": parts}, CPU).to_bytes()), {})
    reader.load(CPU)
    copies = reader.values["parts"]
    assert [copy.tolist() for copy in copies] == [part.tolist() for part in parts]
    copies[2][0] = 9
    assert copies[3][0] == 9


def test_a_variable_that_is_not_wanted_is_not_read_ahead(monkeypatch):
    sizes, read = [], batches.read
    monkeypatch.setattr(batches, "read", lambda file, places: sizes.append(len(places)) or read(file, places))
    variables = {"wanted": [large(1), large(2)], "other": [large(3)]}
    SnapshotReader(io.BytesIO(Snapshot(variables, CPU).to_bytes()), {}).load(CPU, pick=["wanted"])
    assert sizes == [2]


def test_damage_is_put_down_to_the_tensor_that_has_it():
    model = types.SimpleNamespace(first=large(1), second=large(2), third=large(3))
    stored = bytearray(Snapshot({"model": model}, CPU, purpose=Purpose.SAVE).to_bytes())
    stored[stored.index(bytes([2]) * 1000)] = 7
    with pytest.raises(UnmovableVariables) as refusal:
        SnapshotReader(io.BytesIO(stored), {}).load(CPU, names_paths=True)
    assert list(refusal.value.reasons) == ["model.second"]
