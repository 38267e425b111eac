"""Annotations, which from Python 3.14 on are a function that runs only when they are asked for.

That function moves like any other, and is not called. Its code is of no use to another Python, so a save has
an outline too: the text of each annotation, with a function whose scope that text belongs to.
"""

import ast
import contextlib
import functools
import importlib
import sys
import types
from typing import Any

from ...compat import lazy_values
from ...compat.fields import EMPTY
from ...core.errors import DeviceError
from ...core.text import some
from ..api import LOADING, Packing, Purpose, rebuilder, remark_on_arrival
from . import generated_code

ARE_LAZY = sys.version_info >= (3, 14)
_FORWARD_REFERENCES, _TEXT = 3, 4
"""Two of the formats in which annotations can be asked for."""
_IN_CLASS = ("__annotate_func__", "__annotations_cache__")
_KEPT_BY_LIBRARY = ("own_checked_annotations", "checked_types", "annotations")
"""Where the closures of `TypedDict`, `NamedTuple` and `make_dataclass` have annotations as values."""

Outline = dict[str, tuple[Any, types.FunctionType | None]]
"""For each annotation, its text and a function with its scope, or else its value and None."""


def of_function(function: Any, packing: Packing) -> tuple[Any, ...]:
    """Return the function that evaluates a function's annotations, their values so far, and an outline."""
    annotate = function.__annotate__ if ARE_LAZY else None
    if annotate is None or not lazy_values.LAZY_VALUES.works():
        return None, function.__annotations__, None
    _, values = lazy_values.state_of(function, "__annotations__")
    if type(annotate) is functools.partial and annotate.func is _known and annotate.args[1]:
        annotate, values = annotate.args[1], annotate.args[0] if values is EMPTY else values
    return annotate, None if values is EMPTY else values, _outline_for(annotate, packing)


@rebuilder("python.annotate_function")
def give_to_function(function: Any, annotate: Any, values: Any, outline: Outline | None) -> None:
    annotate = _usable(annotate, outline)
    if values is None and annotate is None:
        if not generated_code.is_generated(function.__code__):
            _name_loss(function.__qualname__)
    elif ARE_LAZY and (annotate or (values and LOADING.get().is_other_python)):
        # Setting either attribute clears the other, and `functools.wraps` copies only this one.
        function.__annotate__ = annotate if values is None else functools.partial(_known, values, annotate)
    elif values is not None:
        function.__annotations__ = values
    elif outline:
        function.__annotations__ = _evaluated_later(function.__qualname__, outline)


def steps_for_class(cls: type, packing: Packing) -> list[Any]:
    """Return the calls that adapt a class's annotations, once it has been given all its attributes."""
    annotate = vars(cls).get("__annotate_func__")
    needs_step = packing.purpose is Purpose.SAVE and not vars(cls).keys().isdisjoint(_IN_CLASS)
    return [(_adapt_class, (cls, _outline_for(annotate, packing)))] if needs_step else []


@rebuilder("python.annotate_class")
def _adapt_class(cls: type, outline: Outline | None) -> None:
    if not LOADING.get().is_other_python:
        return
    saved, values = map(vars(cls).get, _IN_CLASS)
    annotate = _usable(saved, outline)
    if saved is not None and annotate is None and values is None:
        _name_loss(cls.__qualname__)
    if ARE_LAZY:
        type.__setattr__(cls, "__annotate_func__", annotate)
        return
    for name in vars(cls).keys() & _IN_CLASS:
        type.__delattr__(cls, name)
    if values or outline:
        type.__setattr__(cls, "__annotations__", values or _evaluated_later(cls.__qualname__, outline or {}))


def _name_loss(holder: str) -> None:
    remark_on_arrival("Without annotations, which another Python has kept as code", holder)


def _usable(annotate: Any, outline: Outline | None) -> Any:
    if type(annotate) is types.FunctionType and generated_code.is_stand_in(annotate):
        return None if outline is None else functools.partial(_from_outline, outline)
    return annotate


def _library() -> Any:
    return importlib.import_module("annotationlib")


@rebuilder("python.known_annotations")
def _known(values: dict[str, Any], annotate: Any, form: int) -> Any:
    if form != _TEXT:
        return values
    if annotate is None:
        return _library().annotations_to_string(values)
    return _library().call_annotate_function(annotate, _library().Format(form))


