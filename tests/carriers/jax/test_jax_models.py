"""Models of equinox and flax.linen go on after several switches as they would without any."""

import pytest
from journeys import ENDING_IN_A_WORKER, IN_NOTEBOOK, THERE_AND_BACK, Route
from kernels import needs

pytestmark = needs("equinox", "flax", "optax")

if IN_NOTEBOOK:
    import abc
    import dataclasses
    import io

    import equinox as eqx
    import flax
    import flax.linen as nn
    import jax
    import jax.numpy as jnp
    import optax
    from flax.training.train_state import TrainState
    from pytest import raises

    key, x, adam = jax.random.key(0), jnp.arange(6.0).reshape(3, 2), optax.adam(0.1)

    def paths(tree):
        return [jax.tree_util.keystr(path) for path, _ in jax.tree_util.tree_leaves_with_path(tree)]

    def numbers(tree):
        return [leaf.tolist() for leaf in jax.tree.leaves(tree)]

    class Base(eqx.Module):
        width: eqx.AbstractVar[int]

        @abc.abstractmethod
        def __call__(self, x): ...

        def __check_init__(self):
            if self.width < 0:
                raise ValueError

    class Scale(Base):
        factors: jax.Array = eqx.field(converter=jnp.asarray)
        width: int = eqx.field(static=True, default=2)

        def __call__(self, x):
            return self.factors * x

    class Net(eqx.Module):
        layers: list

        def __init__(self):
            self.layers = [eqx.nn.MLP(2, 2, 4, 1, key=key), eqx.nn.Lambda(jax.nn.relu), Scale([1.0, 2.0])]

        def __call__(self, x):
            for layer in self.layers:
                x = layer(x)
            return x

    scale, net = Scale([1.0, 2.0]), Net()

    class Dense(nn.Module):
        width: int = 2

        @nn.compact
        def __call__(self, x):
            return nn.relu(nn.Dense(self.width)(x))

    class Node(flax.struct.PyTreeNode):
        value: float


@pytest.fixture(scope="module", params=[THERE_AND_BACK, ENDING_IN_A_WORKER])
def route(request, start_shared_kernel):
    return Route(start_shared_kernel("%load_ext devwidget"), {"the end": request.param})


def test_an_equinox_model_keeps_its_leaves(switch_to):
    trees = [scale, net, adam.init(eqx.filter(net, eqx.is_array))]
    old_paths = paths(trees)
    switch_to("the end")
    assert paths(trees) == old_paths


def test_an_equinox_model_is_serialised_to_the_same_bytes(switch_to):
    def serialised():
        eqx.tree_serialise_leaves(file := io.BytesIO(), net)
        return file.getvalue()

    old_bytes = serialised()
    switch_to("the end")
    assert serialised() == old_bytes


def test_an_equinox_model_trains_on(switch_to):
    @eqx.filter_value_and_grad
    def loss_of(model):
        return eqx.filter_vmap(model)(x).sum()

    @eqx.filter_jit
    def step(model, moments):
        updates, moments = adam.update(loss_of(model)[1], moments)
        return eqx.apply_updates(model, updates), moments

    progress = step(net, adam.init(eqx.filter(net, eqx.is_array)))
    unmoved_progress = numbers(eqx.filter(step(*progress), eqx.is_array))
    switch_to("the end")
    assert numbers(eqx.filter(step(*progress), eqx.is_array)) == unmoved_progress


def test_wrappers_of_an_equinox_model_can_be_called(switch_to):
    batched, method = eqx.filter_vmap(scale), scale.__call__
    switch_to("the end")
    assert batched(x).tolist() == method(x).tolist() == [[0, 2], [2, 6], [4, 10]]


def test_a_partitioned_equinox_model_can_be_combined(switch_to):
    parts, unpartitioned = eqx.partition(net, eqx.is_array), net(x[0]).tolist()
    switch_to("the end")
    assert eqx.combine(*parts)(x[0]).tolist() == unpartitioned


