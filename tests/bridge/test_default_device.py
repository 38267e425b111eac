"""--default-device puts the whole notebook on the device."""

import pytest
from cards import NPU, XLA
from kernels import needs

pytestmark = needs("torch", "matplotlib")

NOTEBOOK = """
import numpy as np, matplotlib.pyplot as plt, torch
from torch import nn
from torch.utils.data import DataLoader, Dataset, TensorDataset, WeightedRandomSampler, random_split
torch.manual_seed(0)
generator = torch.Generator().manual_seed(1)
features = torch.from_numpy(np.linspace(-1, 1, 64, dtype="float32").reshape(16, 4))
targets = features @ torch.randn(4, 1, generator=generator) + torch.rand(16, 1)
gain = torch.randn(1, generator=generator, requires_grad=True)

class Noisy(Dataset):
    def __len__(self): return 8
    def __getitem__(self, position):
        noise = torch.randn(4)
        assert noise.is_cpu
        return noise, targets[position]

first, second = random_split(TensorDataset(features, targets), [8, 8], generator=generator)
forked = {"timeout": 30, "multiprocessing_context": "fork"}
loaders = [
    DataLoader(first, 4, shuffle=True),
    DataLoader(second, 4, shuffle=True, generator=generator, num_workers=2, **forked),
    DataLoader(Noisy(), 4, num_workers=1, **forked),
    DataLoader(Noisy(), 4, sampler=WeightedRandomSampler([1, 2, 3], 4, generator=generator)),
]
model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.ReLU(), nn.Linear(4, 1))
optimizer, losses = torch.optim.SGD([*model.parameters(), gain], 0.01), []
for loader in loaders:
    for x, y in loader:
        optimizer.zero_grad()
        loss = (gain * model(x) - y).square().mean()
        loss.backward()
        optimizer.step()
        losses.append(loss.detach())

torch.save({"model": model.state_dict(), "order": torch.randperm(4)}, "saved.pt")
saved = torch.load("saved.pt")
model.load_state_dict(saved["model"])
line, = plt.plot(losses)
plt.imshow(model[0].weight.detach())
plt.close()
results = [*np.asarray(line.get_ydata()).tolist(), *saved["order"].numpy().tolist(), gain.grad.item()]
"""


@pytest.fixture(scope="module", params=[NPU, XLA])
def whole(request, start_beside):
    """A kernel that has run the notebook on the CPU, and then afresh on the device."""
    kernel = start_beside(request.param, NOTEBOOK)
    kernel.on_cpu = kernel.value("results")
    kernel.summary = kernel.run(f"%device {kernel.device} --default-device --fresh").text
    kernel.second_run = kernel.run(NOTEBOOK)
    return kernel


def test_the_summary_announces_bridging(whole):
    assert "Bridging is on" in whole.summary


def test_the_notebook_runs_without_a_notice(whole):
    assert whole.second_run.notices == []


def test_the_numbers_are_those_of_the_cpu(whole):
    assert whole.value("results") == pytest.approx(whole.on_cpu, rel=1e-3)


@pytest.mark.parametrize("tensor", ["model[0].weight", "gain", "x", "loss"])
def test_what_the_notebook_makes_is_on_the_device(whole, tensor):
    assert whole.value(f"{tensor}.device.type") == whole.device


def test_torch_reports_the_default_device(whole):
    assert whole.value("str(torch.get_default_device())") == f"{whole.device}:0"


def test_a_device_that_is_asked_for_wins(whole):
    assert whole.value("torch.ones(1, device='cpu').is_cpu")


def test_a_block_with_another_default_device_wins(whole):
    whole.run("with torch.device('meta'): empty = nn.Linear(2, 2)")
    assert whole.value("empty.weight.is_meta")


def test_a_new_thread_has_the_default_device(whole):
    whole.run("""
import concurrent.futures
in_thread = concurrent.futures.ThreadPoolExecutor().submit(torch.ones, 1).result()
""")
    assert whole.value("in_thread.device.type") == whole.device


def test_a_forked_child_can_compute(whole):
    whole.run("""
import multiprocessing
def in_child(size): return torch.ones(size).sum().item()
with multiprocessing.get_context("fork").Pool(1) as pool:
    from_child = pool.apply_async(in_child, (3,)).get(30)
""")
    assert whole.value("from_child") == 3
