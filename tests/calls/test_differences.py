"""The figures and verdicts of a comparison."""

import numpy as np
import pytest

from devwidget.calls.differences import differences

NAN, INF = float("nan"), float("inf")


def leaf(values, reference, rtol=None, dtype=None):
    (found,) = differences("here", np.array(values, dtype), np.array(reference, dtype), rtol, None)
    return found


def test_a_leaf_has_the_shape_and_dtype_of_its_array():
    found = leaf([1.0, 2.0, 4.5], [1.0, 2.0, 4.0])
    assert (found.shape, found.dtype) == ((3,), "float64")


def test_a_difference_is_measured():
    found = leaf([1.0, 2.0, 4.5], [1.0, 2.0, 4.0])
    assert not found.ok
    assert (found.max_abs, found.max_rel) == (0.5, 0.125)
    assert found.correlation == pytest.approx(5.5 / (6.5 * 14 / 3) ** 0.5)


def test_a_difference_within_a_given_tolerance_passes():
    assert leaf([4.5], [4.0], rtol=0.2).ok


@pytest.mark.parametrize(("dtype", "ok"), [("float16", True), ("float32", False)])
def test_the_default_tolerance_follows_the_dtype(dtype, ok):
    assert leaf([1.002], [1], dtype=dtype).ok is ok


def test_values_that_are_not_finite_pass_where_both_sides_have_them():
    assert leaf([NAN, INF, 1], [NAN, INF, 1]).ok


def test_values_that_are_not_finite_are_counted_where_the_sides_differ():
    found = leaf([NAN, INF, INF], [1, -INF, 1])
    assert not found.ok
    assert (found.nan_mismatches, found.inf_mismatches) == (1, 2)


def test_integers_are_exact_however_large():
    assert not leaf([2**60 + 1], [2**60]).ok


def test_each_way_in_which_two_structures_differ_is_named():
    result = {"a": np.ones(2), "b": "x", "d": np.ones(1, "f4")}
    reference = {"a": np.ones(3), "c": 1, "d": np.ones(1)}
    assert [found.problem for found in differences("here", result, reference, None, None)] == [
        "the reference has shape (3,)",
        "missing",
        "the reference has dtype float64",
        "not in the reference",
    ]