def test_a_new_equinox_model_has_the_structure_of_an_old_one(switch_to):
    switch_to("the end")
    assert eqx.tree_equal(scale, Scale([1.0, 2.0]))
    assert jax.tree.structure(net) == jax.tree.structure(Net())


def test_an_equinox_class_keeps_its_checks(switch_to):
    switch_to("the end")
    with raises(TypeError):
        Base()
    with raises(ValueError):
        Scale(1.0, -1)
    with raises(dataclasses.FrozenInstanceError):
        scale.factors = 1


def test_an_equinox_class_can_be_subclassed(switch_to):
    switch_to("the end")

    class Shift(Scale):
        offset: float = 1.0

    assert paths(Shift([3.0])) == [".factors", ".offset"]
    assert isinstance(Shift([3.0]).factors, jax.Array)
    with raises(ValueError):
        Shift(1.0, -1)


def test_a_subclass_that_lacks_an_abstract_field_stays_abstract(switch_to):
    switch_to("the end")

    class Half(Base):
        def __call__(self, x):
            return x

    with raises(TypeError):
        Half()


def test_an_equinox_state_is_still_found_by_its_index(switch_to):
    class Counter(eqx.Module):
        index: eqx.nn.StateIndex

        def __init__(self):
            self.index = eqx.nn.StateIndex(jnp.array(0))

        def __call__(self, state):
            return state.set(self.index, state.get(self.index) + 1)

    counter, state = eqx.nn.make_with_state(Counter)()
    state, unbound = counter(state), Counter()
    switch_to("the end")
    assert counter(state).get(counter.index) == 2
    assert eqx.nn.State(unbound).get(unbound.index) == 0


def test_equinoxs_batch_norm_gives_the_same_result(switch_to):
    def normalized(norm, statistics):
        return jax.vmap(norm, (0, None), (0, None), "batch")(x, statistics)[0].tolist()

    def make_norm():
        return eqx.nn.make_with_state(eqx.nn.BatchNorm)(2, "batch", mode="ema")

    unmoved_norm, norm_with_state = normalized(*make_norm()), make_norm()
    switch_to("the end")
    assert normalized(*norm_with_state) == unmoved_norm


def test_a_linen_train_state_takes_the_same_step(switch_to):
    train = TrainState.create(apply_fn=Dense().apply, params=Dense().init(key, x), tx=adam)
    stepped = numbers([train.apply_gradients(grads=train.params).params, train.apply_fn(train.params, x)])
    switch_to("the end")
    assert (
        numbers([train.apply_gradients(grads=train.params).params, train.apply_fn(train.params, x)])
        == stepped
    )


def test_a_bound_linen_module_gives_the_same_result(switch_to):
    bound = Dense().bind(Dense().init(key, x))
    switch_to("the end")
    assert bound(x).tolist() == Dense().apply(Dense().init(key, x), x).tolist()


def test_a_linen_class_can_be_subclassed(switch_to):
    wide_parameters = numbers(Dense(3).init(key, x))
    switch_to("the end")

    class Deep(Dense):
        depth: int = 1

    assert numbers(Deep(3, 2).init(key, x)) == wide_parameters


def test_flax_structs_stay_pytrees_that_can_be_serialised(switch_to):
    @flax.struct.dataclass
    class Point:
        at: float
        name: str = flax.struct.field(pytree_node=False, default="p")

    structs = [Point(1.0), Node(2.0)]
    bytes_of_structs = flax.serialization.to_bytes(structs)
    switch_to("the end")
    assert paths(structs) == ["[0].at", "[1].value"]
    assert structs[0].replace(at=3.0) == Point(3.0)
    assert flax.serialization.to_bytes(structs) == bytes_of_structs


def test_a_flax_struct_can_be_subclassed(switch_to):
    switch_to("the end")

    class Leaf(Node):
        more: int = 1

    assert paths(Leaf(1.0)) == [".value", ".more"]
