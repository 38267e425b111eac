"""The hooks that apply to all modules or all optimizers, and the handles that remove them."""

import sys
from typing import Any

import torch

from ...carry.api import Call, Packing, Reducer, blank
from ..library_singletons import global_of

_MODULES = ("torch.nn.modules.module", "torch.optim.optimizer")


def read() -> dict[tuple[str, str], Any]:
    return {place: dict(value) if isinstance(value, dict) else value for place, value in _globals().items()}


def write(state: dict[tuple[str, str], Any]) -> None:
    for (module, name), current in _globals().items():
        if isinstance(current, dict):
            current.clear()
            current.update(state.get((module, name), {}))
        else:
            setattr(sys.modules[module], name, state.get((module, name)))


def _globals() -> dict[tuple[str, str], Any]:
    return {
        (module, name): value
        for module in _MODULES
        for name, value in vars(sys.modules[module]).items()
        if name.startswith("_global_") and isinstance(value, dict | bool | None)
    }


def reducer(kind: type) -> Reducer | None:
    return _reduce_handle if kind is torch.utils.hooks.RemovableHandle else None


def _reduce_handle(handle: Any, packing: Packing) -> Any:
    places = {id(table): place for place, table in _globals().items() if isinstance(table, dict)}
    table, number, extra_tables = handle.__getstate__()
    if id(table) not in places:
        return NotImplemented
    table, *extra_tables = (
        Call(getattr, *global_of(*places[id(hooks)])[1]) for hooks in (table, *extra_tables)
    )
    return blank, (type(handle),), (table, number, tuple(extra_tables))
