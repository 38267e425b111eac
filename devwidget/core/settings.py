"""The table of settings: when each is read, and which values it takes.

A deadline is a milestone of the process, written `owner:moment`. After it, the owner ignores changes.
"""

from dataclasses import dataclass

from . import values
from .values import Values

JAX_IMPORT, JAX_START = "jax:import", "jax:start"
TORCH_IMPORT, TORCH_START = "torch:import", "torch:start"
XLA_IMPORT, XLA_START, XLA_TENSOR = "torch_xla:import", "torch_xla:start", "torch_xla:tensor"
CUDA_START, ROCM_START, TPU_START = "cuda:start", "rocm:start", "tpu:start"
NUMPY_IMPORT, PROCESS_START = "numpy:import", "process:start"


@dataclass(frozen=True)
class Setting:
    name: str
    deadlines: tuple[str, ...]
    values: Values = values.TEXT
    chooses_device: bool = False
    """A spec decides it, whatever the user wrote."""
    sets_count: bool = False
    """`--count` decides it, when given."""
    live_route: str = ""
    """Code that still has the effect after the deadline; `{}` stands for the value."""
    early_key: tuple[str, str] | None = None
    """A part of the value that is read at an earlier deadline, and that deadline."""
    warm: bool = False
    """A process that has imported the frameworks, but started none, can still take it."""

    @property
    def in_environment(self) -> bool:
        return self.name.isupper()


def _chooser(name: str, deadline: str, kind: Values) -> Setting:
    return Setting(name, (deadline,), kind, chooses_device=True, warm=True)


_THREADS = "torch.set_num_threads({})"
_ROWS = (
    _chooser("JAX_PLATFORMS", JAX_IMPORT, values.NAMES),
    _chooser("JAX_PLATFORM_NAME", JAX_IMPORT, values.NAMES),
    _chooser("JAX_DEFAULT_DEVICE", JAX_IMPORT, values.JAX_DEVICE),
    Setting("JAX_NUM_CPU_DEVICES", (JAX_IMPORT,), values.COUNT, sets_count=True, warm=True),
    Setting(
        "JAX_ENABLE_X64", (JAX_IMPORT,), values.FLAG, live_route='jax.config.update("jax_enable_x64", {})'
    ),
    Setting(
        "JAX_DISABLE_JIT", (JAX_IMPORT,), values.FLAG, live_route='jax.config.update("jax_disable_jit", {})'
    ),
    Setting("JAX_CUDA_VISIBLE_DEVICES", (JAX_IMPORT,)),
    Setting("JAX_DEFAULT_MATMUL_PRECISION", (JAX_IMPORT,)),
    Setting(
        "JAX_DEBUG_NANS", (JAX_IMPORT,), values.FLAG, live_route='jax.config.update("jax_debug_nans", {})'
    ),
    Setting("XLA_FLAGS", (JAX_START, XLA_START), values.XLA_FLAGS),
    Setting("PJRT_NAMES_AND_LIBRARY_PATHS", (JAX_START,)),
    Setting("XLA_PYTHON_CLIENT_PREALLOCATE", (JAX_START,), values.FLAG_ON),
    Setting("XLA_PYTHON_CLIENT_MEM_FRACTION", (JAX_START,), values.FRACTION),
    Setting("XLA_CLIENT_MEM_FRACTION", (JAX_START,), values.FRACTION),
    Setting("XLA_PYTHON_CLIENT_ALLOCATOR", (JAX_START,), values.NAMES),
    _chooser("PJRT_DEVICE", XLA_START, values.PJRT_DEVICE),
    Setting("CPU_NUM_DEVICES", (XLA_START,), values.DEVICE_COUNT, sets_count=True, warm=True),
    Setting("PJRT_DYNAMIC_PLUGINS", (XLA_START,), values.FLAG),
    Setting("PJRT_LIBRARY_PATH", (XLA_START,)),
    Setting("XLA_USE_BF16", (XLA_TENSOR,), values.FLAG),
    Setting("XLA_DOWNCAST_BF16", (XLA_TENSOR,), values.FLAG),
    Setting("XLA_USE_32BIT_LONG", (XLA_TENSOR,), values.FLAG),
    _chooser("CUDA_VISIBLE_DEVICES", CUDA_START, values.MASK),
    Setting("CUDA_DEVICE_ORDER", (CUDA_START,), values.DEVICE_ORDER),
    Setting("CUDA_LAUNCH_BLOCKING", (CUDA_START,), values.FLAG),
    Setting("PYTORCH_CUDA_ALLOC_CONF", (TORCH_START,), early_key=("backend:", TORCH_IMPORT)),
    Setting("PYTORCH_ALLOC_CONF", (TORCH_START,), early_key=("backend:", TORCH_IMPORT)),
    # Read at the first cuBLAS call, which cannot be seen; listed for its spelling and its value.
    Setting("CUBLAS_WORKSPACE_CONFIG", ()),
    _chooser("HIP_VISIBLE_DEVICES", ROCM_START, values.MASK),
    _chooser("ROCR_VISIBLE_DEVICES", ROCM_START, values.MASK),
    _chooser("ZE_AFFINITY_MASK", "xpu:start", values.TEXT),
    _chooser("ASCEND_RT_VISIBLE_DEVICES", "npu:start", values.MASK),
    Setting("TPU_VISIBLE_CHIPS", (TPU_START,), values.MASK),
    Setting("PYTORCH_ENABLE_MPS_FALLBACK", (TORCH_IMPORT,), values.FLAG),
    Setting("OMP_NUM_THREADS", (TORCH_IMPORT, NUMPY_IMPORT), values.THREADS, live_route=_THREADS),
    Setting("MKL_NUM_THREADS", (TORCH_IMPORT,), values.COUNT, live_route=_THREADS),
    Setting("OPENBLAS_NUM_THREADS", (NUMPY_IMPORT,), values.COUNT),
    Setting("LD_LIBRARY_PATH", (PROCESS_START,)),
    # Routes other than the environment.
    Setting("jax_platforms", (JAX_START,), values.NAMES, chooses_device=True),
    Setting("jax_platform_name", (JAX_START,), values.NAMES, chooses_device=True),
    Setting("jax_num_cpu_devices", (JAX_START,), values.COUNT, sets_count=True),
    Setting("jax_cuda_visible_devices", (JAX_START,), chooses_device=True),
    Setting("jax_rocm_visible_devices", (JAX_START,), chooses_device=True),
)
SETTINGS = {row.name: row for row in _ROWS}
ENVIRONMENT_SETTINGS = tuple(row.name for row in _ROWS if row.in_environment)
CHOOSERS = tuple(row.name for row in _ROWS if row.chooses_device and row.in_environment)
