"""The settings for the number of threads in libraries. Those that torch reads too are in its own list."""

import sys

from ...core import values
from ...core.setting import NUMPY_IMPORT, Setting

_NUMBA, _NUMEXPR, _POLARS = "numba:import", "numexpr:import", "polars:import"
IMPORTS = {NUMPY_IMPORT: "numpy", _NUMBA: "numba", _NUMEXPR: "numexpr", _POLARS: "polars"}


def _threads_of_numexpr() -> str | None:
    read = getattr(sys.modules.get("numexpr"), "get_num_threads", None)
    return str(read()) if read else None


ROWS = (
    Setting("OPENBLAS_NUM_THREADS", (NUMPY_IMPORT,), values.COUNT),
    Setting(
        "NUMBA_NUM_THREADS",
        (_NUMBA,),
        values.COUNT,
        read_in_python_by="Numba",
        caution="Once Numba has started its threads, it refuses to compile while the two numbers differ.",
    ),
    Setting("NUMEXPR_MAX_THREADS", (_NUMEXPR,), values.COUNT),
    Setting(
        "NUMEXPR_NUM_THREADS",
        (_NUMEXPR,),
        values.COUNT,
        live_route="numexpr.set_num_threads({})",
        read_in_python_by="numexpr",
        in_force=_threads_of_numexpr,
    ),
    Setting("POLARS_MAX_THREADS", (_POLARS,), values.COUNT),
    Setting("RAYON_NUM_THREADS", (), values.COUNT),  # tokenizers reads it in Rust, at its first batch
)
