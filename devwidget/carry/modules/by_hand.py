"""Modules that a front end or a cell has made by hand and put in `sys.modules`."""

import sys
import types
from collections.abc import Collection, Mapping
from typing import Any

from ...core.walk import ATOMS
from ..api import Call, rebuilder
from . import own_modules
from .users_objects import holding_users_objects


def made_modules(variables: Mapping[str, object]) -> dict[str, object]:
    """Return the modules made by hand that can be imported by name, unless they go with a variable."""
    modules = {
        name: module
        for name, module in list(sys.modules.items())
        if "." not in name and not name.startswith("_") and is_by_hand(module) and _is_notebooks(module)
    }
    carried = set(map(id, own_modules.find(variables.values()).values())) if modules else set()
    return {name: _by_value(module, carried) for name, module in modules.items() if id(module) not in carried}


def is_by_hand(value: object) -> bool:
    scope = vars(value) if type(value) is types.ModuleType else {}
    is_imported = scope.get("__spec__") or scope.get("__file__")
    return scope.get("__name__", "__main__") != "__main__" and not is_imported


def _contents(module: object) -> dict[str, Any]:
    return {name: value for name, value in vars(module).items() if not (name[:2] == name[-2:] == "__")}


def _is_notebooks(module: object) -> bool:
    """Whether the notebook has made a module. Libraries make such modules too, anew at each import."""
    values = list(_contents(module).values())
    values += [part for value in values if is_by_hand(value) for part in _contents(value).values()]
    is_data = all(type(value) in (*ATOMS, list, dict, tuple) or is_by_hand(value) for value in values)
    return bool(values) and (is_data or bool(holding_users_objects(values, 2)))


def _by_value(module: Any, spared: Collection[int]) -> Call:
    spared = {*spared, id(module)}
    scope = {
        name: _by_value(value, spared) if is_by_hand(value) and id(value) not in spared else value
        for name, value in vars(module).items()
        if name != "__builtins__"
    }
    return Call(_module, scope)


@rebuilder("front_end.module")
def _module(scope: Mapping[str, Any]) -> types.ModuleType:
    module = types.ModuleType(scope["__name__"])
    vars(module).update(scope)
    return module
