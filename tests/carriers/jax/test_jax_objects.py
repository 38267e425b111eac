"""JAX's functions, programs and pytrees give after several switches what they give without any."""

import pytest
from journeys import ENDING_IN_A_WORKER, IN_NOTEBOOK, THERE_AND_BACK, Route
from kernels import needs

pytestmark = needs("jax")

if IN_NOTEBOOK:
    import argparse
    import dataclasses
    import functools
    import pstats

    import jax
    import jax.numpy as jnp
    import jax.tree_util as jtu
    import numpy as np
    from jax.extend.core import Primitive
    from jax.interpreters import ad, batching, mlir

    x = jnp.arange(3.0)

    @functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
    def clip(limit, x):
        return x

    clip.defvjp(lambda limit, x: (x, None), lambda limit, _, slope: (jnp.clip(slope, -limit, limit),))

    @jax.custom_jvp
    def steep(x):
        return x

    steep.defjvps(lambda tangent, result, x: 7 * tangent)

    def smooth(x):
        return jnp.sin(steep(x)) * jax.nn.relu(x)

    def intricate(x):
        y = jax.lax.scan(lambda total, value: (total + value, total * value), 1.0, x)[1]
        y += jax.random.normal(jax.random.key(0), (3,))
        y = jax.lax.cond(y[0] > 0, jnp.sin, jnp.cos, y) @ np.eye(3, dtype="float32")
        return jax.checkpoint(jnp.tanh)(jax.nn.relu(y) + steep(x)) * clip(0.5, x)

    def numbers(tree):
        return [leaf.tolist() for leaf in jax.tree.leaves(tree)]

    def slopes_of(function):
        return jax.jit(jax.grad(lambda point: function(point).sum()))(x).tolist()

    def paths(tree):
        return [jtu.keystr(path) for path, _ in jtu.tree_leaves_with_path(tree)]

    class Pair:
        def __init__(self, left, right):
            self.left, self.right = left, right

    jtu.register_pytree_with_keys(
        Pair,
        lambda pair: ([(jtu.GetAttrKey("left"), pair.left), (jtu.GetAttrKey("right"), pair.right)], None),
        lambda _, children: Pair(*children),
        lambda pair: ([pair.left, pair.right], None),
    )

    @jtu.register_pytree_node_class
    class Boxed:
        def __init__(self, content):
            self.content = content

        def tree_flatten(self):
            return (self.content,), None

        @classmethod
        def tree_unflatten(cls, _, children):
            return cls(*children)

    class Named(Boxed):
        pass

    def flatten(box, *, name=None):
        return [(jtu.GetAttrKey(name), box.content) if name else box.content], None

    jtu.register_pytree_with_keys(
        Named, functools.partial(flatten, name="content"), Named.tree_unflatten, flatten
    )

    @jtu.register_static
    @dataclasses.dataclass(frozen=True)
    class Mode:
        name: str

    jtu.register_pytree_node(
        argparse.Namespace,
        lambda space: (list(vars(space).values()), tuple(vars(space))),
        lambda names, values: argparse.Namespace(**dict(zip(names, values, strict=True))),
    )
    jtu.register_dataclass(pstats.StatsProfile, ["total_tt"], ["func_profiles"])
    profile = pstats.StatsProfile(1.0, None)
    tree = [Pair(1, argparse.Namespace(lr=2)), Mode("train"), profile, Boxed(1), Named(2)]


@pytest.fixture(scope="module", params=[THERE_AND_BACK, ENDING_IN_A_WORKER])
def route(request, start_shared_kernel):
    return Route(start_shared_kernel("%load_ext devwidget"), {"the end": request.param})


def test_a_custom_vjp_keeps_its_rule(switch_to):
    switch_to("the end")
    assert jax.grad(lambda value: 9 * clip(0.5, value))(1.0) == 0.5


def test_a_custom_jvp_keeps_its_rule(switch_to):
    switch_to("the end")
    assert jax.grad(steep)(1.0) == 7


def test_jaxs_own_functions_are_found_again(switch_to):
    functions = {"relu": jax.nn.relu, "sin": jnp.sin, "add": jnp.add, "gelu": jax.nn.gelu}
    switch_to("the end")
    assert functions["relu"] is jax.nn.relu
    assert functions["sin"] is jnp.sin
    assert functions["add"] is jnp.add


def test_primitives_still_work_as_keys(switch_to):
    inverses = {jax.lax.exp_p: jnp.log, jax.lax.tanh_p: jnp.arctanh}
    switch_to("the end")
    assert inverses[jax.make_jaxpr(jax.lax.exp)(x).eqns[0].primitive] is jnp.log


def test_a_jaxpr_gives_the_same_result(switch_to):
    closed = jax.make_jaxpr(intricate)(x)
    assignments = closed.pretty_print(use_color=False).count("=")
    from_jaxpr = numbers(jax.core.eval_jaxpr(closed.jaxpr, closed.consts, x))
    summary = switch_to("the end")
    assert "closed" not in summary
    assert closed.pretty_print(use_color=False).count("=") == assignments
    assert numbers(jax.core.eval_jaxpr(closed.jaxpr, closed.consts, x)) == from_jaxpr


