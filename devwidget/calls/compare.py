"""Running the same code on several devices, and comparing the results."""

import ast
import functools
import inspect
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ..core.errors import DeviceError
from ..core.text import MimeBundle, some, table
from ..selection.request import request_for, take_options
from ..selection.syntax import LAYERS, options_of
from ..worker.agent import Agent
from ..worker.requests.calling import evaluate_cell
from .caller import Caller
from .differences import FIGURES, Leaf, differences, figures
from .layers.passes import Job, compare_layers
from .layers.report import Layer, LayerReport, layer_table
from .packing import pack_call

_REPEATS = 3
_SHOWN_LEAVES = 40


@dataclass(frozen=True)
class Side:
    """One device's run."""

    device: str
    runtimes: dict[str, list[str]]
    """The devices of each runtime that started there."""
    first_seconds: float
    steady_seconds: float | None
    strays: list[str]
    """Why the result does not count as this device's."""
    result: Any


@dataclass(frozen=True, repr=False)
class Comparison:
    """The results of the same code on several devices. The last side is the reference."""

    sides: list[Side]
    leaves: list[Leaf]
    layer_reports: list[LayerReport] = field(default_factory=list)

    @property
    def layers(self) -> list[Layer]:
        """A row for each module on each device, if layers were compared. They have no say in `ok`."""
        return [layer for report in self.layer_reports for layer in report.layers]

    @property
    def first_difference(self) -> Layer | None:
        """The first module that differs, on the first device that has one."""
        return next(filter(None, (report.first_difference for report in self.layer_reports)), None)

    @property
    def devices(self) -> list[str]:
        return [side.device for side in self.sides]

    @property
    def ok(self) -> bool:
        return all(leaf.ok for leaf in self.leaves) and not any(side.strays for side in self.sides)

    def __bool__(self) -> bool:
        return self.ok

    def assert_close(self) -> None:
        __tracebackhide__ = True
        if not self.ok:
            raise AssertionError(repr(self))

    def __repr__(self) -> str:
        return str(self._repr_mimebundle_()["text/plain"])

    def _repr_mimebundle_(self, **_: object) -> MimeBundle:
        failed = sum(not leaf.ok for leaf in self.leaves)
        verdict = [
            f"{'PASS' if self.ok else 'FAIL'}: {len(self.leaves) - failed} of {len(self.leaves)} leaves "
            f"agree with {self.devices[-1]}."
        ]
        verdict += [
            f"The result was not computed on {side.device}: {'; '.join(side.strays)}."
            for side in self.sides
            if side.strays
        ]
        shown = sorted(self.leaves, key=lambda leaf: leaf.ok)[: max(_SHOWN_LEAVES, failed)]
        more = f"and {len(self.leaves) - len(shown)} more that pass" if len(shown) < len(self.leaves) else ""
        header = ["Device", "Leaf", *FIGURES, "Verdict"]
        tables = [
            table(header, map(_leaf_row, shown), "\n".join(verdict), more),
            table(["Device", "Verified runtime", "First call", "Steady"], map(_side_row, self.sides)),
        ]
        tables += [layer_table(self.layer_reports, self.devices[-1])] if self.layer_reports else []
        return {kind: "\n\n".join(str(part[kind]) for part in tables) for kind in tables[0]}


def _leaf_row(leaf: Leaf) -> list[str]:
    return [leaf.device, leaf.path, *figures(leaf), "pass" if leaf.ok else f"FAIL: {leaf.problem}"]


def _side_row(side: Side) -> list[str]:
    runtimes = "; ".join(f"{name} on {some(devices, 2)}" for name, devices in side.runtimes.items())
    times = [
        "" if seconds is None else f"{seconds * 1000:,.2f} ms"
        for seconds in (side.first_seconds, side.steady_seconds)
    ]
    return [side.device, runtimes or "the CPU, with no runtime started", *times]


def compare(
    fn: Callable[..., Any],
    /,
    *args: Any,
    on: Sequence[object],
    rtol: float | None = None,
    atol: float | None = None,
    timeout: float | None = None,
    kernel: str | None = None,
    repeats: int = _REPEATS,
    **kwargs: Any,
) -> Comparison:
    """Call `fn` on each device of `on`, from the same inputs and random state. The last is the reference.

    After the call that counts, `fn` is called `repeats` more times, to time its steady state. With
    `layers=True`, each module that it calls is compared too, unless `fn` has a parameter of that name.
    """
    by_layer = _is_our_layers(fn, kwargs) and kwargs.pop("layers")
    data = pack_call(fn, args, kwargs, random_states=True)

    def pack_within(outer: Callable[..., Any], *first: object) -> bytes:
        return pack_call(outer, (*first, fn, *args), kwargs, random_states=True)

    job = Job(data, pack_within, timeout=timeout)
    return _compare(job, on, kernel, rtol, atol, repeats, by_layer=by_layer)


