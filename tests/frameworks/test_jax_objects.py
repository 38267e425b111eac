"""JAX's functions, programs and pytrees give after three switches what they give without any."""

import pytest
from kernels import needs
from twins import Twins

pytestmark = needs("jax")

CELL = """
import argparse, dataclasses, functools, pstats, types
import jax, jax.numpy as jnp, jax.tree_util as jtu, numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
x = jnp.arange(3.0)

@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def clip(limit, x): return x
clip.defvjp(lambda limit, x: (x, None), lambda limit, _, g: (jnp.clip(g, -limit, limit),))
@jax.custom_jvp
def steep(x): return x
steep.defjvps(lambda t, out, x: 7 * t)
own = {"relu": jax.nn.relu, "sin": jnp.sin, "add": jnp.add, "gelu": jax.nn.gelu}
inverses = {jax.lax.exp_p: jnp.log, jax.lax.tanh_p: jnp.arctanh}

def f(x):
    y = jax.lax.scan(lambda c, v: (c + v, c * v), 1.0, x)[1] + jax.random.normal(jax.random.key(0), (3,))
    y = jax.lax.cond(y[0] > 0, jnp.sin, jnp.cos, y) @ np.eye(3, dtype="float32")
    return jax.checkpoint(jnp.tanh)(jax.nn.relu(y) + steep(x)) * clip(0.5, x)
def smooth(x): return jnp.sin(steep(x)) * jax.nn.relu(x)
jaxpr, pull, push = jax.make_jaxpr(f)(x), jax.vjp(f, x)[1], jax.linearize(smooth, x)[1]
transposed, traced = jax.linear_transpose(push, x), jax.jit(smooth).trace(x)
wrapped = [jax.checkpoint(f, policy=jax.checkpoint_policies.dots_saveable), jax.jit(f), jtu.Partial(jnp.add, x)]
shapes = [jax.typeof(x), jax.eval_shape(f, x), jax.ShapeDtypeStruct((2,), "int8")]
exported = jax.export.export(jax.jit(smooth))(x)
reference = jax.new_ref(x)

twice_p = Primitive("twice")
twice_p.def_impl(lambda x: 2 * x)
twice_p.def_abstract_eval(lambda x: x)
ad.deflinear2(twice_p, lambda ct, x: [twice_p.bind(ct)])
batching.defvectorized(twice_p)
mlir.register_lowering(twice_p, mlir.lower_fun(lambda x: x + x, multiple_results=False), platform="cpu")
doubling = jax.make_jaxpr(twice_p.bind)(x)

class Pair:
    def __init__(self, a, b): self.a, self.b = a, b
jtu.register_pytree_with_keys(Pair, lambda p: ([(jtu.GetAttrKey("a"), p.a), (jtu.GetAttrKey("b"), p.b)], None), lambda _, c: Pair(*c), lambda p: ([p.a, p.b], None))
@jtu.register_pytree_node_class
class Boxed:
    def __init__(self, a): self.a = a
    def tree_flatten(self): return (self.a,), None
    @classmethod
    def tree_unflatten(cls, _, children): return cls(*children)
class Named(Boxed): pass
def flatten(box, *, name=None): return [(jtu.GetAttrKey(name), box.a) if name else box.a], None
jtu.register_pytree_with_keys(Named, functools.partial(flatten, name="a"), Named.tree_unflatten, flatten)
@jtu.register_static
@dataclasses.dataclass(frozen=True)
class Mode: name: str
jtu.register_pytree_node(argparse.Namespace, lambda n: (list(vars(n).values()), tuple(vars(n))), lambda k, v: argparse.Namespace(**dict(zip(k, v))))
jtu.register_dataclass(pstats.StatsProfile, ["total_tt"], ["func_profiles"])
profile = pstats.StatsProfile(1.0, None)
tree = [Pair(1, argparse.Namespace(lr=2)), Mode("train"), profile, Boxed(1), Named(2)]
structure = jax.tree.structure(tree)

lowered = jax.jit(smooth).lower(x)
compiled, leaks = lowered.compile(), []
jax.jit(lambda x: leaks.append(x))(x)
strict = jax.numpy_rank_promotion("raise")
strict.__enter__()
"""
PROBES = {
    "custom_vjp": "jax.grad(lambda v: 9 * clip(0.5, v))(1.0)",
    "custom_jvp": "jax.grad(steep)(1.0)",
    "JAX's own functions": "[own['relu'] is jax.nn.relu, own['sin'] is jnp.sin, own['add'] is jnp.add]",
    "primitives as keys": "inverses[jax.make_jaxpr(jax.lax.exp)(x).eqns[0].primitive](x)",
    "jaxpr": "print(jaxpr.pretty_print(use_color=False).count('='), jax.core.eval_jaxpr(jaxpr.jaxpr, jaxpr.consts, x))",
    "gradient of a jaxpr": "jax.jit(jax.grad(lambda v: jax.core.eval_jaxpr(jaxpr.jaxpr, jaxpr.consts, v)[0].sum()))(x)",
    "vjp": "pull(x), jax.jit(lambda pull: pull(x))(pull), jax.vmap(pull)(jnp.eye(3))",
    "linearize": "push(x), transposed(x)",
    "traced": "traced.lower().compile()(x)",
    "exported": "exported.call(x)",
    "reference": "reference[0] += 5; reference[...]",
    "wrappers": "[jax.grad(lambda v: one(v).sum())(x) for one in wrapped]",
    "shapes": "shapes, shapes[0] == jax.typeof(x)",
    "own primitive": "twice_p.bind(x), jax.jit(jax.vmap(jax.grad(twice_p.bind)))(x), doubling.eqns[0].primitive is twice_p",
    "paths": "[jtu.keystr(path) for path, _ in jtu.tree_leaves_with_path(tree)]",
    "structure": "structure == jax.tree.structure(tree), structure.unflatten(range(5))[0].b",
    "context": "inside = jax.numpy_rank_promotion.value; strict.__exit__(None, None, None); inside, jax.numpy_rank_promotion.value",
}


@pytest.fixture(scope="module")
def twins(start_shared_kernel):
    return Twins(start_shared_kernel, CELL)


@pytest.mark.parametrize("probe", PROBES)
def test_the_result_is_as_without_a_switch(twins, probe):
    twins.agree_on(PROBES[probe])


def test_only_what_is_bound_to_the_old_runtime_is_left(twins):
    assert "lowered computation" in twins.left_behind("lowered")
    assert "compiled executable" in twins.left_behind("compiled")
    assert "leaked tracer" in twins.left_behind("leaks[0]")
    assert "jaxpr" not in twins.summaries[0]
