"""Running the code on a device, with each module judged on the reference's input."""

import collections
import functools
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, BinaryIO

from ...core.errors import describe
from ...core.text import plural
from ..differences import Leaf, compare_leaf
from .judge import Judge
from .recording import Point, RecordedCall, Stored, read_calls
from .report import OUTSIDE, RANDOM, Layer, LayerReport
from .tracer import OUTPUT, Tracer, Values

_OTHER_INPUT = "it could not be given the reference's input"


@dataclass
class _Running:
    """A call that has not returned yet."""

    layer: Layer
    recorded: RecordedCall | None
    number: int = 1
    """The call's number among its module's calls."""
    excuse: str = ""
    """Why a difference need not be this call's fault."""
    inner_calls: collections.Counter[str] = field(default_factory=collections.Counter)


@dataclass
class _Measured:
    """The values at one point, against the record."""

    leaves: list[Leaf] = field(default_factory=list)
    unmatched: list[str] = field(default_factory=list)
    """The paths that only one side has."""
    unreadable: list[str] = field(default_factory=list)
    unmended: list[Leaf] = field(default_factory=list)
    """The leaves that could not be overwritten with the record."""


class Replay(Tracer):
    def __init__(self, file: BinaryIO, judge: Judge) -> None:
        super().__init__()
        self._file, self._judge = file, judge
        self._report = LayerReport(judge.device)
        self._outside = _Running(Layer(judge.device, OUTSIDE, ""), read_calls(file))
        self._running = [self._outside]
        self._rows: dict[str, Layer] = {}
        self._random_states = self.layers.random_states()

    def entering(self, name: str, kind: str, values: Values) -> None:
        caller, layer = self._running[-1], self._row(name, kind)
        recorded_calls = caller.recorded.inner.get(name, []) if caller.recorded else []
        position = caller.inner_calls[name]
        caller.inner_calls[name] += 1
        layer.calls += 1
        call = _Running(
            layer, recorded_calls[position] if position < len(recorded_calls) else None, layer.calls
        )
        self._running.append(call)
        if not (call.recorded and call.recorded.entry):
            layer.doubt = layer.doubt or "the reference did not make this call"
            return
        measured = self._align(caller, values, call.recorded.entry)
        # What a module is given is its caller's work.
        for leaf in measured.leaves:
            if not leaf.ok:
                self._note(caller, replace(leaf, path=f"{leaf.path} for {name}"))
        if measured.unmatched or measured.unreadable or measured.unmended:
            call.excuse = _OTHER_INPUT

    def leaving(self, values: Values | None) -> None:
        call = self._running.pop()
        if call.recorded is None:
            return
        self._note_missing_calls(call)
        if values is None or call.recorded.exit is None:
            if values is not None or call.recorded.exit is not None:
                call.layer.doubt = call.layer.doubt or "it raised an error on one device"
            return
        measured = self._align(call, values, call.recorded.exit)
        for leaf in measured.leaves:
            if leaf.path.startswith(OUTPUT) or not leaf.ok:
                self._note(call, leaf)
        for path in measured.unmatched:
            if path.startswith(OUTPUT):
                problem = "not in the reference" if path in values else "missing"
                self._note(call, Leaf(self._judge.device, path, False, problem=problem))
        call.layer.doubt = call.layer.doubt or self._doubt_about_outputs(values, measured)
        if any(not leaf.ok for leaf in measured.unmended):
            caller = self._running[-1]
            caller.excuse = caller.excuse or f"it goes on with what {call.layer.name} returned"

    def finish(self, notes: list[str]) -> LayerReport:
        self._note_missing_calls(self._outside)
        outside = [] if self._outside.layer.ok else [self._outside.layer]
        if self.calls_on_other_threads:
            notes = [*notes, f"Not compared: {plural(self.calls_on_other_threads, 'call')} on other threads."]
        return replace(self._report, layers=[*outside, *self._rows.values()], notes=notes)

    def _row(self, name: str, kind: str) -> Layer:
        return self._rows.setdefault(name, Layer(self._judge.device, name, kind))

    def _note(self, call: _Running, leaf: Leaf) -> None:
        layer = call.layer
        if layer.differs:
            return
        if leaf.ok:
            if layer.leaf is None or _size_of_error(leaf) > _size_of_error(layer.leaf):
                layer.leaf = leaf
        elif call.excuse:
            layer.doubt = layer.doubt or call.excuse
        else:
            layer.leaf = replace(leaf, path=f"{leaf.path} of call {call.number}") if call.number > 1 else leaf
            if call is not self._outside:
                self._report.first_difference = self._report.first_difference or layer

    def _note_missing_calls(self, call: _Running) -> None:
        for name, recorded_calls in call.recorded.inner.items() if call.recorded else ():
            for missing in recorded_calls[call.inner_calls[name] :]:
                layer = self._row(name, missing.kind)
                layer.doubt = layer.doubt or "the reference called it more often"
                self._note_missing_calls(_Running(layer, missing))

    def _doubt_about_outputs(self, values: Values, measured: _Measured) -> str:
        if any(path.startswith(OUTPUT) for path in measured.unreadable):
            return "its output is no plain tensor"
        outputs = [value for path, value in values.items() if path.startswith(OUTPUT)]
        places = {self.layers.device_type(value) for value in outputs if self.layers.is_tensor(value)}
        if places and self._judge.device_type not in places:
            return f"it computed on {', '.join(sorted(places))}"
        return "" if measured.leaves else "it has no tensor or number to compare"

    def _align(self, author: _Running, values: Values, point: Point) -> _Measured:
        """Compare what `author` has computed with the record, and then make it equal to the record."""
        cpu_state, device_states = self.layers.random_states()
        is_apart = cpu_state != (expected_state := point.cpu_random_state.read(self._file).data)
        has_drawn_apart = device_states != self._random_states[1] or (
            is_apart and cpu_state != self._random_states[0]
        )
        if point.has_drawn and has_drawn_apart:
            author.excuse = author.excuse or RANDOM
        measured = _Measured(unmatched=sorted(values.keys() ^ point.values.keys()))
        # All are compared before any is overwritten, since two of them may share their memory.
        unequal = [
            (value, stored, leaf)
            for path, value in values.items()
            if path in point.values
            and (leaf := self._measure(path, value, stored := point.values[path], measured))
        ]
        measured.unmended = [leaf for value, stored, leaf in unequal if not self._mend(value, stored)]
        if is_apart:  # dropout has advanced the reference's, and later code may draw from it on both sides
            self.layers.set_cpu_random_state(expected_state)
        self._random_states = self.layers.random_states()
        return measured

    def _measure(self, path: str, value: Any, stored: Stored | float | None, into: _Measured) -> Leaf | None:
        """Add a value to what is measured. Returns its leaf unless it is exactly the record's."""
        judge, is_tensor = self._judge, self.layers.is_tensor(value)
        contents = self.layers.read(value) if is_tensor else None
        if stored is None or (is_tensor and contents is None):
            into.unreadable.append(path)
            return None
        if contents and isinstance(stored, Stored):
            if stored.equals(contents):
                into.leaves.append(judge.identical(path, contents))
                return None
            leaf = judge.compare(self.layers, path, contents, stored.read(self._file))
        elif contents or isinstance(stored, Stored):
            leaf = Leaf(judge.device, path, False, problem="a tensor on one device only")
        else:
            leaf = compare_leaf(judge.device, path, value, stored, judge.rtol, judge.atol)
        into.leaves.append(leaf)
        return leaf

    def _mend(self, value: Any, stored: Stored | float | None) -> bool:
        """Overwrite a tensor with the record. Returns whether it then is the record's."""
        if not (isinstance(stored, Stored) and self.layers.is_tensor(value)):
            return False
        if tuple(value.shape) == stored.shape:
            self.layers.overwrite(value, stored.read(self._file))
        return stored.equals(self.layers.read(value))


def _size_of_error(leaf: Leaf) -> tuple[float, bool]:
    """Rank an output by its error. Of two exact outputs, a tensor says more than a number."""
    return leaf.max_abs or 0, bool(leaf.shape)


def replay(path: str, judge: Judge, fn: Callable[..., object], /, *args: Any, **kwargs: Any) -> LayerReport:
    """Call `fn`, and judge its modules by the record in a file."""
    with open(path, "rb") as file:
        tracer, notes = Replay(file, judge), []
        try:
            tracer.run(functools.partial(fn, *args, **kwargs))
        except Exception as error:  # the rows so far may well say why
            notes.append(f"The run by layer on {judge.device} stopped early: {describe(error)}")
        return tracer.finish(notes)
