"""Training goes on across a switch as if nothing had happened."""

import pytest
from kernels import needs

TORCH = """
import random, numpy, torch
from torch import nn
device = "cuda" if False else "cpu"
def start(dropout):
    global model, optimizer, scheduler, loader
    torch.manual_seed(0); numpy.random.seed(0); random.seed(0)
    model = nn.Sequential(nn.Linear(4, 4), nn.Dropout(dropout), nn.Tanh(), nn.Linear(4, 4)).to(device)
    model[3].weight = model[0].weight
    optimizer = torch.optim.AdamW(model.parameters(), 0.01)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 3, 0.8)
    loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(torch.randn(16, 4)), 8, shuffle=True)
def train(epochs):
    global loss
    losses = []
    for _ in range(epochs):
        for x, in loader:
            x = (x + numpy.random.rand() * random.random()).to(device)
            optimizer.zero_grad(); loss = (model(x) - x).pow(2).mean(); loss.backward()
            optimizer.step(); scheduler.step()
            if device == "xla": __import__("torch_xla").sync()
            losses.append(loss.item())
    return losses
"""


@needs("torch")
def test_torch_losses_are_bit_identical(host):
    host.run(
        TORCH
        + "start(0.3); whole = train(10); start(0.3); first = train(5); grad = model[0].weight.grad.clone()"
    )
    host.run("""
torch.set_default_dtype(torch.float32); torch.backends.cudnn.benchmark = True; torch.set_num_threads(1)
compiled = torch.compile(lambda x: x + offset, backend="eager", fullgraph=True); offset = 1
generator = torch.Generator().manual_seed(3); draw = torch.rand(1, generator=torch.Generator().manual_seed(3))
""")
    host.run("%device cpu\noffset = 2")
    assert host.value(
        "model[0].weight.grad.equal(grad) and optimizer.param_groups[0]['params'][0] is model[3].weight"
    )
    assert host.run("second = train(5)").text == ""
    assert host.value("first + second") == host.value("whole")
    assert host.value(
        "[torch.backends.cudnn.benchmark, torch.get_num_threads(), compiled(torch.ones(1)).item()]"
    ) == [True, 1, 3]
    assert host.value("torch.rand(1, generator=generator).equal(draw)")


@needs("flax", "optax")
def test_flax_losses_are_bit_identical(host):
    host.run("""
import flax.linen as nn, flax, jax, jax.numpy as jnp, optax
from flax.training import train_state
class Net(nn.Module):
    width: int = 8
    @nn.compact
    def __call__(self, x): return nn.Dense(1)(nn.Dropout(0.2, deterministic=False)(nn.tanh(nn.Dense(self.width)(x))))
class State(train_state.TrainState):
    key: jax.Array
    label: str = flax.struct.field(pytree_node=False, default="run")
x = jax.random.normal(jax.random.key(0), (16, 4))
@jax.jit
def step(state):
    key, now = jax.random.split(state.key)
    loss, grads = jax.value_and_grad(lambda p: (state.apply_fn(p, x, rngs={"dropout": now}) ** 2).mean())(state.params)
    return state.apply_gradients(grads=grads, key=key), loss
def train(steps):
    global state
    losses = []
    for _ in range(steps):
        state, loss = step(state); losses.append(float(loss))
    return losses
state = fresh = State.create(apply_fn=Net().apply, params=Net().init(jax.random.key(1), x), tx=optax.adamw(optax.cosine_decay_schedule(0.01, 20)), key=jax.random.key(2))
whole = train(20); state = fresh; first = train(10)
""")
    assert "holds its runtime (jax on cpu:0)" in host.run("%device cpu").text
    assert host.value("first + train(10)") == host.value("whole")
    assert host.value("sorted(flax.serialization.to_state_dict(state))") == [
        "key",
        "opt_state",
        "params",
        "step",
    ]


@needs("torch_xla")
@pytest.mark.slow
def test_a_round_trip_through_xla(host):
    host.run(
        TORCH
        + """
start(0); whole = train(6); start(0); losses = train(2)
import types
base = torch.arange(12.0).reshape(3, 4); corner = base[1:, ::2]; weights = model.state_dict()
kept, rng, sparse = torch.ones(2), torch.get_rng_state(), torch.eye(2).to_sparse()
target, cpu_device, name, record = torch.device("cpu"), torch.device("cpu"), "cpu", {"device": "cpu"}
cfg = types.SimpleNamespace(device="cpu")
def place(x, device=device): return x.to(device)
"""
    )
    preview = host.run("%device xla --keep kept --dry-run").text
    assert "Would move to xla:0: model" in preview and "Would retarget: " in preview
    summary = host.run(
        "%device xla --keep kept --retarget target\nlosses += train(2); corner += 100; picked = torch.device('cpu'); made = torch.ones(1)"
    ).text
    assert "Moved to xla:0: model" in summary and "cfg.device" in summary
    places = "[one.device.type for one in (model[0].weight, model[0].weight.grad, optimizer.state[model[0].weight]['exp_avg'], base, place(kept), optimizer.state[model[0].weight]['step'], loader.dataset.tensors[0], kept, rng, sparse, made)]"
    names = "[device, str(target), cfg.device, str(cpu_device), name, record['device'], str(picked)]"
    assert host.value(places) == ["xla"] * 5 + ["cpu"] * 6
    assert host.value(names) == ["xla", "xla:0", "xla"] + ["cpu"] * 4
    where = host.run("%device where").text
    assert "kept on the host by --keep" in where and "Dataset contents" in where
    host.run("%device cpu\nlosses += train(2); corner += 100")
    assert host.value("losses") == pytest.approx(host.value("whole"), rel=1e-5)
    assert host.value("base[1].tolist()") == [204, 5, 206, 7]
    assert host.value("weights['0.bias'].equal(model[0].bias)")
    assert host.value(names) == ["cpu"] * 7
    host.run("%device xla")
    assert host.value(places) == ["xla"] * 5 + ["cpu"] * 6
    assert host.value(names) == ["xla", "xla:0", "xla"] + ["cpu"] * 4


@needs("transformers", "torch_xla")
@pytest.mark.slow
def test_distilgpt2_is_fine_tuned_across_a_switch(host):
    host.run("""
import torch, transformers
device = "cpu"
tokenizer = transformers.AutoTokenizer.from_pretrained("distilbert/distilgpt2")
model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
optimizer = torch.optim.SGD(model.parameters(), 1e-3, momentum=0.9)
def step():
    global output
    batch = tokenizer("A notebook should keep its work.", return_tensors="pt").to(device)
    output = model(**batch, labels=batch["input_ids"], output_hidden_states=True)
    optimizer.zero_grad(); output.loss.backward(); optimizer.step()
    if device == "xla": __import__("torch_xla").sync()
    return output.loss.item()
losses = [step() for _ in range(3)]
with torch.no_grad():
    ids = tokenizer("A notebook should keep its work.", return_tensors="pt")["input_ids"]
    expected = model(ids, labels=ids).loss.item()
""")
    host.run("%device xla\nlosses += [step() for _ in range(2)]")
    losses = host.value("losses")
    assert losses[4] < losses[0] and losses[3] == pytest.approx(host.value("expected"), rel=1e-3)
    assert host.value(
        "[model.device.type, len(output.hidden_states), model.lm_head.weight is model.transformer.wte.weight]"
    ) == ["xla", 7, True]
