"""Functions and classes defined in a notebook, where cloudpickle alone would be silently wrong."""

import dataclasses
import enum
import importlib
import sys
import types
import weakref
from typing import Any

from ..frameworks.cargo import UNLOADING, Step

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


def _function(code: types.CodeType, module: str | None, name: str, closure: Any) -> types.FunctionType:
    scope = vars(importlib.import_module(module)) if module else UNLOADING.get().namespace
    return types.FunctionType(code, scope, name, None, closure)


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


def _cell() -> types.CellType:
    return types.CellType()


def _fill_cell(cell: types.CellType, state: tuple[object]) -> None:
    cell.cell_contents = state[0]


def complete_class(cls: type, reduced: tuple[Any, ...], steps: list[Step]) -> Any:
    """Add to cloudpickle's reduce value what it drops."""
    make, arguments, state, _, _, set_state = reduced
    _sent.add(cls)
    if issubclass(cls, enum.Enum):
        members = {
            member.name: {name: value for name, value in vars(member).items() if not name.endswith("_")}
            for member in cls
        }
        steps = [(_set_member_attributes, (cls, members)), *steps]
    else:
        arguments[3].update(_early_attributes(cls))
    return make, arguments, (set_state, state, steps), None, None, _set_class_state


def _early_attributes(cls: type) -> dict[str, Any]:
    """What must be there when the class is made, which cloudpickle does before it sets any attribute."""
    early: dict[str, Any] = {"__qualname__": cls.__qualname__}
    if "__slots__" in vars(cls) and not issubclass(cls, tuple):
        early["__slots__"] = vars(cls)["__slots__"]
    hooked = any(
        "__init_subclass__" in vars(base) and dataclasses.is_dataclass(cls) for base in cls.__mro__[1:-1]
    )
    if hooked and any(base.__name__ == "PyTreeNode" for base in cls.__mro__):
        # flax registers such a class's fields with JAX at once, and for good.
        own = [
            field for field in dataclasses.fields(cls) if field.name in vars(cls).get("__annotations__", ())
        ]
        early["__annotations__"] = {field.name: object for field in own}
        for field in own:
            early[field.name] = dataclasses.field(default=None, kw_only=True, metadata=dict(field.metadata))
    return early


def _set_class_state(cls: type, saved: tuple[Any, Any, list[Step]]) -> None:
    if UNLOADING.get().to_host and cls in _sent:
        return  # the caller's own class, whose methods must keep their live globals
    set_state, state, steps = saved
    set_state(cls, state)
    for step, arguments in steps:
        step(*arguments)


def _set_member_attributes(cls: Any, members: dict[str, dict[str, Any]]) -> None:
    for name, attributes in members.items():
        vars(cls[name]).update(attributes)
