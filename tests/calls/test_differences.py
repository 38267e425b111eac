"""The figures and verdicts of a comparison."""

import numpy as np
import pytest

from devwidget.calls.differences import differences

NAN, INF = float("nan"), float("inf")


def leaf(one, other, rtol=None, atol=None):
    (found,) = differences("here", one, other, rtol, atol)
    return found


def test_figures():
    found = leaf(np.array([1.0, 2.0, 4.5]), np.array([1.0, 2.0, 4.0]))
    assert (found.ok, found.shape, found.dtype, found.max_abs, found.max_rel) == (
        False,
        (3,),
        "float64",
        0.5,
        0.125,
    )
    assert found.correlation == pytest.approx(5.5 / (6.5 * 14 / 3) ** 0.5)
    assert leaf(np.array([4.5]), np.array([4.0]), rtol=0.2).ok


@pytest.mark.parametrize(("dtype", "ok"), [("float16", True), ("float32", False)])
def test_the_default_tolerance_follows_the_dtype(dtype, ok):
    assert leaf(np.array([1.002], dtype), np.array([1], dtype)).ok is ok


def test_nan_and_infinity():
    assert leaf(np.array([NAN, INF, 1]), np.array([NAN, INF, 1])).ok
    found = leaf(np.array([NAN, INF, INF]), np.array([1, -INF, 1]))
    assert (found.ok, found.nan_mismatches, found.inf_mismatches) == (False, 1, 2)


def test_integers_are_exact_however_large():
    assert not leaf(np.array([2**60 + 1]), np.array([2**60])).ok


def test_structure_shape_and_dtype_must_agree():
    found = differences(
        "here",
        {"a": np.ones(2), "b": "x", "d": np.ones(1, "f4")},
        {"a": np.ones(3), "c": 1, "d": np.ones(1)},
        None,
        None,
    )
    assert [one.problem for one in found] == [
        "the reference has shape (3,)",
        "missing",
        "the reference has dtype float64",
        "not in the reference",
    ]
