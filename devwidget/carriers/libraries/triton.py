"""The carrier of Triton's kernels, which arrive with their source and compile again for the new card."""

import collections
import threading
from typing import Any

from triton.runtime.autotuner import Autotuner
from triton.runtime.jit import JITCallable

from ...carry.api import Carrier, Packing, Reducer, blank, rebuilder
from ...core.modules import library_names
from .. import library_singletons

_OF_THIS_PROCESS = ("_hash_lock", "device_caches", "__globals__")


class TritonCarrier(Carrier):
    def reducer(self, kind: type) -> Reducer | None:
        if issubclass(kind, JITCallable):
            return library_singletons.by_name(kind, _reduce_function)
        if issubclass(kind, Autotuner):
            return library_singletons.by_name(kind, _reduce_tuner)
        return (
            library_singletons.alive("compiled Triton kernel")
            if "triton.CompiledKernel" in library_names(kind)
            else None
        )


CARRIER = TritonCarrier()


def _reduce_function(function: Any, packing: Packing) -> Any:
    state = {name: value for name, value in vars(function).items() if name not in _OF_THIS_PROCESS}
    return blank, (type(function),), {**state, "hash": None, "used_global_vals": {}}, None, None, _set_state


@rebuilder("triton.set_state")
def _set_state(function: Any, state: dict[str, Any]) -> None:
    vars(function).update(state, _hash_lock=threading.RLock(), __globals__=state["fn"].__globals__)
    if hasattr(function, "create_binder"):
        function.device_caches = collections.defaultdict(function.create_binder)


def _reduce_tuner(tuner: Any, packing: Packing) -> Any:
    """Reduce an autotuner without its results and its `do_bench`, which are for the old card."""
    state = {name: value for name, value in vars(tuner).items() if name != "do_bench"}
    return blank, (type(tuner),), {**state, "cache": {}}
