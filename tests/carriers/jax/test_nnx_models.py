"""Models of flax.nnx go on after several switches as they would without any."""

import pytest
from journeys import ENDING_IN_A_WORKER, IN_NOTEBOOK, THERE_AND_BACK, Route
from kernels import needs

# The nnx of flax 0.12.12 cannot be imported beside JAX 0.12.2. torch_xla's environment has an older pair.
pytestmark = needs("flax", "optax", "torch_xla")

if IN_NOTEBOOK:
    import dataclasses

    import jax
    import jax.numpy as jnp
    import optax
    from flax import nnx

    x, adam = jnp.arange(6.0).reshape(3, 2), optax.adam(0.1)

    def paths(tree):
        return [jax.tree_util.keystr(path) for path, _ in jax.tree_util.tree_leaves_with_path(tree)]

    def numbers(tree):
        return [leaf.tolist() for leaf in jax.tree.leaves(tree)]

    class Count(nnx.Variable):
        pass

    class Block(nnx.Module):
        def __init__(self, rngs):
            self.linear, self.drop = nnx.Linear(2, 2, rngs=rngs), nnx.Dropout(0.5, rngs=rngs)
            self.count = Count(jnp.array(0))

        def __call__(self, x):
            self.count[...] += 1
            return self.drop(self.linear(x))


@pytest.fixture(scope="module", params=[THERE_AND_BACK, ENDING_IN_A_WORKER])
def route(request, start_shared_kernel):
    kernel = start_shared_kernel("%load_ext devwidget")
    if not (imported := kernel.attempt("import flax.nnx")).ok:
        pytest.skip(f"flax.nnx cannot be imported beside this JAX: {imported.error}")
    return Route(kernel, {"the end": request.param})


def test_an_nnx_model_trains_on(switch_to):
    @nnx.jit
    def learn(block, optimizer):
        loss, gradients = nnx.value_and_grad(lambda block: block(x).sum())(block)
        optimizer.update(block, gradients)
        return loss

    def begin():
        block = Block(rngs := nnx.Rngs(0))
        optimizer = nnx.Optimizer(block, adam, wrt=nnx.Param)
        learn(block, optimizer)
        return block, optimizer, rngs

    def go_on(block, optimizer, rngs):
        return numbers(
            [learn(block, optimizer), learn(block, optimizer), block.count[...], rngs.normal((2,))]
        )

    unmoved_nnx, begun = go_on(*begin()), begin()
    switch_to("the end")
    assert go_on(*begun) == unmoved_nnx


def test_a_split_nnx_model_can_be_merged(switch_to):
    split_block = Block(nnx.Rngs(0))
    graph, variables = nnx.split(split_block)
    paths_of_block = paths(split_block)
    switch_to("the end")
    assert graph == nnx.graphdef(split_block)
    assert paths(split_block) == paths_of_block
    assert nnx.merge(graph, variables)(x).tolist() == Block(nnx.Rngs(0))(x).tolist()


def test_unusual_nnx_modules_stay_of_their_kind(switch_to):
    class Opaque(nnx.Module, pytree=False):
        def __init__(self):
            self.weight = nnx.Param(jnp.ones(2))

    @dataclasses.dataclass
    class Declared(nnx.Module):
        weight: nnx.Param

    def described(module):
        return paths(module), type(nnx.graphdef(module).nodes[0]), nnx.clone(module).weight[...].tolist()

    unusual = [Opaque(), Declared(nnx.Param(jnp.ones(2)))]
    descriptions = list(map(described, unusual))
    switch_to("the end")
    assert list(map(described, unusual)) == descriptions


def test_an_nnx_class_can_be_subclassed(switch_to):
    from_parent = [Block(nnx.Rngs(0))(x).tolist(), paths(Block(nnx.Rngs(0)))]
    switch_to("the end")

    class Big(Block):
        pass

    assert [Big(nnx.Rngs(0))(x).tolist(), paths(Big(nnx.Rngs(0)))] == from_parent
