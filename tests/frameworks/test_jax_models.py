"""Models of equinox and flax go on after three switches as they would without any."""

import pytest
from kernels import needs
from twins import Twins

pytestmark = [needs("equinox", "flax", "optax"), pytest.mark.slow]

EQUINOX = """
import abc, io, jax, jax.numpy as jnp, equinox as eqx, optax
key, x = jax.random.key(0), jnp.arange(6.0).reshape(3, 2)
def paths(tree): return [jax.tree_util.keystr(path) for path, _ in jax.tree_util.tree_leaves_with_path(tree)]
def error_of(make):
    try: make()
    except Exception as error: return type(error).__name__

class Base(eqx.Module):
    width: eqx.AbstractVar[int]
    @abc.abstractmethod
    def __call__(self, x): ...
    def __check_init__(self):
        if self.width < 0: raise ValueError
class Scale(Base):
    w: jax.Array = eqx.field(converter=jnp.asarray)
    width: int = eqx.field(static=True, default=2)
    def __call__(self, x): return self.w * x
class Net(eqx.Module):
    layers: list
    def __init__(self, key): self.layers = [eqx.nn.MLP(2, 2, 4, 1, key=key), eqx.nn.Lambda(jax.nn.relu), Scale([1.0, 2.0])]
    def __call__(self, x):
        for layer in self.layers: x = layer(x)
        return x
class Counter(eqx.Module):
    index: eqx.nn.StateIndex
    def __init__(self): self.index = eqx.nn.StateIndex(jnp.array(0))
    def __call__(self, state): return state.set(self.index, state.get(self.index) + 1)

scale, net, adam = Scale([1.0, 2.0]), Net(key), optax.adam(0.1)
moments, method = adam.init(eqx.filter(net, eqx.is_array)), scale.__call__
@eqx.filter_value_and_grad
def loss(net): return eqx.filter_vmap(net)(x).sum()
@eqx.filter_jit
def step(net, moments):
    value, grads = loss(net)
    updates, moments = adam.update(grads, moments)
    return eqx.apply_updates(net, updates), moments, value
net, moments, _ = step(net, moments)
batched, (arrays, static) = eqx.filter_vmap(scale), eqx.partition(net, eqx.is_array)
counter, state = eqx.nn.make_with_state(Counter)()
state, unbound = counter(state), Counter()
norm, statistics = eqx.nn.make_with_state(eqx.nn.BatchNorm)(2, "batch", mode="ema")
"""
FLAX = """
import dataclasses, flax, flax.linen as nn
from flax import nnx
from flax.training.train_state import TrainState
class Dense(nn.Module):
    width: int = 2
    @nn.compact
    def __call__(self, x): return nn.relu(nn.Dense(self.width)(x))
dense = Dense()
train = TrainState.create(apply_fn=dense.apply, params=dense.init(key, x), tx=adam)
bound = dense.bind(train.params)
@flax.struct.dataclass
class Point:
    at: float
    name: str = flax.struct.field(pytree_node=False, default="p")
class Node(flax.struct.PyTreeNode):
    value: float
points = [Point(1.0), Node(2.0)]

class Count(nnx.Variable): pass
class Block(nnx.Module):
    def __init__(self, rngs):
        self.linear, self.drop, self.count = nnx.Linear(2, 2, rngs=rngs), nnx.Dropout(0.5, rngs=rngs), Count(jnp.array(0))
    def __call__(self, x):
        self.count[...] += 1
        return self.drop(self.linear(x))
class Opaque(nnx.Module, pytree=False):
    def __init__(self): self.w = nnx.Param(jnp.ones(2))
@dataclasses.dataclass
class Declared(nnx.Module):
    w: nnx.Param
rngs, declared = nnx.Rngs(0), Declared(nnx.Param(jnp.ones(2)))
block, opaque = Block(rngs), Opaque()
optimizer = nnx.Optimizer(block, adam, wrt=nnx.Param)
@nnx.jit
def learn(block, optimizer):
    value, grads = nnx.value_and_grad(lambda block: block(x).sum())(block)
    optimizer.update(block, grads)
    return value
learn(block, optimizer)
graph, variables = nnx.split(block)
"""
PROBES = {
    "leaves": "paths(scale), paths(net), paths(moments)",
    "serialised": "file = io.BytesIO(); eqx.tree_serialise_leaves(file, net); file.getvalue()",
    "training": "net, moments, _ = step(net, moments); step(net, moments)[2]",
    "wrappers": "batched(x), method(x), eqx.combine(arrays, static)(x[0])",
    "same structure": "eqx.tree_equal(scale, Scale([1.0, 2.0])), jax.tree.structure(net) == jax.tree.structure(Net(key))",
    "checks": "error_of(Base), error_of(lambda: Scale(1.0, -1)), error_of(lambda: setattr(scale, 'w', 1))",
    "subclass": "class Shift(Scale):\n    b: float = 1.0\nShift([3.0]), paths(Shift([3.0])), error_of(lambda: Shift(1.0, -1))",
    "abstract subclass": "class Half(Base):\n    def __call__(self, x): return x\nerror_of(Half)",
    "state": "counter(state).get(counter.index), eqx.nn.State(unbound).get(unbound.index)",
    "batch norm": "jax.vmap(norm, (0, None), (0, None), 'batch')(x, statistics)[0]",
    "linen": "train.apply_gradients(grads=train.params).params, train.apply_fn(train.params, x), bound(x)",
    "linen subclass": "class Wide(Dense):\n    depth: int = 1\nWide(3, 2).init(key, x)",
    "struct": "paths(points), points[0].replace(at=3.0), flax.serialization.to_bytes(points)",
    "struct subclass": "class Leaf(Node):\n    more: int = 1\npaths(Leaf(1.0))",
    "nnx training": "learn(block, optimizer), learn(block, optimizer), block.count[...], rngs.normal((2,))",
    "nnx graph": "nnx.merge(graph, variables)(x), graph == nnx.graphdef(block), paths(block), paths(opaque)",
    "nnx kinds": "[(nnx.graphdef(one).nodes[0].__class__, nnx.clone(one).w[...]) for one in (opaque, declared)]",
    "nnx subclass": "class Big(Block): pass\nBig(rngs)(x), paths(Big(rngs))",
}


@pytest.fixture(scope="module")
def twins(start_shared_kernel):
    return Twins(start_shared_kernel, EQUINOX, FLAX)


@pytest.mark.parametrize("probe", PROBES)
def test_the_result_is_as_without_a_switch(twins, probe):
    twins.agree_on(PROBES[probe])
