"""torch's modes: its configs, its compiler's stance, and an autocast or inference mode not yet left."""

import functools
import pkgutil
import sys
import types
from contextvars import ContextVar
from typing import Any

import torch

from ...carry.api import LOADING, Call, Packing, Reducer, blank, rebuilder
from ...core.modules import library_names
from ...core.target import device_type

_DEVICE_TYPES = ("cpu", "cuda", "xpu", "mps", "xla")


def read_autocast() -> tuple[dict[str, Any], int, bool]:
    """Return autocast's dtype for each enabled type of device, its depth, and whether it caches."""
    dtypes = {
        kind: torch.get_autocast_dtype(kind) for kind in _DEVICE_TYPES if torch.is_autocast_enabled(kind)
    }
    torch.autocast_increment_nesting()  # there is no getter
    return dtypes, torch.autocast_decrement_nesting(), torch.is_autocast_cache_enabled()


def write_autocast(state: tuple[dict[str, Any], int, bool]) -> None:
    dtypes, depth, caches = dict(state[0]), *state[1:]
    if loading := LOADING.get(None):  # it goes where the tensors have gone
        source, destination = device_type(loading.source("torch")), device_type(loading.destination("torch"))
        if source in dtypes and destination in _DEVICE_TYPES and destination not in dtypes:
            dtypes[destination] = dtypes.pop(source)
    for kind in _DEVICE_TYPES:
        torch.set_autocast_enabled(kind, kind in dtypes)
        if kind in dtypes:
            torch.set_autocast_dtype(kind, dtypes[kind])
    change = depth - read_autocast()[1]
    for _ in range(abs(change)):
        (torch.autocast_increment_nesting if change > 0 else torch.autocast_decrement_nesting)()
    torch.set_autocast_cache_enabled(caches)
    torch.clear_autocast_cache()


def read_stance() -> dict[str, Any]:
    """Return the arguments of `torch.compiler.set_stance`, which are empty for the default."""
    stance: Any = getattr(sys.modules.get("torch._dynamo.eval_frame"), "_stance", None)
    if stance is None or stance == type(stance)():
        return {}
    return {"force_backend" if name == "backend" else name: value for name, value in vars(stance).items()}


def write_stance(arguments: dict[str, Any]) -> None:
    if arguments != read_stance():  # the call imports the compiler
        torch.compiler.set_stance(**arguments)


def reducer(kind: type) -> Reducer | None:
    if issubclass(kind, types.ModuleType) and kind.__module__.startswith("torch."):  # such as a config
        return lambda module, _: (pkgutil.resolve_name, (module.__name__,))
    if "torch.ConfigPatch" in library_names(kind):
        return _reduce_config_patch
    return _reduce_inference_mode if kind is torch.inference_mode else None


def _reduce_config_patch(patch: Any, packing: Packing) -> Any:
    """Reduce a config patch without the context variable in which newer versions keep what to undo."""
    prior = vars(patch).get("_prior")
    if not isinstance(prior, ContextVar):
        return NotImplemented
    fresh = Call(functools.partial(ContextVar, default=()), prior.name)
    return blank, (type(patch),), {**vars(patch), "_prior": fresh}


def _reduce_inference_mode(context: Any, packing: Packing) -> Any:
    """Reduce an `inference_mode`, and enter it again: the mode lasts only as long as its native guard."""
    state = dict(vars(context))
    if state.pop("_inference_mode_context", None) and context.mode and torch.is_inference_mode_enabled():
        packing.after_load(_enter_inference_mode, context)
    return blank, (type(context),), state


@rebuilder("torch.enter_inference_mode")
def _enter_inference_mode(context: Any) -> None:
    if not LOADING.get().to_host and not torch.is_inference_mode_enabled():
        torch.set_grad_enabled(True)  # what leaving it goes back to
        context.__enter__()
