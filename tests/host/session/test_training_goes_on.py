"""Training goes on bit for bit, whatever has happened to its process."""

import os
import signal
import types

import pytest
from kernels import LabComm, checkpointed, needs

pytestmark = needs("torch", "jax", "optax")

NOTEBOOK = """
import hashlib, random, jax, numpy as np, optax, torch
from torch import nn
for seed in (torch.manual_seed, random.seed, np.random.seed):
    seed(0)

model = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(0.3), nn.Linear(8, 1))
optimizer = torch.optim.Adam(model.parameters())
schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)
batches = iter(torch.utils.data.DataLoader(torch.randn(200, 4), batch_size=8, shuffle=True))
def step_in_torch():
    global loss
    loss = (model(next(batches)) - random.random() - np.random.rand()).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    schedule.step()

key, weights, adam = jax.random.key(0), jax.numpy.ones(4), optax.adam(0.1)
moments = adam.init(weights)
gradient = jax.jit(jax.grad(lambda weights, key: ((jax.random.normal(key, (8, 4)) @ weights) ** 2).mean()))
def step_in_jax():
    global key, weights, moments
    key, subkey = jax.random.split(key)
    updates, moments = adam.update(gradient(weights, subkey), moments)
    weights = optax.apply_updates(weights, updates)

def train():
    for _ in range(3):
        step_in_torch()
        step_in_jax()
    arrays = [weights, *model.state_dict().values()]
    print(hashlib.sha256(b"".join(np.asarray(array).tobytes() for array in arrays)).hexdigest())
"""


@pytest.fixture(scope="module")
def unbroken(start_shared_kernel):
    """The digests of the three rounds of training that follow a save."""
    kernel = start_shared_kernel("%load_ext devwidget\n%device cpu", NOTEBOOK, "train()", "%device save")
    digests = [kernel.run("train()").stdout for _ in range(3)]
    assert len(set(digests)) == 3
    kernel.close()
    return digests


@pytest.fixture(scope="module")
def broken(start_shared_kernel, unbroken):
    """The same three rounds: after loading that save, after a kill, and after parking."""
    kernel = start_shared_kernel("%load_ext devwidget\n%device load\n%device autosave on")
    seen = types.SimpleNamespace(after_loading=kernel.run("train()").stdout)

    checkpointed(kernel)
    kernel.run("%device autosave off\ntrain()")
    os.kill(kernel.status()["worker_pid"], signal.SIGKILL)
    kernel.wait_for_text("Cell 3 ran after it")
    seen.after_recovery = kernel.run("%device recover\ntrain()").stdout

    comm = LabComm(kernel)
    kernel.run("pending = model[0].weight.square().sum()\n%device idle 0.2s")
    seen.status_with_a_graph = comm.state(lambda state: state["status"]["why_not_parked"])["status"]
    kernel.run("del pending")  # the graph of `loss` is used up
    comm.state(lambda state: state["status"]["parked"])
    seen.after_parking = kernel.run("train()").stdout
    kernel.close()
    return seen


def test_it_goes_on_from_a_save_in_a_new_kernel(broken, unbroken):
    assert broken.after_loading == unbroken[0]


def test_it_goes_on_from_a_checkpoint_after_a_kill(broken, unbroken):
    assert broken.after_recovery == unbroken[1]


def test_a_graph_that_awaits_its_backward_pass_puts_parking_off(broken):
    assert "pending has an autograd graph" in broken.status_with_a_graph["why_not_parked"]


def test_it_goes_on_after_parking(broken, unbroken):
    assert broken.after_parking == unbroken[2]
