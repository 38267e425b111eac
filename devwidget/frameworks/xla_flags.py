"""XLA_FLAGS, which JAX and torch_xla each read when they start."""

from ..core.setting import Setting
from ..core.values import Values


def parse(value: str | None) -> dict[str, str]:
    flags = dict(word.partition("=")[::2] for word in (value or "").split())
    # torch_xla adds the first at import, and both are XLA's defaults.
    defaults = {"--xla_cpu_enable_fast_math": "false", "--xla_force_host_platform_device_count": "1"}
    return {name: flag_value for name, flag_value in flags.items() if defaults.get(name) != flag_value}


SETTING = Setting(
    "XLA_FLAGS",
    ("jax:start", "torch_xla:start"),
    Values("flags that start with --, separated by spaces", r"(?s)--.*|[\w.~]*/\S+", parse, dash="--"),
)
