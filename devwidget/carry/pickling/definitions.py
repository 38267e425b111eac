"""Pickling functions by value, where cloudpickle would be silently wrong, and definitions by name."""

import builtins
import functools
import importlib
import sys
import types
from collections.abc import Callable
from typing import Any

from ...core.errors import DeviceError
from ...core.modules import is_library, is_users
from ...core.walk import globals_read
from ..api import LOADING, Packing, Step, rebuilder
from . import annotations

_FUNCTION_ATTRIBUTES = ("__qualname__", "__module__", "__doc__", "__defaults__", "__kwdefaults__")
_CLASS_SCOPE = "__classdict__"
_originals: dict[tuple[str, ...], object] = {}


def is_importable(definition: Any) -> bool:
    module = getattr(definition, "__module__", None)
    target: Any = sys.modules.get(module) if isinstance(module, str) and module != "__main__" else None
    for name in getattr(definition, "__qualname__", "<unknown>").split("."):
        target = getattr(target, name, None)
    return target is definition


def live_module(function: types.FunctionType) -> str | None:
    """Return the importable module whose globals a function uses, or None."""
    name = function.__globals__.get("__name__")
    module = sys.modules.get(name) if isinstance(name, str) and name != "__main__" else None
    return name if getattr(module, "__spec__", None) and vars(module) is function.__globals__ else None


def reduce_function(function: types.FunctionType, module: str | None, packing: Packing) -> Any:
    """Reduce a function so that it uses a module's live globals or the namespace, and not a copy."""
    attributes = {name: getattr(function, name) for name in _FUNCTION_ATTRIBUTES}
    arguments = (function.__code__, module, function.__name__, _closure(function))
    type_parameters, (annotate, values, _) = typed = _typing_of(function, packing)
    if not (type_parameters or annotate):  # the usual case, with less to write
        attributes["__annotations__"] = values
        return _function, arguments, (attributes, vars(function)), None, None, _set_function_state
    state = (_set_function_state, (attributes, vars(function)), *typed)
    return _function, arguments, state, None, None, _finish_function


def reduce_with_globals(function: types.FunctionType, reduce: Callable[[Any], Any], packing: Packing) -> Any:
    """Reduce a function by cloudpickle's `reduce`, which gets a twin, as it would evaluate annotations."""
    twin = types.FunctionType(
        function.__code__, function.__globals__, function.__name__, None, _closure(function)
    )
    _set_function_state(
        twin, ({name: getattr(function, name) for name in _FUNCTION_ATTRIBUTES}, vars(function))
    )
    make, arguments, state, _, _, set_state = reduce(twin)
    # It overlooks the globals that a lazy annotation reads if its class lacks them.
    overlooked = globals_read(function.__code__) if _scope_cell(function) else ()
    scope = {name: function.__globals__[name] for name in sorted(overlooked) if name in function.__globals__}
    whole = (_set_with_globals, (set_state, state, scope), *_typing_of(function, packing))
    return make, arguments, whole, None, None, _finish_function


@rebuilder("python.set_function_with_globals")
def _set_with_globals(function: types.FunctionType, saved: tuple[Any, Any, dict[str, Any]]) -> None:
    set_state, state, scope = saved
    set_state(function, state)
    function.__globals__.update(scope)


def _typing_of(function: types.FunctionType, packing: Packing) -> tuple[Any, ...]:
    return getattr(function, "__type_params__", ()), annotations.of_function(function, packing)


def _closure(function: types.FunctionType) -> tuple[types.CellType, ...] | None:
    """Return a function's closure.

    Of a class's dict, which a lazy annotation has, only what it names stays.
    """
    code, cells = function.__code__, function.__closure__
    if not cells or _CLASS_SCOPE not in code.co_freevars:
        return cells
    place = code.co_freevars.index(_CLASS_SCOPE)
    scope = cells[place].cell_contents
    named = {name: scope[name] for name in (*code.co_names, *code.co_freevars) if name in scope}
    return (*cells[:place], types.CellType(named), *cells[place + 1 :])


def steps_for_scope(cls: type) -> list[Step]:
    """Return the calls that let the lazy annotations in a class see later changes to the class again."""
    class_dict = vars(cls)
    if not annotations.ARE_LAZY:
        return []
    methods = (method for method in class_dict.values() if type(method) is types.FunctionType)
    lazy = [
        class_dict.get("__annotate_func__"),
        *(getattr(method, "__annotate__", None) for method in methods),
    ]
    inside = [
        function
        for function in lazy
        if (cell := _scope_cell(function))
        and list(map(id, cell.cell_contents.values())) == list(map(id, class_dict.values()))
    ]
    return [(_show_scope, (cls, inside))] if inside else []


def _scope_cell(function: Any) -> types.CellType | None:
    names = function.__code__.co_freevars if type(function) is types.FunctionType else ()
    return function.__closure__[names.index(_CLASS_SCOPE)] if _CLASS_SCOPE in names else None


@rebuilder("python.show_class_scope")
def _show_scope(cls: type, functions: list[types.FunctionType]) -> None:
    for cell in filter(None, map(_scope_cell, functions)):
        cell.cell_contents = vars(cls)


@rebuilder("python.globals")
def globals_of(module: str | None) -> dict[str, Any]:
    return vars(_module(module)) if module and module != "__main__" else LOADING.get().namespace


@rebuilder("python.function")
def _function(code: types.CodeType, module: str | None, name: str, closure: Any) -> types.FunctionType:
    function = types.FunctionType(code, globals_of(module), name, None, closure)
    if module and module.partition(".")[0] in sys.stdlib_module_names and LOADING.get().is_other_python:
        for missing in globals_read(code).difference(function.__globals__, vars(builtins)):
            raise DeviceError(
                f"its code is another Python's, and needs {module}.{missing}, which this one lacks"
            )
    return function


@rebuilder("python.finish_function")
def _finish_function(function: Any, saved: tuple[Any, ...]) -> None:
    set_state, state, type_parameters, annotated = saved
    set_state(function, state)
    if type_parameters:
        function.__type_params__ = type_parameters
    annotations.give_to_function(function, *annotated)


@rebuilder("python.set_function_state")
def _set_function_state(function: types.FunctionType, state: tuple[dict[str, Any], dict[str, Any]]) -> None:
    for name, value in state[0].items():
        if name == "__annotations__":
            annotations.give_to_function(function, None, value, None)
        else:
            setattr(function, name, value)
    vars(function).update(state[1])


def reduce_cell(cell: types.CellType) -> Any:
    """Reduce a cell so that it is filled after it is made, for closures that share it or are in it."""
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
    """Reduce a module that goes by value, or `__main__`."""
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
    """Reduce a definition by a library's name for it. Native code and wrappers may not know their own."""
    home, own_name = str(definition.__module__), definition.__name__
    for module in filter(is_library, [home, *sys.modules]):
        scope = getattr(sys.modules.get(module), "__dict__", {})
        for name in (own_name, *(scope if module == home else ())):
            if scope.get(name) is definition:
                return attribute, (module, name)
    return NotImplemented


def reduce_displaced(original: Any, packing: Packing) -> Any:
    """Reduce a library's class or function whose name a cell has given to a patch.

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
    """Look up a displaced definition as it first was. A worker for calls may have the patch already."""
    return _originals.setdefault(path, attribute(*path))