@rebuilder("python.outlined_annotations")
def _from_outline(outline: Outline, form: int) -> dict[str, Any]:
    def answer(annotation: Any, scope: types.FunctionType | None) -> Any:
        if form == _TEXT:
            return annotation if isinstance(annotation, str) else _library().type_repr(annotation)
        try:
            return _evaluate(annotation, scope) if scope else annotation
        except Exception:
            if form != _FORWARD_REFERENCES:
                raise
            return _library().ForwardRef(annotation, owner=scope)

    return {name: answer(*entry) for name, entry in outline.items()}


def _closure(function: types.FunctionType) -> dict[str, Any]:
    contents = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # it is empty
            contents[name] = cell.cell_contents
    return contents


def _evaluate(text: str, scope: types.FunctionType) -> Any:
    names = _closure(scope)
    # The tuple admits the `*Ts` of `*args: *Ts`.
    return eval(f"({text},)[0]", scope.__globals__, {**names, **names.get("__classdict__", {})})


def _evaluated_later(holder: str, outline: Outline) -> dict[str, Any]:
    """Return annotations for a Python that cannot put them off. They are texts until all has loaded."""
    loading, annotations = LOADING.get(), {name: annotation for name, (annotation, _) in outline.items()}
    waiting = loading.once("annotations", list[tuple[str, Outline, dict[str, Any]]])
    if not waiting:
        loading.duties.append(functools.partial(_evaluate_all, waiting))
    waiting.append((holder, outline, annotations))
    return annotations


def _evaluate_all(waiting: list[tuple[str, Outline, dict[str, Any]]]) -> None:
    """Evaluate each text that calls nothing, since the user's code must not run unasked."""
    left: dict[str, None] = {}
    for holder, outline, annotations in waiting:
        for name, (text, scope) in outline.items():
            try:
                if scope and any(type(node) is ast.Call for node in ast.walk(ast.parse(f"({text},)"))):
                    left[holder] = None
                elif scope:
                    annotations[name] = _evaluate(text, scope)
            except Exception:
                left[holder] = None
    if left:
        raise DeviceError(
            f"some annotations of {some(left)} are now strings, as this Python cannot put them off"
        )


def _outline_for(annotate: Any, packing: Packing) -> Outline | None:
    return _outline(annotate) if packing.purpose is Purpose.SAVE else None


def _outline(annotate: Any) -> Outline | None:
    """Return an annotate function's outline, or None if that would take evaluating something."""
    if type(annotate) is functools.partial and annotate.func is _from_outline:
        return dict(annotate.args[0])
    if type(annotate) is functools.partial and annotate.func is _known:
        return {name: (value, None) for name, value in annotate.args[0].items()}
    if type(annotate) is not types.FunctionType or not generated_code.evaluates_annotations(
        annotate.__code__
    ):
        return None
    if annotate.__globals__.get("__name__") not in ("typing", "dataclasses"):
        texts = _texts(annotate.__code__)
        return None if texts is None else {name: (text, annotate) for name, text in texts.items()}
    closure = _closure(annotate)
    if "original_annotate" in closure:
        return _outline(closure["original_annotate"])
    values = next((closure[name] for name in _KEPT_BY_LIBRARY if name in closure), None)
    inherited = [vars(base).get("__annotate_func__") for base in closure.get("bases", ())]
    outlines = [_outline(function) for function in inherited if function]
    if values is None or None in outlines:
        return None
    of_bases = {name: entry for outline in outlines for name, entry in (outline or {}).items()}
    return of_bases | {name: (value, None) for name, value in values.items()}


@functools.lru_cache(maxsize=4096)
def _texts(code: types.CodeType) -> dict[str, str] | None:
    """Return the annotations' texts.

    Python first tries the function, so it gets a copy that reaches nothing.
    """
    if "__conditional_annotations__" in (*code.co_freevars, *code.co_names):
        return None  # the texts would include those whose statement has not run
    cells = tuple(
        types.CellType({}) if name == "__classdict__" else types.CellType() for name in code.co_freevars
    )
    blind = types.FunctionType(code, {"__builtins__": {}}, closure=cells)
    try:
        return dict(_library().call_annotate_function(blind, _library().Format(_TEXT)))
    except Exception:
        return None
