"""Functions and classes defined in a notebook, where cloudpickle alone would be silently wrong."""

import enum
import importlib
import sys
import types
import weakref
from collections.abc import Sequence
from typing import Any

from ..frameworks.carrier import LOADING, Carrier, Step, rebuilder

_FUNCTION_ATTRIBUTES = (
    "__qualname__",
    "__module__",
    "__doc__",
    "__defaults__",
    "__kwdefaults__",
    "__annotations__",
)
_sent: weakref.WeakSet[type] = weakref.WeakSet()


def is_importable(definition: Any) -> bool:
    module = getattr(definition, "__module__", None)
    found: Any = sys.modules.get(module) if isinstance(module, str) and module != "__main__" else None
    for name in getattr(definition, "__qualname__", "<unknown>").split("."):
        found = getattr(found, name, None)
    return found is definition


def live_module(function: types.FunctionType) -> str | None:
    """The importable module whose globals a function uses."""
    name = function.__globals__.get("__name__")
    module = sys.modules.get(name) if isinstance(name, str) and name != "__main__" else None
    return name if module and module.__spec__ and vars(module) is function.__globals__ else None


def reduce_function(function: types.FunctionType, module: str | None) -> Any:
    """Bound to live globals, a module's or else the namespace, where cloudpickle would copy them."""
    state = {name: getattr(function, name) for name in _FUNCTION_ATTRIBUTES}
    arguments = (function.__code__, module, function.__name__, function.__closure__)
    return _function, arguments, (state, vars(function)), None, None, _set_function_state


@rebuilder("python.function")
def _function(code: types.CodeType, module: str | None, name: str, closure: Any) -> types.FunctionType:
    scope = vars(importlib.import_module(module)) if module else LOADING.get().namespace
    return types.FunctionType(code, scope, name, None, closure)


@rebuilder("python.set_function_state")
def _set_function_state(function: types.FunctionType, state: tuple[dict[str, Any], dict[str, Any]]) -> None:
    for name, value in state[0].items():
        setattr(function, name, value)
    vars(function).update(state[1])


def reduce_cell(cell: types.CellType) -> Any:
    """Filled after it is made, so that closures which share it, or are in it, go on doing so."""
    try:
        return _cell, (), (cell.cell_contents,), None, None, _fill_cell
    except ValueError:
        return _cell, ()


@rebuilder("python.cell")
def _cell() -> types.CellType:
    return types.CellType()


@rebuilder("python.fill_cell")
def _fill_cell(cell: types.CellType, state: tuple[object]) -> None:
    cell.cell_contents = state[0]


def complete_class(cls: type, reduced: tuple[Any, ...], carriers: Sequence[Carrier]) -> Any:
    """Add to cloudpickle's reduce value what it drops."""
    steps = [step for carrier in carriers for step in carrier.registrations(cls)]
    make, arguments, state, _, _, set_state = reduced
    _sent.add(cls)
    if issubclass(cls, enum.Enum):
        members = {
            member.name: {name: value for name, value in vars(member).items() if not name.endswith("_")}
            for member in cls
        }
        steps = [(_set_member_attributes, (cls, members)), *steps]
    else:
        for early in (_early_attributes(cls), *(carrier.early_attributes(cls) for carrier in carriers)):
            arguments[3].update(early)
    return make, arguments, (set_state, state, steps), None, None, _set_class_state


def _early_attributes(cls: type) -> dict[str, Any]:
    """What must be there when the class is made, which cloudpickle does before it sets any attribute."""
    early: dict[str, Any] = {"__qualname__": cls.__qualname__}
    if "__slots__" in vars(cls) and not issubclass(cls, tuple):
        early["__slots__"] = vars(cls)["__slots__"]
    return early


@rebuilder("python.set_class_state")
def _set_class_state(cls: type, saved: tuple[Any, Any, list[Step]]) -> None:
    if LOADING.get().to_host and cls in _sent:
        return  # the caller's own class, whose methods must keep their live globals
    set_state, state, steps = saved
    set_state(cls, state)
    for step, arguments in steps:
        step(*arguments)


@rebuilder("python.set_member_attributes")
def _set_member_attributes(cls: Any, members: dict[str, dict[str, Any]]) -> None:
    for name, attributes in members.items():
        vars(cls[name]).update(attributes)
