"""For a save, the parts of the standard library whose pickles an older or a newer Python could not load."""

import dataclasses
import sys
from typing import Any

from ..frameworks.carrier import Packing, Purpose, Reducer, blank, rebuilder
from . import definitions


def reduce_definition(definition: Any) -> Any:
    """By its public name. Python 3.13 keeps `Path` in `pathlib._local`, which no other version has."""
    package, _, inner = str(definition.__module__).partition(".")
    if package in sys.stdlib_module_names and inner.startswith("_"):
        if vars(sys.modules[package]).get(name := definition.__qualname__, package) is definition:
            return definitions.attribute, (package, name)
    elif definition is vars(dataclasses).get("_replace"):
        return _replace_method, ()
    return NotImplemented


@rebuilder("python.replace_method")
def _replace_method() -> Any:
    return vars(dataclasses).get("_replace", dataclasses.replace)


def _reduce_slots(value: Any, packing: Packing) -> Any:
    if packing.purpose is not Purpose.SAVE:
        return NotImplemented
    state = {name: getattr(value, name) for name in type(value).__slots__ if hasattr(value, name)}
    return blank, (type(value),), state, None, None, _set_slots


@rebuilder("python.set_known_slots")
def _set_slots(value: Any, state: dict[str, Any]) -> None:
    """Each version adds some."""
    for name in type(value).__slots__:
        setattr(value, name, state.get(name))


REDUCERS: dict[type, Reducer] = dict.fromkeys(
    (dataclasses.Field, vars(dataclasses)["_DataclassParams"]), _reduce_slots
)
