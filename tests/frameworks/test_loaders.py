"""Data loading stays on the host, and its workers neither touch the device nor hang."""

import pytest
from kernels import needs

pytestmark = [needs("torch_xla"), pytest.mark.slow]

SETUP = """
import functools, multiprocessing, torch
from torch import nn
from torch.utils.data import DataLoader, Dataset, IterableDataset, TensorDataset
device = "cpu"
def load(data, **options): return DataLoader(data, **{"batch_size": 4, "num_workers": 1, "timeout": 30, **options})
def total(loader): return sum(batch.sum().item() for batch in loader)
mean, std, in_helper, in_class, in_closure, in_partial, in_default, in_collate, unrelated = (torch.ones(4) for _ in range(9))
def helper(row): return row + in_helper
class Shift(nn.Module):
    def __init__(self): super().__init__(); self.register_buffer("by", torch.ones(4))
    def forward(self, row): return row + self.by
class Rows(Dataset):
    offset = in_class
    def __init__(self, transform=helper): self.transform, self.device, self.unrelated = transform, torch.device("cpu"), None
    def __len__(self): return 4
    def __getitem__(self, i): return self.transform((torch.ones(4).to(self.device) - mean) / std + self.offset)
shift, encoder, model = Shift(), nn.Linear(4, 4), nn.Linear(4, 4)
for layer in (encoder, model): nn.init.ones_(layer.weight); nn.init.zeros_(layer.bias)
optimizer = torch.optim.SGD(model.parameters())
loaders = {
    "globals": load(Rows()),
    "module": load(Rows(shift)),
    "closure": load(Rows((lambda by: lambda row: row + by)(in_closure))),
    "partial": load(Rows(functools.partial(torch.add, in_partial))),
    "default": load(Rows(lambda row, by=in_default: row + by)),
    "collate": load([torch.ones(4)] * 4, collate_fn=lambda rows: torch.stack(rows) + in_collate),
    "encoder": load(Rows(lambda row: encoder(row).detach() / 2)),
    "trained": load(Rows(lambda row: model(row).detach() / 2)),
    "device": load(Rows(lambda row: row.to(device) + torch.ones(4, device=device))),
}
"""


@pytest.fixture(scope="module")
def moved(start_shared_kernel):
    kernel = start_shared_kernel("%load_ext devwidget", SETUP)
    kernel.summary = kernel.run("%device xla\nmodel(unrelated).sum().item()").text
    return kernel


def total(kernel, loader):
    kernel.run(f"found = total({loader})")
    return kernel.value("found")


def test_what_loading_can_reach_stays_on_the_host(moved):
    reached = "mean, std, in_helper, in_class, in_closure, in_partial, in_default, in_collate, shift.by, encoder.weight"
    assert moved.value(f"[one.is_cpu for one in ({reached})]") == [True] * 10
    assert moved.value("[unrelated.is_xla, model.weight.is_xla]") == [True, True]
    assert moved.value("str(loaders['globals'].dataset.device)") == "cpu"
    assert "since a data loader runs them: encoder." in moved.summary


@pytest.mark.parametrize(
    "name", ["globals", "module", "closure", "partial", "default", "collate", "encoder", "trained", "device"]
)
def test_a_loader_from_before_the_switch(moved, name):
    assert total(moved, f"loaders[{name!r}]") == 32


@pytest.mark.parametrize(
    "loader",
    [
        "load(Rows(lambda row: row + unrelated))",
        "load(unrelated.repeat(4, 1) * 2, shuffle=True, num_workers=2, persistent_workers=True)",
        "load([unrelated * 8], batch_size=None)",
        "load(unrelated.repeat(4, 1) * 2, multiprocessing_context='spawn', timeout=90)",
    ],
)
def test_a_new_loader_that_reads_moved_tensors(moved, loader):
    assert total(moved, loader) == 32


def test_a_tensor_that_no_search_can_find_is_an_error_not_a_hang(moved):
    error = moved.attempt("total(load(Rows(lambda row: row + globals()['unrelated'])))").error
    assert "child process reached a tensor of shape (4,) on xla:0" in error and "num_workers=0" in error


def test_strict_keeps_the_workers_safe(moved):
    moved.run("%device restart --strict")
    assert total(moved, "load(Rows(lambda row: row + unrelated))") == total(moved, "loaders['device']") == 32
