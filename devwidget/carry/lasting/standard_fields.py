"""The attributes that a newer Python's standard library expects of objects which an older one has made."""

import ast
import contextlib
import inspect
import sys
import textwrap
import types
from collections.abc import Iterable
from typing import Any

from ...core.walk import for_each_class, own_dict

INCOMPLETE = "Made by another Python, so that some methods may fail"


def complete(objects: Iterable[object]) -> list[str]:
    """Give objects what `__init__` would have set to a constant. Returns the classes that lack more."""
    lacking: dict[str, None] = {}
    for value in objects:
        for cls, assigned in _assignments(type(value)):
            instance_dict = own_dict(value)
            if not instance_dict or instance_dict.keys().isdisjoint(
                assigned
            ):  # this `__init__` has never run
                continue
            for name in assigned.keys() - instance_dict.keys():
                try:
                    instance_dict[name] = ast.literal_eval(assigned[name])
                except ValueError:
                    lacking[f"{cls.__module__}.{cls.__qualname__}"] = None
    return list(lacking)


@for_each_class
def _assignments(kind: type) -> list[tuple[type, dict[str, ast.expr]]]:
    """Return the attributes that each of a class's standard bases always sets, but for descriptors."""
    by_base = []
    for cls in kind.__mro__:
        method = vars(cls).get("__init__")
        if (
            type(method) is types.FunctionType
            and str(cls.__module__).partition(".")[0] in sys.stdlib_module_names
        ):
            with contextlib.suppress(OSError):  # an installation without sources
                assigned = _assigned_by(ast.parse(textwrap.dedent(inspect.getsource(method))).body[0])
                by_base.append(
                    (cls, {name: value for name, value in assigned.items() if not hasattr(kind, name)})
                )
    return by_base


def _assigned_by(method: Any) -> dict[str, ast.expr]:
    """Return the expression that a method assigns to each attribute, with defaults for parameters."""
    signature = method.args
    positional = reversed([*signature.posonlyargs, *signature.args])
    pairs = [*zip(positional, reversed(signature.defaults), strict=False)]
    pairs += zip(signature.kwonlyargs, signature.kw_defaults, strict=True)
    defaults = {parameter.arg: default for parameter, default in pairs if default}
    return {
        target.attr: defaults.get(getattr(statement.value, "id", ""), statement.value)
        for statement in method.body
        if isinstance(statement, ast.Assign)
        for target in statement.targets
        if isinstance(target, ast.Attribute) and getattr(target.value, "id", "") == "self"
    }
