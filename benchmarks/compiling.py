"""What the cache of compiled code saves a notebook that wakes."""

import statistics
import tempfile

from harness import on_worker, report

TRAINING = """
import itertools, jax, numpy as np
def matrix(*shape):
    return jax.device_put(np.random.normal(0, 0.02, shape).astype("float32"))
def loss(layers, x, key):
    for weights, layer_key in zip(layers, jax.random.split(key, len(layers))):
        x = layer(x, weights, layer_key)
    return (x**2).mean()
@jax.jit
def step(layers, x, key):
    slopes = jax.grad(loss)(layers, x, key)
    return jax.tree.map(lambda weight, slope: weight - 1e-3 * slope, layers, slopes)
x, key = matrix(32, 64), jax.random.key(0)
"""
UNLIKE_LAYERS = """
def layer(x, weights, key):
    x = jax.nn.gelu(jax.nn.standardize(x @ weights))
    return x * jax.random.bernoulli(key, 0.9, x.shape)
layers = [matrix(*shape) for shape in itertools.pairwise(range(64, 450, 7))]
"""
# XLA builds each kernel once here, so most of its time goes into what it must also do to load them.
LIKE_LAYERS = """
def layer(x, weights, key):
    queries, keys, values, up, down = weights
    normal = jax.nn.standardize(x)
    x = x + jax.nn.softmax((normal @ queries) @ (normal @ keys).T / 8) @ (normal @ values)
    return x + jax.nn.gelu(jax.nn.standardize(x) @ up) @ down
layers = [[*(matrix(64, 64) for _ in range(3)), matrix(64, 256), matrix(256, 64)] for _ in range(48)]
"""
STEP = "layers = jax.block_until_ready(step(layers, x, key))"


def first_step_and_wake(model):
    with (
        tempfile.TemporaryDirectory() as empty_cache,
        on_worker(TRAINING, model, spare=True, env={"DEVWIDGET_COMPILED": empty_cache}) as kernel,
    ):
        kernel.wait_for_spare()
        first = kernel.time(STEP)
        kernel.time("%device park")
        kernel.wait_for_spare()
        return first, kernel.time(STEP)


def compiled_code(peers):
    for what, model in (("55 layers of different widths", UNLIKE_LAYERS), ("48 equal layers", LIKE_LAYERS)):
        rounds = [first_step_and_wake(model) for _ in range(3)]
        first, wake = map(statistics.median, zip(*rounds, strict=True))
        report(f"waking to a jitted step, {what}", wake, "its first compilation and step", first)