def _is_our_layers(fn: Callable[..., Any], keywords: dict[str, Any]) -> bool:
    """Whether the keyword `layers` is the comparison's. Many functions that build a model have their own."""
    if not isinstance(keywords.get("layers"), bool):
        return False
    try:
        return "layers" not in inspect.signature(fn).parameters
    except (TypeError, ValueError):  # a built-in function need not have a signature
        return True


def compare_cell(agent: Agent, words: Sequence[str], cell: str) -> Comparison:
    specs, options = take_options(words, options_of("compare"))
    try:
        rtol, atol = (float(options[name][-1]) if name in options else None for name in ("--rtol", "--atol"))
    except ValueError:
        raise DeviceError("--rtol and --atol take numbers, such as 1e-3.") from None
    try:
        statements = ast.parse(agent.shell.transform_cell(cell)).body
    except SyntaxError as error:
        raise DeviceError(f"Cannot read the cell: {error.msg}, in line {(error.lineno or 0) + 1}.") from None
    if not statements or not isinstance(statements[-1], ast.Expr):
        raise DeviceError("There is nothing to compare. End the cell with an expression, such as: model(x)")

    def pack_within(outer: Callable[..., Any], *first: object) -> bytes:
        return pack_call(outer, (*first, evaluate_cell, cell), {}, settings=False)

    job = Job(pack_call(evaluate_cell, (cell,), {}, settings=False), pack_within, with_variables=True)
    kernel = options.get("--kernel", [None])[-1]
    return _compare(job, specs, kernel, rtol, atol, _REPEATS, by_layer=LAYERS.name in options)


def _compare(
    job: Job,
    specs: Sequence[object],
    kernel: str | None,
    rtol: float | None,
    atol: float | None,
    repeats: int,
    *,
    by_layer: bool,
) -> Comparison:
    if isinstance(specs, str) or len(specs) < 2:
        raise DeviceError(
            "A comparison needs two or more devices, the last being the reference, such as xla and cpu."
        )
    if any(value is not None and not 0 <= value < math.inf for value in (rtol, atol)):
        raise DeviceError("rtol and atol must be zero or more.")

    def new_caller(spec: object) -> Caller:
        return Caller(request_for(spec, kernel=kernel))

    callers: list[Caller] = []
    sides = []
    try:
        callers += map(new_caller, specs)
        _refuse_twins(specs, callers)
        for spec, caller in zip(specs, callers, strict=True):
            # One at a time: a device may be exclusive, and the times must not disturb each other.
            caller.start(with_variables=job.with_variables)
            result, measured = caller.call(job.data, job.timeout, repeats)
            caller.close()
            if result is None or measured is None:
                raise DeviceError(
                    "There is nothing to compare: the result is None. Return the values to check."
                )
            label = caller.target.label
            label = label if [other.target.label for other in callers].count(label) == 1 else str(spec)
            sides.append(
                Side(
                    label,
                    measured.runtimes,
                    measured.first_seconds,
                    measured.steady_seconds,
                    measured.strays,
                    result,
                )
            )
    finally:
        for caller in callers:
            caller.close()
    *others, reference = sides
    leaves = [
        leaf
        for side in others
        for leaf in differences(side.device, side.result, reference.result, rtol, atol)
    ]
    if not by_layer:
        return Comparison(sides, leaves)
    devices = [
        (side.device, functools.partial(new_caller, spec)) for side, spec in zip(sides, specs, strict=True)
    ]
    return Comparison(sides, leaves, compare_layers(job, devices, rtol, atol))


def _refuse_twins(specs: Sequence[object], callers: Sequence[Caller]) -> None:
    def identity(caller: Caller) -> tuple[Any, dict[str, str]]:
        return replace(caller.target, count=caller.target.count or 1), caller.env

    pairs = itertools.combinations(zip(specs, map(identity, callers), strict=True), 2)
    for (first, (target, env)), (second, (second_target, second_env)) in pairs:
        if target.same_place(second_target) and env == second_env:
            raise DeviceError(
                f"{first} and {second} are the same runtime with the same settings ({target.name}), so they "
                "would agree whatever the code does. Name two that differ, such as cpu and interpreter."
            )
