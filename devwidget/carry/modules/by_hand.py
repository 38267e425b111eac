"""Modules that a front end or a cell has made by hand and put in `sys.modules`."""

import sys
import types
from collections.abc import Collection, Mapping
from typing import Any

from ...core.walk import ATOMS
from ..api import Call, rebuilder
from . import own
from .patches import holding_users_objects


def made_modules(variables: Mapping[str, object]) -> dict[str, object]:
    """Those that can be imported by name, unless they go with a variable."""
    found = {
        name: module
        for name, module in list(sys.modules.items())
        if "." not in name and not name.startswith("_") and is_by_hand(module) and _is_notebooks(module)
    }
    carried = set(map(id, own.find(variables.values()).values())) if found else set()
    return {name: _by_value(module, carried) for name, module in found.items() if id(module) not in carried}


def is_by_hand(value: object) -> bool:
    scope = vars(value) if type(value) is types.ModuleType else {}
    is_imported = scope.get("__spec__") or scope.get("__file__")
    return scope.get("__name__", "__main__") != "__main__" and not is_imported


def _contents(module: object) -> dict[str, Any]:
    return {name: one for name, one in vars(module).items() if not (name[:2] == name[-2:] == "__")}


def _is_notebooks(module: object) -> bool:
    """Libraries make such modules too, for their own objects, and do so again when they are imported."""
    values = list(_contents(module).values())
    values += [part for one in values if is_by_hand(one) for part in _contents(one).values()]
    is_data = all(type(one) in (*ATOMS, list, dict, tuple) or is_by_hand(one) for one in values)
    return bool(values) and (is_data or bool(holding_users_objects(values, 2)))


def _by_value(module: Any, spared: Collection[int]) -> Call:
    spared = {*spared, id(module)}
    scope = {
        name: _by_value(one, spared) if is_by_hand(one) and id(one) not in spared else one
        for name, one in vars(module).items()
        if name != "__builtins__"
    }
    return Call(_module, scope)


@rebuilder("front_end.module")
def _module(scope: Mapping[str, Any]) -> types.ModuleType:
    module = types.ModuleType(scope["__name__"])
    vars(module).update(scope)
    return module
