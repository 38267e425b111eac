"""The settings that JAX reads."""

from dataclasses import replace

from ...core import values
from ...core.setting import Setting, chooser
from .. import xla_flags

IMPORT, START = "jax:import", "jax:start"
_UPDATE = 'jax.config.update("{name}", {value})'


def _flag(name: str) -> Setting:
    return Setting(name, (IMPORT,), values.FLAG, live_route=_UPDATE.format(name=name.lower(), value="{}"))


_NEEDS_ALL = {"gpu": "JAX takes gpu there for cuda and rocm together, and fails unless both start"}
PLATFORMS = replace(chooser("JAX_PLATFORMS", IMPORT, values.NAMES), pitfalls=_NEEDS_ALL)
_VARIABLES = (
    PLATFORMS,
    chooser("JAX_PLATFORM_NAME", IMPORT, values.NAMES),
    chooser("JAX_DEFAULT_DEVICE", IMPORT, values.Values("cpu, gpu or tpu", "cpu|gpu|tpu")),
    Setting("JAX_NUM_CPU_DEVICES", (IMPORT,), values.COUNT, sets_count=True, warm=True),
    *map(_flag, ("JAX_ENABLE_X64", "JAX_DISABLE_JIT", "JAX_DEBUG_NANS")),
    Setting("JAX_CUDA_VISIBLE_DEVICES", (IMPORT,)),
    Setting("JAX_DEFAULT_MATMUL_PRECISION", (IMPORT,)),
    Setting("JAX_SKIP_CUDA_CONSTRAINTS_CHECK", (), warm=True),
    Setting("PJRT_NAMES_AND_LIBRARY_PATHS", (START,)),
    Setting("XLA_PYTHON_CLIENT_PREALLOCATE", (START,), values.FLAG_ON),
    Setting("XLA_PYTHON_CLIENT_MEM_FRACTION", (START,), values.FRACTION),
    Setting("XLA_CLIENT_MEM_FRACTION", (START,), values.FRACTION),
    Setting("XLA_PYTHON_CLIENT_ALLOCATOR", (START,), values.NAMES),
)
_OPTIONS = (
    Setting("jax_platforms", (START,), values.NAMES, chooses_device=True, pitfalls=_NEEDS_ALL),
    Setting("jax_platform_name", (START,), values.NAMES, chooses_device=True),
    Setting("jax_num_cpu_devices", (START,), values.COUNT, sets_count=True),
    Setting("jax_cuda_visible_devices", (START,), chooses_device=True, masks="cuda"),
    Setting("jax_rocm_visible_devices", (START,), chooses_device=True, masks="rocm"),
)
ROWS = (
    *(replace(row, read_in_python_by="JAX") for row in _VARIABLES),
    xla_flags.SETTING,
    *(replace(row, route=_UPDATE) for row in _OPTIONS),
)
OPTIONS = {row.name: row for row in _OPTIONS}
