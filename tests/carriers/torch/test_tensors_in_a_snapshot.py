"""Tensors come out of a snapshot with their shapes, dtypes, values and gradients."""

import io

import pytest

from devwidget.carry.checks import arrival
from devwidget.carry.devices.placement import DeviceMap
from devwidget.carry.snapshot.reader import SnapshotReader
from devwidget.carry.snapshot.writer import Snapshot

torch = pytest.importorskip("torch")
CPU = DeviceMap(name="cpu")


def moved(**variables):
    """The variables after a checked snapshot."""
    reader = SnapshotReader(io.BytesIO(Snapshot(variables, CPU, is_checked=True).to_bytes()), {})
    reader.load(CPU)
    assert arrival.differences(reader.expectations, reader.values, {}) == {}
    return reader.values


def test_families_of_views_arrive_as_they_were():
    from tensor_families import described, family

    families = {seed: family(seed) for seed in range(1040)}
    assert described(moved(families=families)["families"]) == described(families)


def test_views_that_were_loaded_without_gradients_take_a_write_that_needs_them():
    table, weight = torch.zeros(3, 2), torch.ones(2, requires_grad=True)
    row = table[1]
    with torch.no_grad():
        row, table = moved(row=row, table=table).values()
    row += weight
    table.sum().backward()
    assert weight.grad.tolist() == [1, 1]


def test_a_gradient_that_was_assigned_to_a_result_is_kept():
    result = torch.ones(2, requires_grad=True) * 2
    result.grad = torch.full((2,), 7.0)
    assert moved(result=result)["result"].grad.tolist() == [7, 7]


class Tagged(torch.Tensor):
    pass


def test_a_result_of_a_subclass_keeps_its_type_and_its_retained_gradient():
    result = torch.ones(2).as_subclass(Tagged).requires_grad_() * 2
    result.retain_grad()
    result.sum().backward()
    copy = moved(result=result)["result"]
    assert (type(copy), copy.requires_grad, copy.grad.tolist()) == (Tagged, True, [1, 1])


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.eye(2).to_sparse(),
        lambda: torch.eye(2).to_sparse_csr(),
        lambda: torch.ones(2, device="meta"),
        lambda: torch.nn.Parameter(torch.ones(2, device="meta")),
        lambda: torch.nested.nested_tensor([torch.ones(1), torch.ones(2)], layout=torch.jagged),
    ],
    ids=["sparse", "compressed", "meta", "meta parameter", "jagged"],
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_tensor_without_a_plain_storage_keeps_its_gradient(make):
    tensor = make().requires_grad_()
    tensor.grad = tensor.detach().clone()
    copy = moved(tensor=tensor, result=tensor * 2)["tensor"]
    assert (type(copy), copy.requires_grad, copy.grad.layout) == (type(tensor), True, tensor.layout)
