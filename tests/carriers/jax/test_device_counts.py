"""JAX's arrays and functions, on the way from four devices to one and back."""

import pytest
from kernels import needs, untrue

pytestmark = needs("jax")

OBJECTS = """
import dataclasses, functools, jax, jax.numpy as jnp
from jax.sharding import NamedSharding, PartitionSpec as P
jax.config.update("jax_enable_x64", True)
mesh = jax.make_mesh((2, 2), ("a", "b"))
sharded = jax.device_put(jnp.arange(16.0).reshape(4, 4), NamedSharding(mesh, P("a", "b")))
pinned = jax.device_put(jnp.ones(2), jax.devices()[3])
single = pinned.sharding
key, weak, big, half = jax.random.key(1), jnp.asarray(2.0), jnp.array(2**40 + 5), jnp.ones(3, jnp.bfloat16)
draw, factor = float(jax.random.normal(key)), 2
@functools.partial(jax.jit, static_argnums=1)
def times(x, n): return x * n * factor
gradient = jax.grad(lambda x: x * factor)
@jax.tree_util.register_dataclass
@dataclasses.dataclass
class State:
    weights: object
    name: str = dataclasses.field(metadata={"static": True})
@jax.tree_util.register_pytree_node_class
class Box:
    def __init__(self, item): self.item = item
    def tree_flatten(self): return (self.item,), None
    @classmethod
    def tree_unflatten(cls, _, items): return cls(*items)
state = State(Box(half), "s")
structure = jax.tree.structure(state)
"""
ON_ONE_DEVICE = "%device cpu\nfactor = 3\nshards_on_the_way = len(sharded.sharding.device_set)"
TRUTHS = {
    "a sharded array gathers on one device": "shards_on_the_way == 1",
    "it is sharded again": "sharded.sharding == NamedSharding(mesh, P('a', 'b')) and mesh.size == 4",
    "it keeps its values": "sharded.sum() == 120",
    "a committed array returns to its device": "pinned.device == jax.devices()[3]",
    "any other stays uncommitted": "not half.committed",
    "a sharding names the new devices": "type(single) is type(pinned.sharding) and single.device_set <= set(jax.devices())",
    "a key draws the same": "float(jax.random.normal(key)) == draw",
    "a weak type stays weak": "weak.weak_type",
    "a wide integer stays wide": "int(big) == 2**40 + 5",
    "a jitted function reads the new globals": "times(1, 2) == 6",
    "so does a gradient": "gradient(1.0) == 3",
    "a pytree keeps its leaves": "jax.tree.leaves(state)[0] is half",
    "a pytree keeps its structure": "jax.tree.structure(state) == structure",
}


@pytest.fixture(scope="module")
def travelled(start_shared_kernel):
    on_four = "%device cpu --count 4"
    return start_shared_kernel("%load_ext devwidget", on_four, OBJECTS, ON_ONE_DEVICE, on_four)


@pytest.mark.parametrize("truth", TRUTHS.values(), ids=TRUTHS)
def test_it_holds_after_the_way_back(travelled, truth):
    assert untrue(travelled, truth) == {}


def test_only_an_array_whose_values_would_be_narrowed_stops_a_switch(travelled):
    error = travelled.attempt("%device cpu --env JAX_ENABLE_X64=0").error
    assert "big: its int64 values would be narrowed" in error
    assert "half" not in error


def test_a_wide_array_in_a_visit_does_not_cost_its_variable(worker):
    worker.run("import jax\nresults = {'overnight': [0.91]}")
    widening = "with jax.enable_x64(True): results['wide'] = jax.numpy.ones(3, 'float64')"
    error = worker.attempt(f"%%device cpu --count 2\n{widening}").error
    assert worker.value("[results['overnight'], str(results['wide'].dtype)]") == [[0.91], "float64"]
    assert "Now on cpu" in worker.take_advice(error)
