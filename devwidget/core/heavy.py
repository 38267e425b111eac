"""The libraries that are slow to import and safe to import ahead of time."""

HEAVY_MODULES = (
    *("numpy", "torch", "torch._dynamo", "torch_xla", "jax", "optax", "flax"),
    *("scipy", "pandas", "sklearn", "matplotlib.pyplot"),
)
