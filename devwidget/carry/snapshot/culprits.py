"""Naming the parts of a variable that cannot be saved or loaded, so that only those need stay behind."""

import dataclasses
import functools
import gc
import io
import pickle
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, ClassVar

from ...core.errors import describe
from .. import drop_paths, paths
from ..api import Gone, Packing
from ..pickling import identities
from ..pickling.pickler import Rules, StandIns
from ..pickling.placeholders import placeholder
from .groups import Groups

_MAX_PATHS = 50
_INPUT_LEVELS = 4
_PYTHON_UNPICKLER: Any = pickle._Unpickler


def of_saving(failures: Mapping[str, str], objects: Mapping[str, object], rules: Rules) -> dict[str, str]:
    """Narrow the failures of whole variables down to the paths of the parts that cannot be pickled."""
    packing, failing = Packing(rules.purpose), {name: objects[name] for name in failures}
    still_failing = Groups(failing, packing, dataclasses.replace(rules, stand_ins=StandIns.FOR_ALL)).failures
    replaced = (stand_in for stand_ins in packing.placeholders.values() for stand_in in stand_ins.values())
    reasons = {id(stand_in.value): stand_in.what for stand_in in replaced if not stand_in.is_alive}
    searched = {name: value for name, value in failing.items() if name not in still_failing}
    return drop_paths.widened(by_path(failures, searched, reasons), searched)


def by_path(
    failures: Mapping[str, str], values: Mapping[str, object], reasons: Mapping[int, str]
) -> dict[str, str]:
    """Turn the `reasons` by a culprit's id into reasons by path. A variable with none is named whole."""
    reasons_by_path: dict[str, str] = {}
    seen_edges: set[object] = set()
    for name, why in failures.items():
        places = list(paths.find([paths.named(name, values[name])], reasons)) if name in values else []
        new_paths = {}
        for place in places:
            cut = place.cuttable()
            # Variables that share a holder share its cut.
            edge = (
                (id(cut.holder.value), cut.step)
                if cut.holder and type(cut.holder.value) is not tuple
                else str(cut)
            )
            if edge not in seen_edges:
                seen_edges.add(edge)
                new_paths[str(cut)] = reasons[id(place.value)]
        if len(new_paths) > _MAX_PATHS:
            new_paths = {str(paths.common_holder(places).cuttable()): why}
        reasons_by_path |= new_paths if places else {name: why}
    return reasons_by_path


class TolerantUnpickler(_PYTHON_UNPICKLER):  # type: ignore[misc]
    """A slow unpickler that goes on after a failure, and notes by its id each object that has failed.

    An object that could not be made at all becomes a placeholder.
    """

    dispatch: ClassVar[dict[int, Callable[[Any], None]]] = dict(_PYTHON_UNPICKLER.dispatch)

    def __init__(self, stream: bytearray, buffers: Iterable[Any]) -> None:
        super().__init__(io.BytesIO(stream), buffers=buffers)
        self.reasons: dict[int, str] = {}
        self.gone: set[str] = set()
        """The reasons that are nobody's fault, since they come from a `Gone`."""
        self._kept: list[object] = []

    persistent_load = staticmethod(identities.load)

    def find_class(self, module: str, name: str) -> Any:
        return object if identities.is_gone(module, name) else super().find_class(module, name)

    def _reason(self, error: BaseException, inputs: list[Any]) -> str:
        """Return the reason of an input that has failed before, or else explain the error."""
        if isinstance(error, Gone):
            self.gone.add(explain(error))
        for _ in range(_INPUT_LEVELS):
            if earlier := [self.reasons[id(value)] for value in inputs if id(value) in self.reasons]:
                return earlier[0]
            inputs = gc.get_referents(*(value for value in inputs if type(value) in (tuple, dict)))
        return explain(error)

    def _blame(self, culprit: object, reason: str) -> None:
        self.reasons.setdefault(id(culprit), reason)
        self._kept.append(culprit)

    def _make(self, load: Callable[[Any], None], count: int) -> None:
        below, inputs = len(self.stack) - count, self.stack[-count:]
        try:
            load(self)
        except (Exception, SystemExit) as error:
            reason = self._reason(error, inputs)
            self.stack[below:] = [placeholder(reason)]
            self._blame(self.stack[-1], reason)
            # A reduce value's own setter is called with the object, which is still on the stack.
            if below and type(inputs[1]) is tuple and inputs[1] and inputs[1][0] is self.stack[below - 1]:
                self._blame(inputs[1][0], reason)

    def _build(self) -> None:
        below, (subject, state) = len(self.stack) - 1, self.stack[-2:]
        try:
            _require_usable(subject, state)
            self.load_build()
        except (Exception, SystemExit) as error:
            del self.stack[below:]
            self._blame(subject, self._reason(error, [state]))


def _require_usable(subject: object, state: Any) -> None:
    """Raise for a state that needs a `__setstate__` which the class has lost. Python's reader skips a 0."""
    parts = state if type(state) is tuple and len(state) == 2 else [state]
    if not hasattr(type(subject), "__setstate__") and not all(
        isinstance(part, dict | None) for part in parts
    ):
        raise pickle.UnpicklingError(f"a {type(subject).__name__} cannot be given its state in this version")


def _tolerating() -> Iterator[tuple[int, Callable[[Any], None]]]:
    for opcode, count in (
        (pickle.REDUCE, 2),
        (pickle.NEWOBJ, 2),
        (pickle.NEWOBJ_EX, 3),
        (pickle.STACK_GLOBAL, 2),
    ):
        load = _PYTHON_UNPICKLER.dispatch[opcode[0]]
        yield opcode[0], functools.partial(TolerantUnpickler._make, load=load, count=count)
    yield pickle.BUILD[0], TolerantUnpickler._build


TolerantUnpickler.dispatch.update(_tolerating())


def explain(error: BaseException) -> str:
    if isinstance(error, ModuleNotFoundError):
        return f"it needs the module {error.name}, which cannot be imported there"
    return describe(error)
