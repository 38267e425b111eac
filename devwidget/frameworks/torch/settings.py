"""The settings that torch and torch_xla read."""

from ...core import values
from ...core.setting import NUMPY_IMPORT, Setting, chooser

IMPORT, START = "torch:import", "torch:start"
XLA_START, XLA_TENSOR = "torch_xla:start", "torch_xla:tensor"
_THREADS = "torch.set_num_threads({})"
_PJRT_DEVICE = values.Values(
    "a name in capitals, such as CPU or TPU",
    r"(?!cpu$|cuda$|gpu$|tpu$|Cpu$|Cuda$|Tpu$)[\w-]+",
    in_capitals=True,
)

ROWS = (
    Setting("PYTORCH_CUDA_ALLOC_CONF", (START,), early_key=("backend:", IMPORT)),
    Setting("PYTORCH_ALLOC_CONF", (START,), early_key=("backend:", IMPORT)),
    Setting("PYTORCH_ENABLE_MPS_FALLBACK", (IMPORT,), values.FLAG),
    Setting("OMP_NUM_THREADS", (IMPORT, NUMPY_IMPORT), values.THREADS, live_route=_THREADS),
    Setting("MKL_NUM_THREADS", (IMPORT,), values.COUNT, live_route=_THREADS),
)
XLA_ROWS = (
    chooser("PJRT_DEVICE", XLA_START, _PJRT_DEVICE, specs={"cpu": "xla:cpu"}),
    Setting("CPU_NUM_DEVICES", (XLA_START,), values.DEVICE_COUNT, sets_count=True, warm=True),
    Setting("PJRT_DYNAMIC_PLUGINS", (XLA_START,), values.FLAG),
    Setting("PJRT_LIBRARY_PATH", (XLA_START,)),
    Setting("XLA_USE_BF16", (XLA_TENSOR,), values.FLAG),
    Setting("XLA_DOWNCAST_BF16", (XLA_TENSOR,), values.FLAG),
    Setting("XLA_USE_32BIT_LONG", (XLA_TENSOR,), values.FLAG),
)
