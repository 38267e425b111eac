"""The limits that threadpoolctl has put on the native thread pools of BLAS and OpenMP."""

import ctypes
import importlib
import os
import re
import sys
from collections.abc import Mapping
from typing import Any

from ...core.errors import DeviceError
from ...core.modules import library_names, users_code
from ..carrier import Carrier, Reducer, rebuilder

_LASTING_LIMIT = re.compile(r"(?m)^(?!\s*(with |@|#)).*(threadpool_limits\(|\.limit\(.*limits *=)")


class ThreadpoolCarrier(Carrier):
    is_pure = True

    def reducer(self, kind: type) -> Reducer | None:
        if "threadpoolctl.LibController" in library_names(kind):
            return lambda pool, _: (_pool, (pool.filepath, pool.prefix))
        return None

    def capture(self, shell: Any, variables: Mapping[str, object]) -> dict[str, object]:
        """A size that the user has not set comes from the machine and the environment, and stays behind."""
        if not _LASTING_LIMIT.search(users_code(shell)):
            return {}
        return {
            f"the threads of {os.path.basename(one.filepath)}": (one, one.num_threads) for one in _pools()
        }

    def restore(self, label: str, state: Any, shell: Any) -> None:
        pool, threads = state
        pool.set_num_threads(threads)


CARRIER = ThreadpoolCarrier()


def _pools() -> list[Any]:
    return list(importlib.import_module("threadpoolctl").ThreadpoolController().lib_controllers)


@rebuilder("threadpoolctl.pool")
def _pool(file: str, prefix: str) -> object:
    """Another installation has the same library in another file."""
    if file.startswith(os.path.realpath(sys.prefix) + os.sep) and os.path.exists(file):
        ctypes.CDLL(file)  # its package may be imported only later
    alike = [one for one in _pools() if one.prefix == prefix]
    if not alike:
        raise DeviceError(f"{prefix} is not loaded there")
    return next((one for one in alike if one.filepath == file), alike[0])
