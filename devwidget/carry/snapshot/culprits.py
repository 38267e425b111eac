"""Naming the parts of a variable that cannot be saved or loaded, so that only those need stay behind."""

import dataclasses
import functools
import gc
import io
import pickle
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, ClassVar

from ...core.errors import describe
from .. import paths, whole_objects
from ..api import Gone, Packing
from ..pickling import identities
from ..pickling.pickler import Rules, StandIns
from ..pickling.placeholders import placeholder
from .groups import Groups

_MAX_PATHS = 50
_INPUT_LEVELS = 4
_PYTHON_UNPICKLER: Any = pickle._Unpickler


def of_saving(failures: Mapping[str, str], objects: Mapping[str, object], rules: Rules) -> dict[str, str]:
    """From why each of some variables fails, why each of some paths does."""
    packing, failing = Packing(rules.purpose), {name: objects[name] for name in failures}
    still = Groups(failing, packing, dataclasses.replace(rules, stand_ins=StandIns.FOR_ALL)).failures
    found = (one for stand_ins in packing.placeholders.values() for one in stand_ins.values())
    reasons = {id(one.value): one.what for one in found if not one.is_alive}
    searched = {name: value for name, value in failing.items() if name not in still}
    return whole_objects.widened(by_path(failures, searched, reasons), searched)


def by_path(
    failures: Mapping[str, str], values: Mapping[str, object], reasons: Mapping[int, str]
) -> dict[str, str]:
    """`reasons` are by the id of each culprit. A variable in which none is found is named whole."""
    found: dict[str, str] = {}
    known: set[object] = set()
    for name, why in failures.items():
        places = list(paths.find([paths.named(name, values[name])], reasons)) if name in values else []
        new = {}
        for place in places:
            cut = place.cuttable()
            # Variables that share a holder share its cut.
            edge = (
                (id(cut.holder.value), cut.step)
                if cut.holder and type(cut.holder.value) is not tuple
                else str(cut)
            )
            if edge not in known:
                known.add(edge)
                new[str(cut)] = reasons[id(place.value)]
        if len(new) > _MAX_PATHS:
            new = {str(paths.common_holder(places).cuttable()): why}
        found |= new if places else {name: why}
    return found


class TolerantUnpickler(_PYTHON_UNPICKLER):  # type: ignore[misc]
    """Goes on after a failure, and notes by its id each object that has failed. It is slow.

    One that could not be made at all becomes a placeholder.
    """

    dispatch: ClassVar[dict[int, Callable[[Any], None]]] = dict(_PYTHON_UNPICKLER.dispatch)

    def __init__(self, stream: bytearray, buffers: Iterable[Any]) -> None:
        super().__init__(io.BytesIO(stream), buffers=buffers)
        self.reasons: dict[int, str] = {}
        self.gone: set[str] = set()
        """Those of the reasons that are nobody's fault."""
        self._kept: list[object] = []

    persistent_load = staticmethod(identities.load)

    def find_class(self, module: str, name: str) -> Any:
        return object if identities.is_gone(module, name) else super().find_class(module, name)

    def _reason(self, error: BaseException, inputs: list[Any]) -> str:
        """That of a part which has failed before, if there is one."""
        if isinstance(error, Gone):
            self.gone.add(explain(error))
        for _ in range(_INPUT_LEVELS):
            if earlier := [self.reasons[id(one)] for one in inputs if id(one) in self.reasons]:
                return earlier[0]
            inputs = gc.get_referents(*(one for one in inputs if type(one) in (tuple, dict)))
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
    """Python's own reader skips a state such as 0, which is for a `__setstate__` that a class has lost."""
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
