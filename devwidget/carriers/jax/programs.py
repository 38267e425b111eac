"""Traced programs: jaxprs, their primitives, and the functions that JAX has wrapped."""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax._src import config, core

from ...carry.api import Call, Packing, Reducer, blank, rebuilder
from .. import library_singletons

_WRAPPERS = ("custom_jvp", "custom_vjp", "PjitFunction", "ufunc", "PRNGImpl")
_NOUNS = {
    core.Tracer: "leaked tracer",
    jax.stages.Lowered: "lowered computation",
    jax.stages.Compiled: "compiled executable",
}


def reducer(kind: type) -> Reducer | None:
    if issubclass(kind, core.Primitive):
        return library_singletons.by_name(kind, _reduce_own_primitive)
    for base, noun in _NOUNS.items():
        if issubclass(kind, base):
            return library_singletons.alive(noun)
    if str(kind.__module__).partition(".")[0] not in ("jax", "jaxlib"):
        return None
    if kind.__name__ in _WRAPPERS or issubclass(kind, config.State):
        own_ways = {"custom_vjp": _reduce_copy, "PjitFunction": _reduce_jitted}
        return library_singletons.by_name(kind, own_ways.get(kind.__name__))
    if kind.__name__ == "Traceback":  # of an equation, which may have none
        return lambda traceback, _: (type(None), ())
    if kind.__name__ == "TypedNdArray" and issubclass(kind, np.ndarray) and hasattr(kind, "aval"):
        return lambda literal, _: (kind, (np.asarray(literal), literal.aval))  # its own way does not load
    if kind.__name__ in ("LiteralInt", "LiteralFloat", "LiteralComplex"):  # JAX 0.7 cannot load them
        return lambda number, _: (kind, (kind.__bases__[0](number), number.dtype))
    if kind is core.JaxprEqnContext:
        return _reduce_copy
    return library_singletons.native(kind, "jaxlib", "JAX")


def _reduce_copy(value: Any, packing: Packing) -> Any:
    """Reduce by attributes an object whose `__new__` wants arguments, or hands out a shared instance."""
    names = [*getattr(value, "__dict__", ()), *getattr(value, "__slots__", ())]
    state = {name: getattr(value, name) for name in names if name != "__weakref__" and hasattr(value, name)}
    return blank, (type(value),), state, None, None, _set_attributes


@rebuilder("jax.set_attributes")
def _set_attributes(value: object, state: dict[str, Any]) -> None:
    for name, attribute in state.items():
        object.__setattr__(value, name, attribute)


def _reduce_jitted(function: Any, packing: Packing) -> Any:
    """Reduce a function to the `jax.jit` call that made it. Its own pickle fits only this version of JAX."""
    info = getattr(function, "_jit_info", None)
    if info is None or info.use_resource_env or info.device or info.backend:
        return NotImplemented
    if any(layout is not None for layout in (*info.in_layouts_leaves, *info.out_layouts_leaves)):
        return NotImplemented
    packing.note_package("jax")
    state = {name: value for name, value in vars(function).items() if name not in ("_fun", "_jit_info")}
    return _jitted, (function._fun, _jit_options(info)), state, None, None, _set_attributes


def _jit_options(info: Any) -> dict[str, Any]:
    """Return only the options of `jax.jit` that were chosen, since the defaults differ between versions."""
    chosen = {
        "keep_unused": info.keep_unused,
        "inline": getattr(info.inline, "name", None) != "AUTO" and info.inline,
        "compiler_options": dict(info.compiler_options_kvs),
    }
    options = {name: value for name, value in chosen.items() if value}
    for use in ("static", "donate"):
        pair = {name: getattr(info, name) for name in (f"{use}_argnums", f"{use}_argnames")}
        # Given one, JAX infers the other from a function that, in a cycle, is not yet whole.
        has_both = any(pair.values()) and info.fun_signature is not None
        options |= {name: value for name, value in pair.items() if value or has_both}
    for name in ("in_shardings", "out_shardings"):
        shardings = getattr(info, f"{name}_treedef").unflatten(getattr(info, f"{name}_leaves"))
        if type(shardings).__name__ != "UnspecifiedValue":
            options[name] = shardings
    return options


@rebuilder("jax.jitted")
def _jitted(function: Any, options: dict[str, Any]) -> Any:
    return jax.jit(function, **options)


def _reduce_own_primitive(primitive: Any, packing: Packing) -> Any:
    """Reduce a user's primitive with its rules, which are in the tables of each transformation."""
    rules = [
        (place, table[primitive] if isinstance(table, dict) else None)
        for place, table in _tables()
        if primitive in table
    ]
    return blank, (type(primitive),), (dict(vars(primitive)), rules), None, None, _set_primitive_state


def _tables() -> Iterator[tuple[Call, Any]]:
    """Yield each global dict and set of JAX, after the call that finds it in the next process."""
    seen = set()
    for module, scope in library_singletons.library_globals("jax."):
        for name, table in scope.items():
            if isinstance(table, dict | set) and id(table) not in seen:
                seen.add(id(table))
                function, arguments = library_singletons.global_of(module, name)
                place = Call(function, *arguments)
                yield place, table
                if name == "_platform_specific_lowerings" and isinstance(table, dict):
                    yield from (
                        (Call(dict.setdefault, place, key, {}), lowerings) for key, lowerings in table.items()
                    )


@rebuilder("jax.set_primitive_state")
def _set_primitive_state(primitive: Any, state: tuple[dict[str, Any], list[tuple[Any, Any]]]) -> None:
    vars(primitive).update(state[0])
    for table, rule in state[1]:
        table.update({primitive: rule} if isinstance(table, dict) else {primitive})
