"""Choosing which path to offer for `--drop`. A library's object is of no use without one of its parts."""

import contextlib
import re
import types
from collections.abc import Mapping

from ..core.errors import DeviceError
from ..core.modules import is_users
from . import paths
from .paths import Place, Step

_BEFORE_STEP = re.compile(r"(?=[.\[])")


def widened(reasons: Mapping[str, str], values: Mapping[str, object]) -> dict[str, str]:
    """Put the library's object in the place of each path that leads into one. Its reason names the part."""
    by_whole: dict[str, str] = {}
    for path, why in reasons.items():
        whole = path if path in values or paths.THROUGH_CALLBACK.search(path) else _whole(path, values)
        by_whole.setdefault(whole, why if whole == path else f"as for {path}, {why}")
    return {
        path: why
        for path, why in by_whole.items()
        if path in values or not any(path[: step.start()] in by_whole for step in _BEFORE_STEP.finditer(path))
    }


def _whole(path: str, values: Mapping[str, object]) -> str:
    place, whole = _last_place(path, values), None
    for part in place.outwards() if place else ():
        if not (part.holder and part.step) or part.step.is_item:
            continue
        if not _is_librarys_part(part.holder.value, part.step.key):
            break
        whole = part.holder
    return str(whole.cuttable()) if whole else path


def _last_place(path: str, values: Mapping[str, object]) -> Place | None:
    """Return the place of a path, or of the first attribute on its way that has not arrived."""
    steps, missing = _BEFORE_STEP.split(path), ""
    while steps:
        with contextlib.suppress(DeviceError):
            place = paths.resolve("".join(steps), values)
            return Place(None, Step(missing[1:], missing[0] == "["), place) if missing else place
        missing = steps.pop()
    return None


def _is_librarys_part(holder: object, attribute: str) -> bool:
    """Whether a library's class names the attribute, which the user has then not merely put there.

    This is a guess from bytecode, so it only words the advice.
    """
    kind = type(holder)
    if issubclass(kind, type | types.ModuleType) or (attribute == "_modules" and is_users(kind.__module__)):
        return False  # the user has chosen the layers of their own model
    classes = [cls for cls in kind.__mro__ if cls.__module__ != "builtins" and not is_users(cls.__module__)]
    is_private = kind in classes and attribute.startswith("_")
    return is_private or any(attribute in _names_in(cls) for cls in classes)


def _names_in(cls: type) -> set[str]:
    functions = (
        attribute.fget if type(attribute) is property else attribute for attribute in vars(cls).values()
    )
    codes = (function.__code__ for function in functions if type(function) is types.FunctionType)
    return set(vars(cls)).union(*(code.co_names for code in codes))
