"""Keras's models stay whole and shared, and train on as they would without a switch."""

import pytest
from journeys import IN_NOTEBOOK, Route
from kernels import needs

pytestmark = needs("keras")

if IN_NOTEBOOK:
    import random

    import keras
    import numpy as np
    from keras import layers, ops

    x = np.linspace(0, 1, 24, dtype="float32").reshape(8, 3)

    def numbers(value):
        return ops.convert_to_numpy(ops.cast(value, "float32")).tolist()

    @keras.saving.register_keras_serializable("mine")
    class Gain(layers.Layer):
        def build(self, shape):
            self.gain = self.add_weight(shape=shape[-1:], initializer="random_normal")

        def call(self, x):
            self.add_loss(ops.sum(self.gain**2))
            return x * self.gain

    class Tower(keras.Model):
        def __init__(self, encoder):
            super().__init__()
            self.parts = [encoder, layers.Dropout(0.5), layers.Dense(3)]

        def call(self, x):
            for part in self.parts:
                x = part(x)
            return x

    class Models:
        """Two models that share an encoder. Each instance starts with the same weights."""

        def __init__(self):
            random.seed(0)  # Keras takes its layers' seeds from there
            encoding = [layers.Dense(2, activation="relu"), layers.BatchNormalization()]
            self.encoder = keras.Sequential([keras.Input((3,)), *encoding])
            self.kernel = self.encoder.layers[0].kernel
            self.inputs = keras.Input((3,))
            self.code = self.encoder(self.inputs)
            outputs = Gain()(layers.Dense(3)(self.code + self.encoder(self.inputs * 2)))
            self.auto, self.tower = keras.Model(self.inputs, outputs), Tower(self.encoder)
            self.auto.compile(self._sparing_the_kernel(keras.optimizers.AdamW), "mse", metrics=["mae"])
            self.tower.compile(self._sparing_the_kernel(keras.optimizers.SGD), "mse")
            self.stopper = keras.callbacks.EarlyStopping("loss", patience=9, restore_best_weights=True)

        def _sparing_the_kernel(self, kind):
            optimizer = kind(0.1, weight_decay=0.5)
            optimizer.exclude_from_weight_decay([self.kernel])
            return optimizer

        def fit(self, model):
            self.history = model.fit(x, x, batch_size=4, shuffle=False, verbose=0, callbacks=[self.stopper])
            return dict(self.history.history), numbers(self.kernel)

    trained = Models()
    trained.fit(trained.auto)
    keras.config.set_epsilon(1e-3)


@pytest.fixture(
    scope="module",
    params=[pytest.param("jax", marks=needs("jax", "scipy")), pytest.param("torch", marks=needs("torch"))],
)
def route(request, start_shared_kernel):
    choice = f"import os\nos.environ.update(KERAS_BACKEND={request.param!r}, KERAS_TORCH_DEVICE='cpu')"
    stops = {
        "a new policy": "keras.config.set_dtype_policy('mixed_bfloat16')",
        "a worker": "%device cpu",
        "the host": "%device off",
        "the usual policy": "keras.config.set_dtype_policy('float32')",
    }
    return Route(start_shared_kernel("%load_ext devwidget", choice), stops)


def test_the_settings_follow(switch_to):
    switch_to("a worker")
    assert (layers.Dense(1).dtype_policy.name, keras.config.epsilon()) == ("mixed_bfloat16", 1e-3)
    switch_to("the host")
    assert (layers.Dense(1).dtype_policy.name, keras.config.epsilon()) == ("mixed_bfloat16", 1e-3)


def test_new_layers_go_on_being_numbered(switch_to):
    class Numbered(layers.Layer):
        pass

    assert [layers.Flatten().name, Numbered().name] == ["flatten", "numbered"]
    switch_to("a worker")
    assert [layers.Flatten().name, Numbered().name] == ["flatten_1", "numbered_1"]
    switch_to("the host")
    assert [layers.Flatten().name, Numbered().name] == ["flatten_2", "numbered_2"]


