"""The places in libraries for which the general rules of carry/modules/change_rules.py do not hold."""

CARRIED = (
    *("accelerate.state", "keras.src.backend", "keras.src.saving.object_registration", "numpy._core"),
    *("pandas._config", "sklearn._config", "joblib.parallel._backend", "joblib.externals", "threadpoolctl"),
    *("matplotlib.rcParams", "matplotlib._pylab_helpers", "matplotlib.pyplot", "matplotlib.backends"),
    *("matplotlib.font_manager", "matplotlib_inline", "ipympl", "nest_asyncio", "duckdb"),
    *("torch.nn.modules.module._global", "torch.optim.optimizer._global", "torch.utils.hooks"),
    *("torch._weights_only_unpickler", "torch._library", "torch.library", "torch._ops"),
)
"""The prefixes of the addresses that a library's own carrier takes care of."""
DEVICE_WORDS = (
    "device",
    "accelerator",
    "gpu",
    "cuda",
    "nvml",
    "rocm",
    "xla",
    "xpu",
    r"(\b|_)(tpu|mps)",
    "distributed",
)
"""Patterns in the names of what is about the old device."""
SESSIONS = {
    "torch.distributed.distributed_c10d._pg_map": "the process group",
    "distributed.client._global_clients": "the dask Client",
}
"""By address, a name for the user's open session in a table that otherwise stays behind unmentioned."""
