"""The selftest's cells for JAX."""

from .scenes import BALLAST_BYTES, LAYERS, RANDOM, RESTART, TRAINING, FrameworkCells, Scene

_IMPORTS = """
import jax, jax.numpy as jnp, numpy as np
def assert_jax_placed(tree):
    for array in jax.tree.leaves(tree):
        wanted = jax.local_devices(backend=expected["jax"])
        assert array.devices() <= set(wanted), f"an array is on {array.devices()}, not on {expected['jax']}"
"""

_TRAINING = """
jax_x = jax.random.normal(jax.random.key(1), (32, 4))
def jax_start():
    weights = [jax.random.normal(jax.random.key(2), (4, 8)), jax.random.normal(jax.random.key(3), (8, 1)) / 3]
    return weights, jax.tree.map(jnp.zeros_like, weights)
@jax.jit
def jax_step(state, x):
    error = lambda weights: jnp.mean((jnp.tanh(x @ weights[0]) @ weights[1] - x[:, :1]) ** 2)
    loss, gradients = jax.value_and_grad(error)(state[0])
    momenta = jax.tree.map(lambda momentum, gradient: 0.5 * momentum + gradient, state[1], gradients)
    return (jax.tree.map(lambda weight, momentum: weight - 0.03 * momentum, state[0], momenta), momenta), loss
def jax_train(steps):
    global jax_state
    assert_jax_placed((jax_state, jax_x))
    for _ in range(steps):
        jax_state, loss = jax_step(jax_state, jax_x)
        jax_losses.append(float(loss))
jax_state, jax_losses = jax_start(), []
jax_train(10)
jax_state, jax_losses, jax_unmoved = jax_start(), [], jax_losses
jax_train(2)
"""
_TRAIN_ON = """
jax_train(2)
np.testing.assert_allclose(jax_losses, jax_unmoved[: len(jax_losses)], TOLERANCE, err_msg="JAX's losses")
"""

_LAYERS = """
jax_images = jax.random.normal(jax.random.key(4), (2, 3, 8, 8))
jax_filters = jax.random.normal(jax.random.key(5), (4, 3, 3, 3)) / 5
jax_convolved = np.array(jax.lax.conv(jax_images, jax_filters, (1, 1), "SAME"))
"""
_CONVOLVE = """
jax_result = jax.lax.conv(jax_images, jax_filters, (1, 1), "SAME")
assert_jax_placed(jax_result)
np.testing.assert_allclose(jax_result, jax_convolved, atol=TOLERANCE, err_msg="JAX's convolution")
"""
_DRAW = """
assert_jax_placed(jax_key)
assert jax.random.bits(jax_key, (4,)).tolist() == jax_bits, "JAX's key gives other numbers"
"""

JAX_CELLS = FrameworkCells(
    imports=_IMPORTS,
    make="jax_kept = jnp.arange(4.0)",
    verify="assert_jax_placed(jax_kept); assert (jax_kept * 2).tolist() == [0, 2, 4, 6], jax_kept",
    ballast=f"ballast = jnp.ones({BALLAST_BYTES // 4}, 'float32').block_until_ready()",
    late_setting=("XLA_FLAGS", "--xla_force_host_platform_device_count=13"),
    scenes=(
        Scene(TRAINING, _TRAINING, _TRAIN_ON, _TRAIN_ON, _TRAIN_ON, _TRAIN_ON),
        Scene(
            RESTART,
            there="jax_made = jax.random.normal(jax.random.key(6), (8,)); jax_made_values = jax_made.tolist()",
            restarted="assert_jax_placed(jax_made); assert jax_made.tolist() == jax_made_values, jax_made",
        ),
        Scene(LAYERS, _LAYERS, there=_CONVOLVE, restarted=_CONVOLVE),
        Scene(
            RANDOM,
            "jax_key = jax.random.key(7); jax_bits = jax.random.bits(jax_key, (4,)).tolist()",
            there=_DRAW,
            back=_DRAW,
        ),
    ),
)
