"""How two nested results differ, leaf by leaf."""

import collections
import dataclasses
import enum
import functools
import inspect
import math
import types
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from .. import frameworks
from ..core.errors import describe

# (rtol, atol): a little above the rounding error that a short computation gathers in each type.
TOLERANCES = {
    "float64": (1e-7, 1e-9),
    "complex128": (1e-7, 1e-9),
    "float32": (1e-4, 1e-5),
    "complex64": (1e-4, 1e-5),
    "float16": (1e-2, 1e-3),
    "bfloat16": (5e-2, 1e-2),
}
_MAX_DEPTH = 12  # objects may refer to each other
_FLOAT8 = (0.25, 0.1)


@dataclass(frozen=True)
class Leaf:
    """One leaf of one device's result, measured against the reference's."""

    device: str
    path: str
    ok: bool
    shape: tuple[int, ...] | None = None
    dtype: str = ""
    max_abs: float | None = None
    max_rel: float | None = None
    correlation: float | None = None
    nan_mismatches: int = 0
    inf_mismatches: int = 0
    problem: str = ""


FIGURES = ("Shape", "dtype", "Max abs", "Max rel", "Correlation", "NaN / inf")


def figures(leaf: Leaf) -> list[str]:
    """A leaf's cells under the headings `FIGURES`."""
    return [
        "" if leaf.shape is None else str(leaf.shape),
        leaf.dtype,
        *("" if error is None else f"{error:.3g}" for error in (leaf.max_abs, leaf.max_rel)),
        "" if leaf.correlation is None else f"{leaf.correlation:.6f}",
        f"{leaf.nan_mismatches} / {leaf.inf_mismatches}",
    ]


def _is_code(value: object) -> bool:
    return inspect.isroutine(value) or isinstance(value, functools.partial | type | types.ModuleType)


def leaves(
    value: Any, path: str = "result", is_leaf: Callable[[object], bool] = lambda _: False
) -> Iterator[tuple[str, Any]]:
    children: list[tuple[str, Any]] = []
    if is_leaf(value):
        pass
    elif isinstance(value, Mapping):
        children = [(f"[{key!r}]", part) for key, part in value.items()]
    elif isinstance(value, tuple) and hasattr(value, "_fields"):
        children = [(f".{name}", part) for name, part in zip(value._fields, value, strict=True)]
    elif isinstance(value, list | tuple | collections.deque):
        children = [(f"[{index}]", part) for index, part in enumerate(value)]
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = [(f".{field.name}", getattr(value, field.name)) for field in dataclasses.fields(value)]
        children = [(name, part) for name, part in fields if not _is_code(part)]
    elif hasattr(value, "state_dict") and not isinstance(value, type):
        children = [(f".{name}", part) for name, part in value.state_dict().items()]
    elif frameworks_children := next(
        filter(None, (adapter.children(value) for adapter in frameworks.imported())), None
    ):
        children = frameworks_children
    elif hasattr(value, "columns") and hasattr(value, "items"):  # a data frame
        children = [(f"[{name!r}]", column) for name, column in value.items()]
    elif hasattr(value, "index") and hasattr(value, "to_numpy"):  # a series
        children = [(".index", value.index.to_numpy()), (".values", value.to_numpy())]
    elif _numbers(value) is None and not _is_code(value) and path.count(".") < _MAX_DEPTH:
        attributes = getattr(value, "__dict__", {}) if not isinstance(value, enum.Enum) else {}
        children = [(f".{name}", part) for name, part in attributes.items() if not _is_code(part)]
    if not children:
        yield path, value
    for step, child in children:
        yield from leaves(child, path + step, is_leaf)


