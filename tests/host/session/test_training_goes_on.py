"""Training goes on bit for bit, whatever has happened to its process."""

import os
import signal

import pytest
from kernels import LabComm, checkpointed, needs

SETUP = """
import hashlib, random, jax, numpy as np, optax, torch
torch.manual_seed(0); random.seed(0); np.random.seed(0)
model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.BatchNorm1d(8), torch.nn.Dropout(0.3), torch.nn.Linear(8, 1))
optimizer = torch.optim.Adam(model.parameters()); schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)
batches = iter(torch.utils.data.DataLoader(torch.randn(200, 4), batch_size=8, shuffle=True))
key, weights, adam = jax.random.key(0), jax.numpy.ones(4), optax.adam(0.1); moments = adam.init(weights)
gradient = jax.jit(jax.grad(lambda weights, key: ((jax.random.normal(key, (8, 4)) @ weights) ** 2).mean()))
def train():
    global key, weights, moments, loss
    for _ in range(3):
        loss = (model(next(batches)) - random.random() - np.random.rand()).square().mean()
        optimizer.zero_grad(); loss.backward(); optimizer.step(); schedule.step()
        key, subkey = jax.random.split(key)
        updates, moments = adam.update(gradient(weights, subkey), moments); weights = optax.apply_updates(weights, updates)
    print(hashlib.sha256(b"".join(np.asarray(one).tobytes() for one in (weights, *model.state_dict().values()))).hexdigest())
"""


@needs("torch", "jax", "optax")
@pytest.mark.slow
def test_across_a_save_a_kill_and_parking(start_kernel):
    first = start_kernel("%load_ext devwidget\n%device cpu", SETUP, "train()", "%device save")
    expected = [first.run("train()").stdout for _ in range(3)]
    assert len(set(expected)) == 3
    first.close()
    kernel = start_kernel("%load_ext devwidget\n%device load\n%device autosave on")
    assert kernel.run("train()").stdout == expected[0]
    checkpointed(kernel)
    kernel.run("%device autosave off\ntrain()")
    os.kill(kernel.status()["worker_pid"], signal.SIGKILL)
    kernel.wait_for_text("Cell 3 ran after it")
    assert kernel.run("%device recover\ntrain()").stdout == expected[1]
    comm = LabComm(kernel)
    kernel.run("pending = model[0].weight.square().sum()\n%device idle 0.2s")
    assert (
        "pending has an autograd graph"
        in comm.state(lambda one: one["status"]["why_not_parked"])["status"]["why_not_parked"]
    )
    kernel.run("del pending")  # that of `loss` is used up
    comm.state(lambda state: state["status"]["parked"])
    assert kernel.run("train()").stdout == expected[2]
