"""The check on arrival compares every array, however deep it sits and however many there are."""

import io

import numpy as np
import pytest
from kernels import needs

from devwidget.carry.checks import arrival
from devwidget.carry.devices.placement import DeviceMap
from devwidget.carry.snapshot.reader import SnapshotReader
from devwidget.carry.snapshot.writer import Snapshot

torch = pytest.importorskip("torch")
CPU = DeviceMap(name="cpu")


def loaded(pick=None, **variables):
    reader = SnapshotReader(io.BytesIO(Snapshot(variables, CPU, is_checked=True).to_bytes()), {})
    reader.load(CPU, pick=pick)
    return reader


def verdict(reader):
    """What stops the switch, by its path, and the paths that are only named."""
    remarks = {}
    found = arrival.differences(reader.expectations, reader.values, remarks)
    stopping = {path: why.removeprefix("it would not arrive as it is: ") for path, why in found.items()}
    return stopping, [path for paths in remarks.values() for path in paths]


def learning():
    tensor = torch.ones(2, 3, requires_grad=True)
    tensor.sum().backward()
    return tensor


def buried(value):
    for _ in range(30):
        value = [value]
    return value


DEPTH = "[0]" * 30
FAULTS = {
    "its shape would be (1, 2, 3) instead of (2, 3)": lambda tensor: setattr(tensor, "data", tensor[None]),
    "its dtype would be torch.float64 instead of torch.float32": lambda tensor: setattr(
        tensor, "data", tensor.double()
    ),
    "its requires_grad would be False instead of True": lambda tensor: tensor.requires_grad_(False),
    "its gradient would be missing": lambda tensor: setattr(tensor, "grad", None),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_one_changed_tensor_among_thousands_is_found(fault):
    reader = loaded(runs=[*(torch.ones(1) for _ in range(2000)), buried(learning())])
    assert verdict(reader) == ({}, [])
    FAULTS[fault](eval(f"runs[2000]{DEPTH}", reader.values.copy()))
    stopping, _ = verdict(reader)
    assert list(stopping) == [f"runs[2000]{DEPTH}"]
    assert stopping[f"runs[2000]{DEPTH}"].startswith(fault)


def test_a_changed_array_is_found_in_the_last_of_thousands_of_variables():
    reader = loaded(**{f"array{number}": np.ones(4) for number in range(2000)})
    reader.values["array1999"].resize((2, 2), refcheck=False)
    assert verdict(reader) == ({"array1999": "its shape would be (2, 2) instead of (4,)"}, [])


@needs("jax")
def test_a_jax_array_that_is_rebuilt_wrongly_is_found(monkeypatch):
    import jax

    arrays = [jax.numpy.ones(1), {"scalar": jax.numpy.ones(())}]
    monkeypatch.setattr(jax, "device_put", lambda values, _, put=jax.device_put: put(values.reshape(1)))
    assert verdict(loaded(arrays=arrays)) == (
        {"arrays[1]['scalar']": "its shape would be (1,) instead of ()"},
        [],
    )


@pytest.mark.parametrize(
    "array",
    [
        np.empty((0, 2), ">f8"),
        np.zeros(2, "U0"),
        np.array(1.5, ">f4"),
        np.ma.array([1, 2], ">i4", mask=[0, 1]),
        np.array([{}, None]),
        np.rec.array([(1, 2.0)], "i2,>f8"),
        np.array(["a"], "T"),
    ],
    ids=lambda array: f"{type(array).__name__}-{array.dtype}",
)
def test_an_unusual_array_passes(array):
    assert verdict(loaded(array=array)) == ({}, [])


class Converts:
    """Hands over other arrays than it holds."""

    def __init__(self, values, convert):
        self.values, self.convert = buried(values), convert

    def __reduce__(self):
        return Converts, (self.convert(eval(f"self.values{DEPTH}")), self.convert)


def test_every_instance_of_a_class_that_pickles_itself_is_compared():
    parts = [Converts(np.ones(6), np.ravel) for _ in range(300)] + [Converts(np.ones((2, 3)), np.ravel)]
    stopping, _ = verdict(loaded(parts=parts))
    assert stopping == {f"parts[300].values{DEPTH}": "its shape would be (6,) instead of (2, 3)"}


def test_a_class_that_detaches_its_tensor_is_stopped():
    stopping, _ = verdict(loaded(part=Converts(learning(), torch.detach)))
    assert stopping == {f"part.values{DEPTH}": "its requires_grad would be False instead of True"}


def test_a_variable_with_very_many_changes_is_named_whole():
    stopping, _ = verdict(loaded(parts=[Converts(np.ones((2, 3)), np.ravel) for _ in range(300)]))
    assert list(stopping) == ["parts"]
    assert stopping["parts"].startswith("300 of its arrays differ")


class Restores:
    def __init__(self):
        self.weight = learning()

    def __getstate__(self):
        return self.weight.detach(), self.weight.grad

    def __setstate__(self, state):
        self.weight = state[0].requires_grad_()
        self.weight.grad = state[1]


def test_a_class_that_restores_its_tensor_in_its_own_way_passes():
    assert verdict(loaded(part=Restores())) == ({}, [])


class Forgets:
    def __init__(self, **attributes):
        vars(self).update(attributes)

    def __reduce__(self):
        return Forgets, ()


def test_data_that_is_only_named_like_a_cache_is_not_lost_in_silence():
    stopping, named = verdict(loaded(note=Forgets(memo="call Ann", timestamps=np.arange(3))))
    assert (stopping, sorted(named)) == ({}, ["note.memo", "note.timestamps"])


def test_loading_one_variable_checks_it_without_loading_the_arrays_of_its_neighbour():
    shared = [1]
    reader = loaded(pick=["first"], first=[shared, np.ones(1)], second=[shared, np.ones(2)])
    assert [array.shape for expected in reader.expectations for array in expected.arrays] == [(1,)]
