"""Functions that go by value, where cloudpickle alone would be silently wrong, and what goes by name."""

import functools
import importlib
import sys
import types
from typing import Any

from ..core.modules import is_library, is_users
from ..frameworks.carrier import LOADING, Packing, rebuilder

_FUNCTION_ATTRIBUTES = (
    *("__qualname__", "__module__", "__doc__", "__defaults__", "__kwdefaults__", "__annotations__"),
    *({"__type_params__"} & vars(types.FunctionType).keys()),
)
_originals: dict[tuple[str, ...], object] = {}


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
    return name if getattr(module, "__spec__", None) and vars(module) is function.__globals__ else None


def reduce_function(function: types.FunctionType, module: str | None) -> Any:
    """Bound to live globals, a module's or else the namespace, where cloudpickle would copy them."""
    state = {name: getattr(function, name) for name in _FUNCTION_ATTRIBUTES}
    arguments = (function.__code__, module, function.__name__, function.__closure__)
    return _function, arguments, (state, vars(function)), None, None, _set_function_state


@rebuilder("python.function")
def _function(code: types.CodeType, module: str | None, name: str, closure: Any) -> types.FunctionType:
    scope = vars(_module(module)) if module else LOADING.get().namespace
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


def reduce_module(module: types.ModuleType, key: str | None) -> Any:
    """Of one that goes by value, or of `__main__`."""
    return (_module, (key,)) if key else (importlib.import_module, (module.__name__,))


@rebuilder("python.module")
def _module(name: str) -> types.ModuleType:
    return LOADING.get().modules.get(name) or importlib.import_module(name)


@rebuilder("python.variable")
def variable(name: str) -> object:
    return LOADING.get().namespace[name]


@rebuilder("python.attribute")
def attribute(module: str, *names: str) -> Any:
    return functools.reduce(getattr, names, importlib.import_module(module))


def reduce_exported(definition: Any) -> Any:
    """By the name that a library gives it. Native code and wrappers may not know their module or name."""
    home, own_name = str(definition.__module__), definition.__name__
    for module in filter(is_library, [home, *sys.modules]):
        scope = getattr(sys.modules.get(module), "__dict__", {})
        for name in (own_name, *(scope if module == home else ())):
            if scope.get(name) is definition:
                return attribute, (module, name)
    return NotImplemented


def reduce_displaced(original: Any, packing: Packing) -> Any:
    """A library's class or function, whose name a cell has given to a patch.

    In the next process the name is still the original's, since patches are applied last.
    """
    is_builtin = type(original) is types.BuiltinFunctionType
    home = original.__self__ if is_builtin else sys.modules.get(original.__module__)
    if type(home) is not types.ModuleType or not is_library(home.__name__):
        return NotImplemented
    *way, name = original.__qualname__.split(".")
    holder: Any = home
    for step in way:
        holder = getattr(holder, "__dict__", {}).get(step)
    patch = getattr(holder, "__dict__", {}).get(name, original)
    made_in = (
        patch.__globals__.get("__name__")
        if type(patch) is types.FunctionType
        else getattr(patch, "__module__", None)
    )
    if patch is original or not (is_builtin or is_users(made_in)):
        return NotImplemented
    # In a host, the patch would go on being called without its globals.
    packing.on_release.append(functools.partial(setattr, holder, name, original))
    return _original, (home.__name__, *way, name)


@rebuilder("python.original")
def _original(*path: str) -> Any:
    """A worker that calls functions may have been given the patch already."""
    return _originals.setdefault(path, attribute(*path))
