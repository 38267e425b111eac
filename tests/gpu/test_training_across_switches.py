"""Models that train on the CPU, the card, the CPU and the card have the losses of a run without a switch."""

import pytest
from cards import ON_A_REAL_CARD
from kernels import needs

pytestmark = ON_A_REAL_CARD

TOUR = ("cuda", "cpu", "cuda")

TRANSFORMER = """
import torch, transformers
device = "cpu"
def start():
    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=256, hidden_size=64, intermediate_size=128, num_hidden_layers=2, num_attention_heads=4
    )
    model = transformers.LlamaForCausalLM(config)
    optimizer = torch.optim.AdamW(model.parameters(), 2e-3, fused={fused})
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 20)
    scaler = torch.amp.GradScaler(device, enabled={dtype} == torch.float16)
    return model, optimizer, schedule, scaler, []
text = (torch.arange(20 * 8 * 32).reshape(20, 8, 32) * 7 % 61)
def train(steps):
    for batch in text[len(losses) :][:steps]:
        optimizer.zero_grad()
        with torch.autocast(device, {dtype}):
            loss = model(batch.to(device), labels=batch.to(device)).loss
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        schedule.step()
        losses.append(loss.item())
def place():
    return model.device.type
model, optimizer, schedule, scaler, losses = start()
train(20)
unmoved = losses
model, optimizer, schedule, scaler, losses = start()
"""

FLAX = """
import jax, jax.numpy as jnp, optax
from flax import nnx
class Network(nnx.Module):
    def __init__(self, rngs):
        self.convolution, self.norm = nnx.Conv(1, 8, (3, 3), rngs=rngs), nnx.BatchNorm(8, rngs=rngs)
        self.dropout, self.head = nnx.Dropout(0.1, rngs=rngs), nnx.Linear(8 * 64, 4, rngs=rngs)
    def __call__(self, images):
        return self.head(self.dropout(nnx.relu(self.norm(self.convolution(images)))).reshape(len(images), -1))
def start():
    model = Network(nnx.Rngs(0))
    return model, nnx.Optimizer(model, optax.adamw(1e-3), wrt=nnx.Param), []
images, labels = jax.random.normal(jax.random.key(1), (64, 8, 8, 1)), jnp.arange(64) % 4
@nnx.jit
def step(model, optimizer, images, labels):
    error = lambda model: optax.softmax_cross_entropy_with_integer_labels(model(images), labels).mean()
    loss, gradients = nnx.value_and_grad(error)(model)
    optimizer.update(model, gradients)
    return loss
def train(steps):
    losses.extend(float(step(model, optimizer, images, labels)) for _ in range(steps))
def place():
    return {"gpu": "cuda", "cpu": "cpu"}[model.head.kernel[...].device.platform]
model, optimizer, losses = start()
train(20)
unmoved = losses
model, optimizer, losses = start()
"""

WRITTEN_FOR_THE_CPU = """
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
torch.manual_seed(0)
dataset = TensorDataset(torch.randn(160, 1, 8, 8), torch.arange(160) % 4)
def start():
    torch.manual_seed(1)
    model = nn.Sequential(nn.Conv2d(1, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten(), nn.Linear(8 * 36, 4))
    loader = DataLoader(dataset, 32, shuffle=True, num_workers=2, pin_memory=True)
    return model, torch.optim.Adam(model.parameters(), 3e-3), loader, []
def train(steps):
    assert steps % len(loader) == 0
    for _ in range(steps // len(loader)):
        for images, labels in loader:
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(model(images + torch.randn(8, 8) / 10), labels)
            loss.backward()
            optimizer.step()
            losses.append(float(loss.detach().numpy()))
def place():
    return model[0].weight.device.type
model, optimizer, loader, losses = start()
train(20)
unmoved = losses
model, optimizer, loader, losses = start()
"""

COMPILED = """
import torch
from torch import nn
torch.manual_seed(0)
rows = torch.randn(64, 16)
error = torch.compile(lambda result, wanted: (result - wanted).square().mean())
def start():
    torch.manual_seed(1)
    model = torch.compile(nn.Sequential(nn.Linear(16, 32), nn.GELU(), nn.Linear(32, 1)))
    return model, torch.optim.AdamW(model.parameters(), 1e-2), []
def train(steps):
    for _ in range(steps):
        optimizer.zero_grad()
        loss = error(model(rows), rows[:, :1])
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
def place():
    return next(model.parameters()).device.type
model, optimizer, losses = start()
train(20)
unmoved = losses
model, optimizer, losses = start()
"""


def _transformer(dtype, *, fused):
    notebook = TRANSFORMER.format(dtype=f"torch.{dtype}", fused=fused)
    return pytest.param(notebook, "", 0.02, marks=needs("torch", "transformers"), id=f"transformer-{dtype}")


@pytest.mark.parametrize(
    ("notebook", "options", "tolerance"),
    [
        _transformer("bfloat16", fused=True),
        _transformer("float16", fused=False),
        pytest.param(FLAX, "", 0.01, marks=needs("flax", "optax"), id="flax"),
        pytest.param(WRITTEN_FOR_THE_CPU, "", 0.01, marks=needs("torch"), id="bridging"),
        pytest.param(
            WRITTEN_FOR_THE_CPU, "--default-device", 0.01, marks=needs("torch"), id="default-device"
        ),
        pytest.param(COMPILED, "", 0.01, marks=needs("torch"), id="compiled"),
    ],
)
def test_the_losses_are_those_of_a_run_without_a_switch(host, notebook, options, tolerance):
    host.run(notebook)
    host.run("train(5)")
    for device in TOUR:
        host.run(f"%device {device} {options}")
        host.run("train(5)")
        assert host.value("place()") == device
    losses, unmoved = host.value("losses"), host.value("unmoved")
    assert unmoved[-1] < 0.8 * unmoved[0]
    assert losses == pytest.approx(unmoved, rel=tolerance)