def differences(
    device: str, result: Any, reference: Any, rtol: float | None, atol: float | None
) -> list[Leaf]:
    actual, expected = dict(leaves(result)), dict(leaves(reference))
    compared = []
    for path in {**expected, **actual}:
        if path in actual and path in expected:
            compared.append(compare_leaf(device, path, actual[path], expected[path], rtol, atol))
        else:
            compared.append(
                Leaf(device, path, False, problem="missing" if path in expected else "not in the reference")
            )
    return compared


def _numbers(value: Any) -> tuple[Any, str] | None:
    """The values as a NumPy array, and the name of their own dtype."""
    import numpy as np

    for adapter in frameworks.imported():
        if converted := adapter.to_numpy(value):
            return converted
    if isinstance(value, np.ndarray | np.generic | int | float | complex):
        array = np.asarray(value)
        if array.dtype.kind in "biufc" or "float" in array.dtype.name:
            # A Python float mostly comes from .item() of a float32, and is no more exact than that.
            return array, "float" if type(value) is float else array.dtype.name
    return None


def compare_leaf(
    device: str,
    path: str,
    actual: Any,
    expected: Any,
    rtol: float | None,
    atol: float | None,
    *,
    scales_atol: bool = False,
) -> Leaf:
    """Measure one value. With `scales_atol`, the default atol grows with the size of a typical element."""
    import numpy as np

    actual_numbers, expected_numbers = _numbers(actual), _numbers(expected)
    if actual_numbers is None or expected_numbers is None:
        try:
            same = type(actual) is type(expected) and bool(
                np.all((actual == expected) | ((actual != actual) & (expected != expected)))
            )
        except Exception as failure:
            return Leaf(device, path, False, problem=f"cannot be compared ({describe(failure)})")
        return Leaf(device, path, same, dtype=type(actual).__name__, problem="" if same else "not equal")
    (values, dtype), (reference, reference_dtype) = actual_numbers, expected_numbers
    if values.shape != reference.shape:
        return Leaf(
            device, path, False, values.shape, dtype, problem=f"the reference has shape {reference.shape}"
        )
    default = _tolerance(dtype)
    shape = values.shape
    wide = np.complex128 if "c" in (values.dtype.kind, reference.dtype.kind) else np.float64
    unequal = (values != reference).ravel()  # before the conversion, which rounds large integers
    values, reference = values.astype(wide).ravel(), reference.astype(wide).ravel()
    nans = int((np.isnan(values) != np.isnan(reference)).sum())
    infinities = int(
        ((np.isinf(values) | np.isinf(reference)) & ~(np.isnan(values) | np.isnan(reference)) & unequal).sum()
    )
    finite = np.isfinite(values) & np.isfinite(reference)
    values, reference = values[finite], reference[finite]
    with np.errstate(all="ignore"):
        error = np.abs(values - reference)
        scale = math.ceil(np.median(np.abs(reference))) if scales_atol and reference.size else 1
        if default == (0, 0):
            error = np.maximum(error, unequal[finite])
        relative = np.where(error == 0, 0, error / np.abs(reference))
        correlation = float(np.corrcoef(values, reference)[0, 1].real) if values.size > 1 else math.nan
    rtol = default[0] if rtol is None else rtol
    atol = default[1] * max(scale, 1) if atol is None else atol
    close = bool((error <= atol + rtol * np.abs(reference)).all())
    problems = []
    if dtype != reference_dtype:
        problems.append(f"the reference has dtype {reference_dtype}")
    if not close:
        problems.append(f"beyond rtol={rtol:g}, atol={atol:g}")
    if nans or infinities:
        problems.append("NaN or infinity in other places")
    return Leaf(
        device,
        path,
        not problems,
        shape,
        dtype,
        float(error.max(initial=0)),
        float(relative.max(initial=0)),
        None if math.isnan(correlation) else correlation,
        nans,
        infinities,
        "; ".join(problems),
    )


def _tolerance(dtype: str) -> tuple[float, float]:
    name = "float32" if dtype == "float" else dtype
    return TOLERANCES.get(name, _FLOAT8 if "float" in name else (0, 0))
