"""Data loading stays on the host, and its workers neither touch the device nor hang."""

import pytest
from cards import NPU, XLA
from journeys import IN_NOTEBOOK, Route
from kernels import needs

pytestmark = needs("torch")

if IN_NOTEBOOK:
    import functools

    import torch
    from torch import nn
    from torch.utils.data import DataLoader, Dataset

    device, unrelated = "cpu", torch.ones(4)

    class Rows(Dataset):
        """Four rows of ones, each through a transform."""

        def __init__(self, transform):
            self.transform = transform

        def __len__(self):
            return 4

        def __getitem__(self, position):
            return self.transform(torch.ones(4))

    def load(data, **options):
        usual = {"batch_size": 4, "num_workers": 1, "timeout": 30, "multiprocessing_context": "fork"}
        return DataLoader(data, **usual | options)

    def total(loader):
        return sum(batch.sum().item() for batch in loader)

    def doubling_layer():
        layer = nn.Linear(4, 4)
        nn.init.constant_(layer.weight, 0.5)
        nn.init.zeros_(layer.bias)
        return layer


@pytest.fixture(scope="module", params=[NPU, XLA])
def route(request, start_beside):
    # The device has computed before any worker is forked.
    line = f"%device {request.param}\nunrelated.sum().item()"
    return Route(start_beside(request.param), {"the device": line})


def test_a_tensor_that_no_loader_reaches_moves(switch_to):
    switch_to("the device")
    assert unrelated.device.type == device != "cpu"


def test_the_globals_that_a_dataset_reads_stay_on_the_host(switch_to):
    mean, std, in_helper, in_class = (torch.ones(4) for _ in range(4))

    def helper(row):
        return row + in_helper

    class Normalized(Rows):
        offset = in_class

        def __getitem__(self, position):
            return self.transform((torch.ones(4) - mean) / std + self.offset)

    reading_globals = load(Normalized(helper))
    switch_to("the device")
    assert [tensor.is_cpu for tensor in (mean, std, in_helper, in_class)] == [True] * 4
    assert total(reading_globals) == 32


def test_a_datasets_own_device_stays_the_cpu(switch_to):
    class Placed(Rows):
        def __getitem__(self, position):
            return super().__getitem__(position).to(self.device)

    placed = load(Placed(lambda row: row * 2))
    placed.dataset.device, placed.dataset.unrelated = torch.device("cpu"), None
    switch_to("the device")
    assert placed.dataset.device.type == "cpu"
    assert total(placed) == 32


def test_the_buffer_of_a_transform_stays_on_the_host(switch_to):
    class Shift(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("by", torch.ones(4))

        def forward(self, row):
            return row + self.by

    shift = Shift()
    shifted = load(Rows(shift))
    switch_to("the device")
    assert shift.by.is_cpu
    assert total(shifted) == 32


def test_a_tensor_in_a_transforms_closure_stays_on_the_host(switch_to):
    def adding(amount):
        return lambda row: row + amount

    in_closure = torch.ones(4)
    with_closure = load(Rows(adding(in_closure)))
    switch_to("the device")
    assert in_closure.is_cpu
    assert total(with_closure) == 32


def test_a_tensor_in_a_partial_stays_on_the_host(switch_to):
    in_partial = torch.ones(4)
    with_partial = load(Rows(functools.partial(torch.add, in_partial)))
    switch_to("the device")
    assert in_partial.is_cpu
    assert total(with_partial) == 32


def test_a_transforms_default_argument_stays_on_the_host(switch_to):
    in_default = torch.ones(4)
    with_default = load(Rows(lambda row, by=in_default: row + by))
    switch_to("the device")
    assert in_default.is_cpu
    assert total(with_default) == 32


def test_what_the_collate_function_reads_stays_on_the_host(switch_to):
    in_collate = torch.ones(4)
    collating = load([torch.ones(4)] * 4, collate_fn=lambda rows: torch.stack(rows) + in_collate)
    switch_to("the device")
    assert in_collate.is_cpu
    assert total(collating) == 32


def test_a_model_that_only_a_loader_runs_stays_on_the_host(switch_to):
    encoder = doubling_layer()
    encoding = load(Rows(lambda row: encoder(row).detach()))
    summary = switch_to("the device")
    assert "since a data loader runs them: encoder." in summary
    assert encoder.weight.is_cpu
    assert total(encoding) == 32


def test_a_model_that_is_trained_moves_although_a_loader_runs_it(switch_to):
    model = doubling_layer()
    optimizer = torch.optim.SGD(model.parameters())
    predicting = load(Rows(lambda row: model(row).detach()))
    switch_to("the device")
    assert model.weight.device.type == device
    assert optimizer.param_groups[0]["params"][0] is model.weight
    assert total(predicting) == 32


def test_a_worker_that_names_the_device_gets_the_cpu(switch_to):
    naming_the_device = load(Rows(lambda row: row.to(device) + torch.ones(4, device=device)))
    switch_to("the device")
    assert total(naming_the_device) == 32


def test_a_new_transform_may_read_a_moved_tensor(switch_to):
    switch_to("the device")
    assert total(load(Rows(lambda row: row + unrelated))) == 32


def test_persistent_workers_may_shuffle_a_moved_tensor(switch_to):
    switch_to("the device")
    assert total(load(unrelated.repeat(4, 1) * 2, shuffle=True, num_workers=2, persistent_workers=True)) == 32


def test_a_loader_without_batches_may_hand_out_a_moved_tensor(switch_to):
    switch_to("the device")
    assert total(load([unrelated * 8], batch_size=None)) == 32


def test_a_worker_from_a_fork_server_may_read_a_moved_tensor(switch_to):
    switch_to("the device")
    assert total(load(unrelated.repeat(4, 1) * 2, multiprocessing_context="forkserver", timeout=90)) == 32


@pytest.mark.exhaustive
def test_a_spawned_worker_may_read_a_moved_tensor(switch_to):
    switch_to("the device")
    assert total(load(unrelated.repeat(4, 1) * 2, multiprocessing_context="spawn", timeout=90)) == 32


def test_a_tensor_that_no_search_can_find_is_an_error_rather_than_a_hang(arrived):
    error = arrived.attempt("total(load(Rows(lambda row: row + globals()['unrelated'])))").error
    assert f"child process reached a tensor of shape (4,) on {arrived.device}:0" in error
    assert "num_workers=0" in error