def test_a_jaxpr_can_be_differentiated(switch_to):
    program = jax.make_jaxpr(intricate)(x)
    slopes = slopes_of(intricate)
    switch_to("the end")
    assert slopes_of(lambda point: jax.core.eval_jaxpr(program.jaxpr, program.consts, point)[0]) == slopes


def test_the_pullback_of_a_vjp_can_be_transformed(switch_to):
    def uses_of(pull):
        return numbers([pull(x), jax.jit(lambda pull: pull(x))(pull), jax.vmap(pull)(jnp.eye(3))])

    pullback = jax.vjp(intricate, x)[1]
    pulled = uses_of(pullback)
    switch_to("the end")
    assert uses_of(pullback) == pulled


def test_a_linearized_function_gives_the_same_result(switch_to):
    push = jax.linearize(smooth, x)[1]
    transposed = jax.linear_transpose(push, x)
    pushed = numbers([push(x), transposed(x)])
    switch_to("the end")
    assert numbers([push(x), transposed(x)]) == pushed


def test_a_traced_function_can_be_compiled(switch_to):
    traced = jax.jit(smooth).trace(x)
    switch_to("the end")
    assert traced.lower().compile()(x).tolist() == jax.jit(smooth)(x).tolist()


def test_an_exported_function_can_be_called(switch_to):
    exported = jax.export.export(jax.jit(smooth))(x)
    switch_to("the end")
    assert exported.call(x).tolist() == jax.jit(smooth)(x).tolist()


def test_a_reference_can_be_written_to(switch_to):
    reference = jax.new_ref(x)
    switch_to("the end")
    reference[0] += 5
    assert reference[...].tolist() == [5, 1, 2]


def test_wrapped_functions_keep_their_gradients(switch_to):
    saving = jax.checkpoint(intricate, policy=jax.checkpoint_policies.dots_saveable)
    wrapped = [saving, jax.jit(intricate), jtu.Partial(jnp.add, x)]
    slopes_of_wrapped = list(map(slopes_of, wrapped))
    switch_to("the end")
    assert list(map(slopes_of, wrapped)) == slopes_of_wrapped


def test_shapes_follow(switch_to):
    shapes = [jax.typeof(x), jax.eval_shape(intricate, x), jax.ShapeDtypeStruct((2,), "int8")]
    text_of_shapes = repr(shapes)
    switch_to("the end")
    assert repr(shapes) == text_of_shapes
    assert shapes[0] == jax.typeof(x)


def test_a_primitive_of_the_users_keeps_all_its_rules(switch_to):
    twice_p = Primitive("twice")
    twice_p.def_impl(lambda x: 2 * x)
    twice_p.def_abstract_eval(lambda x: x)
    ad.deflinear2(twice_p, lambda cotangent, x: [twice_p.bind(cotangent)])
    batching.defvectorized(twice_p)
    mlir.register_lowering(twice_p, mlir.lower_fun(lambda x: x + x, multiple_results=False), platform="cpu")
    doubling = jax.make_jaxpr(twice_p.bind)(x)
    switch_to("the end")
    assert twice_p.bind(x).tolist() == [0, 2, 4]
    assert jax.jit(jax.vmap(jax.grad(twice_p.bind)))(x).tolist() == [2, 2, 2]
    assert doubling.eqns[0].primitive is twice_p


def test_registered_pytrees_keep_their_paths(switch_to):
    old_paths = paths(tree)
    switch_to("the end")
    assert paths(tree) == old_paths
    assert len(old_paths) == 5


def test_a_structure_still_fits_its_tree(switch_to):
    structure = jax.tree.structure(tree)
    switch_to("the end")
    assert structure == jax.tree.structure(tree)
    assert structure.unflatten(range(5))[0].right == argparse.Namespace(lr=1)


def test_a_context_that_was_entered_can_be_left_later(switch_to):
    strict = jax.numpy_rank_promotion("raise")
    strict.__enter__()
    switch_to("the end")
    assert jax.numpy_rank_promotion.value == "raise"
    strict.__exit__(None, None, None)
    assert jax.numpy_rank_promotion.value == "allow"


def test_memory_kinds_follow(switch_to):
    offloading = jax.sharding.SingleDeviceSharding(jax.devices()[0], memory_kind="pinned_host")
    pinned, usual_kind = jax.device_put(jnp.ones(2), offloading), x.sharding.memory_kind
    switch_to("the end")
    assert offloading.memory_kind == pinned.sharding.memory_kind == "pinned_host"
    assert x.sharding.memory_kind == usual_kind != "pinned_host"


def test_what_is_bound_to_the_old_runtime_is_named_as_left_behind(switch_to):
    old_lowering = jax.jit(smooth).lower(x)
    old_executable = old_lowering.compile()
    summary = switch_to("the end")
    assert "old_lowering" in summary
    assert "old_executable" in summary
    assert "lowered computation" in repr(old_lowering)
    assert "compiled executable" in repr(old_executable)


def test_a_leaked_tracer_is_named_as_left_behind(switch_to):
    leaks = []
    jax.jit(lambda x: leaks.append(x))(x)
    summary = switch_to("the end")
    assert "leaks[0]" in summary
    assert "leaked tracer" in repr(leaks[0])
