"""The carrier of the limits that threadpoolctl has put on the native thread pools of BLAS and OpenMP."""

import ctypes
import importlib
import os
import sys
from collections.abc import Callable, Mapping
from typing import Any

import psutil

from ...carry.api import Carrier, Reducer, StateKey, rebuilder
from ...core.errors import DeviceError
from ...core.modules import library_names
from ...core.patches import Patches
from ...core.platform.machine import launch_environment

_unlimited: dict[str, int] = {}
"""By its file, the size that each pool had before threadpoolctl first set it."""
_unwatched: set[str] = set()
"""The files of the pools that already had an unusual size when devwidget was loaded."""


def watch(patches: Patches, *, is_late: bool) -> None:
    """Note each pool's size before it is first set. `is_late`: the user's code may have set it already."""
    library = sys.modules["threadpoolctl"]
    for controller in getattr(library, "_ALL_CONTROLLERS", ()):
        patches.wrap(controller, "set_num_threads", _noting_size)
    _unwatched.clear()
    if is_late and hasattr(library, "ThreadpoolController"):
        _unwatched.update(pool.filepath for pool in _pools() if pool.num_threads not in _usual_sizes(pool))


def _noting_size(set_size: Callable[..., object], pool: Any, *args: Any, **kwargs: Any) -> object:
    _unlimited.setdefault(pool.filepath, pool.num_threads)
    return set_size(pool, *args, **kwargs)


def _usual_sizes(pool: Any) -> set[int | None]:
    """Return the sizes of a pool that this machine and the environment can account for."""
    settings = (*launch_environment().items(), *os.environ.items())
    asked = {int(value) for name, value in settings if name.endswith("_NUM_THREADS") and value.isdigit()}
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else None
    # torch and MKL start one thread for each physical core.
    physical = None if pool.internal_api == "openblas" else psutil.cpu_count(logical=False)
    return {*asked, usable, physical, os.cpu_count()}


def _is_limited(pool: Any) -> bool:
    return pool.filepath in _unwatched or _unlimited.get(pool.filepath, pool.num_threads) != pool.num_threads


class ThreadpoolCarrier(Carrier):
    is_pure = True

    def reducer(self, kind: type) -> Reducer | None:
        if "threadpoolctl.LibController" in library_names(kind):
            return lambda pool, _: (_pool, (pool.filepath, pool.prefix))
        return None

    def capture(self, shell: Any, variables: Mapping[str, object]) -> dict[StateKey, object]:
        """Return the sizes that the user has set. Any other comes from the machine, and stays behind."""
        limited = filter(_is_limited, _pools()) if _unlimited or _unwatched else ()
        return {
            StateKey("threads", f"the threads of {os.path.basename(pool.filepath)}", pool.filepath): (
                pool,
                pool.num_threads,
            )
            for pool in limited
        }

    def restore(self, key: StateKey, state: Any, shell: Any) -> None:
        pool, threads = state
        pool.set_num_threads(threads)


CARRIER = ThreadpoolCarrier()


def _pools() -> list[Any]:
    return list(importlib.import_module("threadpoolctl").ThreadpoolController().lib_controllers)


@rebuilder("threadpoolctl.pool")
def _pool(file: str, prefix: str) -> object:
    """Find a pool in this process. Another installation has the same library in another file."""
    if file.startswith(os.path.realpath(sys.prefix) + os.sep) and os.path.exists(file):
        ctypes.CDLL(file)  # its package may be imported only later
    alike = [pool for pool in _pools() if pool.prefix == prefix]
    if not alike:
        raise DeviceError(f"{prefix} is not loaded there")
    return next((pool for pool in alike if pool.filepath == file), alike[0])
