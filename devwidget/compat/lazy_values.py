"""Python's lazy values: annotations, the values of aliases and the bounds of type parameters.

Reading one would run the user's expression, so these functions tell whether that has happened.
"""

import dis
import functools
import gc
import sys
import types
import typing
from typing import Any

from . import fields
from .fields import EMPTY
from .tricks import self_test

_SAMPLES = {
    "TypeVar.__bound__": "def holder[T: mark](): ...\nsample = holder.__type_params__[0]",
    "TypeVar.__constraints__": "def holder[T: (mark, int)](): ...\nsample = holder.__type_params__[0]",
    "TypeVar.__default__": "def holder[T = mark](): ...\nsample = holder.__type_params__[0]",
    "ParamSpec.__default__": "def holder[**T = mark](): ...\nsample = holder.__type_params__[0]",
    "TypeVarTuple.__default__": "def holder[*T = mark](): ...\nsample = holder.__type_params__[0]",
    "TypeAliasType.__value__": "type sample = mark",
    "function.__annotations__": "def sample(argument: mark): ...",
}
"""For each lazy attribute, a text that makes an object with one."""
_SINCE = {"__default__": (3, 13), "__annotations__": (3, 14)}


@functools.cache
def _places() -> dict[tuple[str, str], tuple[int, int]]:
    """Find by trial, for each class and attribute, the fields that hold the function and its result."""
    places = {}
    for key, text in _SAMPLES.items():
        kind, _, attribute = key.partition(".")
        if sys.version_info >= _SINCE.get(attribute, (3, 12)):
            exec(text, scope := {"mark": complex})
            sample: Any = scope["sample"]
            (function,) = (part for part in gc.get_referents(sample) if type(part) is types.FunctionType)
            before = fields.words(sample)
            result = fields.place_of(getattr(sample, attribute), sample)
            if before[result]:
                raise LookupError(f"{key} is not lazy")
            places[kind, attribute] = fields.place_of(function, sample), result
    return places


@self_test(
    "unevaluated annotations and types", otherwise="they are evaluated, and stop a switch if that fails"
)
def LAZY_VALUES() -> bool:
    return bool(_places()) or sys.version_info < (3, 12)


def state_of(holder: object, attribute: str) -> tuple[Any, Any]:
    """The function that evaluates a lazy attribute, and its result so far. Either may be `EMPTY`."""
    places = _places().get((type(holder).__name__, attribute))
    if places is None:
        return EMPTY, EMPTY
    words = fields.words(holder)
    function, result = (fields.object_in(holder, words[place]) for place in places)
    return function, result


def with_type_parameters(statement: types.CodeType, parameters: tuple[Any, ...]) -> types.CodeType:
    """Change the code of `type Name = …`, so that its alias gets parameters which exist already.

    Python's own ways make new parameters, or need the value at once. The statement loads None in their place.
    """
    instructions = [
        instruction for instruction in dis.get_instructions(statement) if instruction.opname != "RESUME"
    ]
    name, slot = instructions[:2]
    last = next(
        index
        for index, instruction in enumerate(instructions)
        if instruction.argrepr == "INTRINSIC_TYPEALIAS"
    )
    packing = instructions[last - 1]
    shape = type(name.argval), slot.argrepr, instructions[2].offset - slot.offset, packing.opname, packing.arg
    if shape != (str, "None", 2, "BUILD_TUPLE", 3):
        raise LookupError("a type statement is not compiled as expected")
    code = bytearray(statement.co_code)
    code[slot.offset : slot.offset + 2] = dis.opmap["LOAD_CONST"], len(statement.co_consts)
    return statement.replace(co_code=bytes(code), co_consts=(*statement.co_consts, parameters))


@self_test(
    "the parameters of a type alias",
    otherwise="a generic alias is evaluated, and stops a switch if that fails",
)
def GENERIC_ALIASES() -> bool:
    if sys.version_info < (3, 12):
        return True
    parameters = (typing.TypeVar("T"),)
    scope: dict[str, Any] = {}
    exec(with_type_parameters(compile("type Sample = int", "<sample>", "exec"), parameters), scope)
    return bool((scope["Sample"].__type_params__, scope["Sample"].__value__) == (parameters, int))