def test_what_models_share_stays_shared(switch_to):
    switch_to("the host")
    assert trained.tower.parts[0] is trained.encoder
    assert trained.encoder in trained.auto.layers
    assert trained.encoder.layers[0].kernel is trained.kernel
    assert trained.history.model is trained.auto


def test_the_global_seed_generator_goes_on(switch_to):
    keras.utils.set_random_seed(0)
    global_draws = [numbers(keras.random.normal((2,))) for _ in range(3)]
    keras.utils.set_random_seed(0)
    keras.random.normal((2,))
    switch_to("a worker")
    assert numbers(keras.random.normal((2,))) == global_draws[1]
    switch_to("the host")
    assert numbers(keras.random.normal((2,))) == global_draws[2]


def test_a_seed_generator_goes_on(switch_to):
    seeds, twin = keras.random.SeedGenerator(1), keras.random.SeedGenerator(1)
    own_draws = [numbers(keras.random.normal((2,), seed=twin)) for _ in range(2)]
    keras.random.normal((2,), seed=seeds)
    switch_to("the host")
    assert numbers(keras.random.normal((2,), seed=seeds)) == own_draws[1]


def test_an_unbuilt_layer_can_be_built(switch_to):
    random.seed(0)
    unmoved_gain, unbuilt = numbers(Gain()(x)), Gain()
    switch_to("the usual policy")
    random.seed(0)
    assert numbers(unbuilt(x)) == unmoved_gain


def test_training_goes_on(switch_to):
    unmoved, halfway = Models(), Models()
    first_epoch, second_epoch = unmoved.fit(unmoved.auto), unmoved.fit(unmoved.auto)
    del unmoved
    halfway.fit(halfway.auto)
    switch_to("the usual policy")
    assert halfway.history.history == first_epoch[0]
    assert halfway.fit(halfway.auto) == second_epoch


def test_a_model_that_was_only_compiled_can_begin_training(switch_to):
    unmoved, compiled = Models(), Models()
    first_of_tower = unmoved.fit(unmoved.tower)
    del unmoved
    switch_to("the usual policy")
    assert compiled.fit(compiled.tower) == first_of_tower


def test_a_model_does_not_track_a_layer_twice(switch_to):
    tower = Tower(trained.encoder)
    counts = len(tower.layers), len(tower.weights)
    switch_to("the host")
    tower.again = trained.encoder
    assert (len(tower.layers), len(tower.weights)) == counts


def test_a_metric_goes_on(switch_to):
    mean = keras.metrics.Mean()
    mean(3.0)
    switch_to("the host")
    assert numbers(mean(5.0)) == 4


def test_symbolic_tensors_make_a_new_model(switch_to):
    encoded = numbers(trained.encoder(x))
    switch_to("the usual policy")
    assert np.allclose(keras.Model(trained.inputs, trained.code).predict(x, verbose=0), encoded, atol=1e-6)


def test_a_long_chain_of_symbolic_tensors_follows(switch_to):
    start = end = keras.Input((3,))
    for _ in range(60):
        end = layers.Identity()(end)
    switch_to("the usual policy")
    assert len(keras.Model(start, end).layers) == 61


def test_a_tensor_keeps_its_mask(switch_to):
    embedded = layers.Embedding(4, 2, mask_zero=True)(np.array([[1, 2, 0]]))
    pooled = numbers(layers.GlobalAveragePooling1D()(embedded))
    switch_to("the usual policy")
    assert numbers(layers.GlobalAveragePooling1D()(embedded)) == pooled


def test_a_model_with_a_registered_layer_can_be_saved_and_loaded(switch_to):
    decoded = numbers(trained.auto(x))
    switch_to("the usual policy")
    trained.auto.save("model.keras")
    loaded = keras.saving.load_model("model.keras")
    assert numbers(loaded(x)) == decoded
    assert type(loaded.layers[-1]) is Gain
