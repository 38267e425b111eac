"""Training goes on across a switch as if nothing had happened."""

import pytest
from journeys import Route
from kernels import needs


@pytest.fixture(scope="module")
def route(start_shared_kernel):
    # The cells next to the switch are for the one case that needs the global generators to itself.
    stops = {
        "the last cell in the host": "pass",
        "the first cell in a worker": "%device cpu",
        "a worker": "pass",
    }
    return Route(start_shared_kernel("%load_ext devwidget"), stops)


@needs("torch")
def test_torchs_losses_are_bit_identical(switch_to):
    import contextlib
    import io
    import random

    import numpy
    import torch
    from torch import nn

    class Run:
        def __init__(self):
            for seed in (torch.manual_seed, numpy.random.seed, random.seed):
                seed(0)
            self.model = nn.Sequential(nn.Linear(4, 4), nn.Dropout(0.3), nn.Tanh(), nn.Linear(4, 4))
            self.model[3].weight = self.model[0].weight
            self.optimizer = torch.optim.AdamW(self.model.parameters(), 0.01)
            self.scheduler = torch.optim.lr_scheduler.StepLR(self.optimizer, 3, 0.8)
            self.loader = torch.utils.data.DataLoader(torch.randn(16, 4), 8, shuffle=True)

        def losses(self, epochs):
            return [self.step(batch) for _ in range(epochs) for batch in self.loader]

        def step(self, batch):
            batch = batch + numpy.random.rand() * random.random()
            self.optimizer.zero_grad()
            self.loss = (self.model(batch) - batch).pow(2).mean()
            self.loss.backward()
            self.optimizer.step()
            self.scheduler.step()
            return self.loss.item()

    switch_to("the last cell in the host")
    whole, run = Run().losses(10), Run()
    first_half, gradient = run.losses(5), run.model[0].weight.grad.clone()
    switch_to("the first cell in a worker")
    assert run.model[0].weight.grad.equal(gradient)
    assert run.optimizer.param_groups[0]["params"][0] is run.model[3].weight
    with contextlib.redirect_stderr(io.StringIO()) as warnings:
        assert first_half + run.losses(5) == whole
    assert warnings.getvalue() == ""


@needs("torch")
def test_torchs_number_of_threads_follows(switch_to):
    from torch import get_num_threads, set_num_threads

    set_num_threads(1)
    switch_to("a worker")
    assert get_num_threads() == 1


@needs("torch")
def test_a_compiled_function_reads_the_notebooks_variables_as_they_are_now(switch_to):
    from torch import compile, ones

    compiled, offset = compile(lambda values: values + offset, backend="eager", fullgraph=True), 1
    switch_to("a worker")
    offset = 2
    assert compiled(ones(1)).item() == 3


@needs("torch")
def test_a_generator_of_torchs_keeps_its_seed(switch_to):
    from torch import Generator, rand

    generator = Generator().manual_seed(3)
    switch_to("a worker")
    assert rand(1, generator=generator).equal(rand(1, generator=Generator().manual_seed(3)))


@needs("flax", "optax")
def test_flaxs_losses_are_bit_identical(switch_to):
    import flax
    import jax
    import optax
    from flax import linen
    from flax.training import train_state

    class Net(linen.Module):
        width: int = 8

        @linen.compact
        def __call__(self, x):
            hidden = linen.tanh(linen.Dense(self.width)(x))
            return linen.Dense(1)(linen.Dropout(0.2, deterministic=False)(hidden))

    class State(train_state.TrainState):
        key: jax.Array
        label: str = flax.struct.field(pytree_node=False, default="run")

    @jax.jit
    def step(state):
        key, for_dropout = jax.random.split(state.key)
        loss, gradients = jax.value_and_grad(
            lambda params: (state.apply_fn(params, x, rngs={"dropout": for_dropout}) ** 2).mean()
        )(state.params)
        return state.apply_gradients(grads=gradients, key=key), loss

    def train(state, steps):
        losses = []
        for _ in range(steps):
            state, loss = step(state)
            losses.append(float(loss))
        return state, losses

    x, adamw = (
        jax.random.normal(jax.random.key(0), (16, 4)),
        optax.adamw(optax.cosine_decay_schedule(0.01, 20)),
    )
    params = Net().init(jax.random.key(1), x)
    start = State.create(apply_fn=Net().apply, params=params, tx=adamw, key=jax.random.key(2))
    all_losses = train(start, 20)[1]
    halfway, first_losses = train(start, 10)
    switch_to("a worker")
    assert first_losses + train(halfway, 10)[1] == all_losses
    assert sorted(flax.serialization.to_state_dict(halfway)) == ["key", "opt_state", "params", "step"]


@needs("jax")
def test_the_summary_says_that_the_host_keeps_jaxs_runtime(switch_to):
    from jax.numpy import zeros

    zeros(1)
    summary = switch_to("the first cell in a worker")
    assert "holds its runtime (jax on cpu:0)" in summary
