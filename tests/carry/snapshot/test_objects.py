"""Object graphs through a snapshot, in one process."""

import collections
import io
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from devwidget.carry.api import HOST, Item, Reason
from devwidget.carry.devices.placement import NARROWER, DeviceMap, landings
from devwidget.carry.snapshot.reader import SnapshotReader
from devwidget.carry.snapshot.writer import Snapshot
from devwidget.core.errors import UnmovableVariables

torch = pytest.importorskip("torch")
CPU, CUDA = DeviceMap(name="cpu"), DeviceMap({"torch": "cuda:0", "jax": "cuda"}, "cuda", "cuda")


def moved(**objects):
    loaded = {}
    SnapshotReader(io.BytesIO(Snapshot(objects, CPU, is_call=True).to_bytes()), loaded).load(CPU)
    return loaded


slices = st.builds(slice, st.none() | st.integers(-5, 5), st.none() | st.integers(-5, 5), st.integers(1, 3))


@given(
    st.lists(
        st.tuples(st.sampled_from(["numpy", "torch", "to torch", "to numpy", "flip", "T"]), slices, slices),
        max_size=5,
    )
)
def test_views_go_on_sharing_memory(steps):
    family = [np.arange(36.0).reshape(6, 6).copy(), torch.arange(36.0).reshape(6, 6)]
    for kind, rows, columns in steps:
        array = next(
            member
            for member in reversed(family)
            if isinstance(member, np.ndarray) and min(member.strides) >= 0
        )
        tensor = next(member for member in reversed(family) if isinstance(member, torch.Tensor))
        views = {
            "numpy": array[rows, columns],
            "torch": tensor[rows, columns],
            "flip": array[::-1],
            "T": tensor.T,
        }
        family.append({**views, "to torch": torch.from_numpy(array), "to numpy": tensor.numpy()}[kind])
    copies = moved(family=family)["family"]
    for place in range(len(family)):
        family[place] += place + 1
        copies[place] += place + 1
        assert [member.tolist() for member in copies] == [member.tolist() for member in family]


@pytest.mark.parametrize(
    "array",
    [
        np.array(3.5),
        np.empty((0, 3)),
        np.asfortranarray(np.arange(6).reshape(2, 3)),
        np.broadcast_to(np.arange(3), (4, 3)),
        np.array(["a", "bc"]),
        np.array([{"a": 1}, None]),
        np.array(["2020-01-01", "2021-05-05"], "datetime64[D]")[::-1],
        np.ones(3, [("a", "i2"), ("b", ">f8")])["b"],
        np.frombuffer(b"abcd", np.uint8),
        np.ma.array([1, 2], mask=[0, 1]),
    ],
    ids=lambda array: f"{array.dtype}{array.shape}",
)
def test_arrays_keep_their_type_values_and_flags(array):
    copy = moved(array=array)["array"]
    assert (type(copy), copy.dtype, copy.tolist()) == (type(array), array.dtype, array.tolist())
    assert (copy.flags.writeable, copy.flags.f_contiguous) == (
        array.flags.writeable,
        array.flags.f_contiguous,
    )


@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e4m3fn", "complex64", "bool", "int64"])
def test_a_tensor_of_any_width_keeps_its_bits(dtype):
    tensor = torch.arange(4).to(getattr(torch, dtype))
    copy = moved(tensor=tensor)["tensor"]
    assert copy.dtype == tensor.dtype
    assert copy.view(torch.uint8).tolist() == tensor.view(torch.uint8).tolist()


def test_sparse_tensors_keep_their_values_and_go_on_learning():
    got = moved(sparse=torch.eye(3).to_sparse(), learning=torch.nn.Parameter(torch.eye(3).to_sparse()))
    assert got["sparse"].to_dense().equal(torch.eye(3))
    assert got["learning"].requires_grad


def test_layers_without_weights_can_still_get_them():
    got = moved(meta=torch.nn.Linear(2, 3, device="meta"), lazy=torch.nn.LazyLinear(2))
    assert got["meta"].weight.is_meta
    assert got["lazy"](torch.ones(5)).shape == (2,)


def test_a_conjugate_view_keeps_its_sign():
    assert moved(conjugate=torch.tensor([1j]).conj())["conjugate"].item() == -1j


def test_an_empty_tensor_can_still_grow():
    assert moved(empty=torch.empty(0, 2))["empty"].resize_(3).shape == (3,)


def test_a_tensor_keeps_its_hooks_and_attributes():
    hooked = torch.ones(2, requires_grad=True)
    hooked.register_hook(lambda grad: grad * 5)
    hooked.label = "mine"
    got = moved(hooked=hooked)["hooked"]
    got.sum().backward()
    assert (got.grad.tolist(), got.label) == ([5, 5], "mine")


def test_a_loss_arrives_without_its_graph():
    loss = moved(loss=torch.ones(2, requires_grad=True).sum())["loss"]
    with pytest.raises(RuntimeError, match="does not require grad"):
        loss.backward()


def test_a_memmap_is_mapped_again_and_never_emptied(tmp_path):
    mapped = np.memmap(tmp_path / "data", "int32", "w+", shape=(4,))
    mapped[:] = [1, 2, 3, 4]
    copy = moved(part=mapped[1:])["part"]
    copy[0] = 9
    copy.flush()
    assert np.fromfile(tmp_path / "data", "int32").tolist() == [1, 9, 3, 4]


class Buffered:
    def __init__(self, data):
        self.data = data

    def __reduce_ex__(self, protocol):
        return Buffered, (pickle.PickleBuffer(self.data),)


def test_other_libraries_buffers_travel_out_of_band():
    assert bytes(moved(one=Buffered(bytearray(b"abc")))["one"].data) == b"abc"


def test_every_culprit_is_named_with_all_that_reaches_it(tmp_path):
    with open(tmp_path / "log", "w") as file:
        inner = collections.deque([file])
        with pytest.raises(UnmovableVariables) as raised:
            moved(fine=1, first=inner, also_fine=[2], second={"alias": inner})
    assert raised.value.reasons == {"first": "it holds a file", "second": "it holds a file"}


def devices(items, source, destination):
    return [landing.device for landing in landings(items, source, destination)]


def test_an_array_lands_by_its_history_and_by_what_holds_it():
    fresh, dataset = Item("torch", 4), Item("torch", 4, host_data=Reason("Dataset"))
    returning, homebody = (
        Item("torch", 4, home="cuda:1", host_data=Reason("Dataset")),
        Item("torch", 4, home=HOST),
    )
    follower = Item("torch", 4, follows=3)
    assert devices([fresh, dataset, returning, homebody, follower], CPU, CUDA) == [
        "cuda:0",
        "cpu",
        "cuda:1",
        "cpu",
        "cpu",
    ]
    assert [landing.home for landing in landings([fresh, Item("torch", 4, "cuda:1")], CUDA, CPU)] == [
        HOST,
        "cuda:1",
    ]
    assert devices(
        [fresh, Item("torch", 4, "cuda:1"), Item("torch", 4, "cuda:0", kept=True)], CUDA, CUDA
    ) == ["cpu", "cuda:1", "cpu"]


def test_float64_stays_on_the_cpu_rather_than_being_narrowed_on_mps():
    wide, single = Item("torch", 8, dtypes={"float64"}), Item("torch", 4, dtypes={"float32"})
    placed = landings([wide, single], CPU, DeviceMap({"torch": "mps:0"}, "mps", "mps"))
    assert [landing.device for landing in placed] == ["cpu", "mps:0"]
    assert placed[0].reason == NARROWER
