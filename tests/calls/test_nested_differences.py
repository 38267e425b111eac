"""A comparison looks inside objects and frames."""

import collections
import dataclasses
import types

import pytest

from devwidget.calls.differences import differences

torch, pandas = pytest.importorskip("torch"), pytest.importorskip("pandas")


@dataclasses.dataclass
class Trained:
    model: object


def agree(expected, found):
    return all(leaf.ok for leaf in differences("here", expected, found, None, None))


def test_models_with_other_weights_differ_within_a_dataclass():
    assert not agree(Trained(torch.nn.Linear(2, 2)), Trained(torch.nn.Linear(2, 2)))


@pytest.mark.parametrize(
    "holding",
    [
        lambda x: types.SimpleNamespace(values=collections.deque([torch.tensor([x, 1.0])])),
        lambda x: pandas.DataFrame({"a": [x, float("nan")], "b": ["t", None]}),
        lambda x: torch.distributions.Normal(x, 1.0),
    ],
    ids=["a namespace", "a frame", "a distribution"],
)
def test_a_number_within_an_object_is_compared_with_a_tolerance(holding):
    assert agree(holding(1.0), holding(1.0 + 1e-12))
    assert not agree(holding(1.0), holding(2.0))
