"""Keras's models stay whole and shared, and train on as they would without a switch."""

import pytest
from kernels import needs
from twins import Twins

pytestmark = [needs("keras"), pytest.mark.slow]

CELL = """
import keras, numpy as np
from keras import layers, ops
keras.utils.set_random_seed(0)
x = np.random.rand(8, 3).astype("float32")
def shown(value): return ops.convert_to_numpy(value).tolist()

@keras.saving.register_keras_serializable("mine")
class Gain(layers.Layer):
    def build(self, shape): self.gain = self.add_weight(shape=shape[-1:], initializer="random_normal")
    def call(self, x):
        self.add_loss(ops.sum(self.gain**2))
        return x * self.gain
class Tower(keras.Model):
    def __init__(self, encoder):
        super().__init__()
        self.parts = [encoder, layers.Dropout(0.5), layers.Dense(3)]
    def call(self, x):
        for part in self.parts: x = part(x)
        return x

encoder = keras.Sequential([keras.Input((3,)), layers.Dense(2, activation="relu"), layers.BatchNormalization()])
inputs = keras.Input((3,))
code = encoder(inputs)
auto = keras.Model(inputs, Gain()(layers.Dense(3)(code + encoder(inputs * 2))))
kernel, decaying = encoder.layers[0].kernel, keras.optimizers.AdamW(0.1, weight_decay=0.5)
decaying.exclude_from_weight_decay([kernel])
auto.compile(decaying, "mse", metrics=["mae"])
stopper = keras.callbacks.EarlyStopping("loss", patience=9, restore_best_weights=True)
history = auto.fit(x, x, batch_size=4, verbose=0, callbacks=[stopper])
tower, later = Tower(encoder), keras.optimizers.SGD(0.1, weight_decay=0.5)
later.exclude_from_weight_decay([kernel])
tower.compile(later, "mse")
embedded = layers.Embedding(4, 2, mask_zero=True)(np.array([[1, 2, 0]]))
seeds, unbuilt, mean = keras.random.SeedGenerator(1), Gain(), keras.metrics.Mean()
keras.random.normal((1,)), keras.random.normal((1,), seed=seeds), mean(3.0)
deep = inputs
for _ in range(60): deep = layers.Identity()(deep)
keras.config.set_epsilon(1e-3)
keras.config.set_dtype_policy("mixed_bfloat16")
"""
PROBES = {
    "settings": "print(layers.Dense(1).dtype_policy, keras.config.epsilon()); keras.config.set_dtype_policy('float32')",
    "names": "layers.Dense(1).name, Gain().name",
    "sharing": "tower.parts[0] is encoder, encoder in auto.layers, encoder.layers[0].kernel is kernel, history.model is auto",
    "seeds": "shown(keras.random.normal((2,))), shown(keras.random.normal((2,), seed=seeds)), shown(unbuilt(x))",
    "training": "auto.fit(x, x, batch_size=4, epochs=2, verbose=0, callbacks=[stopper]).history, shown(kernel), history.history",
    "first training": "tower.fit(x, x, batch_size=4, verbose=0).history, shown(kernel)",
    "tracking": "tower.again = encoder; len(tower.layers), len(tower.weights), shown(mean(5.0))",
    "symbolic tensors": "keras.Model(inputs, code).predict(x, verbose=0), len(keras.Model(inputs, deep).layers)",
    "mask": "shown(layers.GlobalAveragePooling1D()(embedded))",
    "saving": "import tempfile; path = tempfile.mkdtemp(dir='.') + '/m.keras'; auto.save(path); loaded = keras.saving.load_model(path); shown(loaded(x)), type(loaded.layers[-1]) is Gain",
}


@pytest.fixture(scope="module", params=[pytest.param(name, marks=needs(name)) for name in ("jax", "torch")])
def twins(start_shared_kernel, request):
    choice = f"import os; os.environ.update(KERAS_BACKEND={request.param!r}, KERAS_TORCH_DEVICE='cpu')"
    return Twins(start_shared_kernel, choice, CELL, switches=("%device cpu", "%device off"))


@pytest.mark.parametrize("probe", PROBES)
def test_the_result_is_as_without_a_switch(twins, probe):
    twins.agree_on(PROBES[probe])


@needs("jax", "torch")
def test_a_backend_that_is_chosen_too_late(start_kernel):
    kernel = start_kernel("%load_ext devwidget\n%device cpu", env={"KERAS_TORCH_DEVICE": "cpu"})
    assert kernel.run("%env KERAS_BACKEND=jax\nimport keras; layer = keras.layers.Dense(1)").notices == []
    assert kernel.run("!export KERAS_BACKEND=torch").notices == [["ineffective", "KERAS_BACKEND"]]
    assert kernel.run("%env KERAS_BACKEND=torch").notices == [["late", "KERAS_BACKEND"]]
    error = kernel.attempt("%device restart").error
    assert "built on Keras's jax backend" in error and "--env KERAS_BACKEND=jax" in error
    summary = kernel.run("%device restart --drop layer").text
    assert "Now in force, after coming too late: KERAS_BACKEND=torch" in summary
    assert kernel.value("keras.backend.backend()") == "torch"
