"""Groups give devices names of the user's, of which one is the default."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import devwidget
from devwidget import DeviceError, Placement


@pytest.fixture(scope="module")
def without_groups(start_shared_kernel):
    return start_shared_kernel("%load_ext devwidget")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("a=cpu b=interpreter", "no default"),
        ("a=cpu default=z", "no group named 'z'"),
        ("cuda=cpu default=cuda", "shadow"),
        ("a=tpu default=a", "no TPU"),
    ],
)
def test_a_bad_line_defines_no_groups(without_groups, line, words):
    assert words in without_groups.attempt(f"%device groups {line}").error
    assert "No groups" in without_groups.run("%device groups").text


@pytest.fixture(scope="module")
def grouped(start_shared_kernel):
    """A notebook that has defined two groups, and then gone to the one that is not the default."""
    kernel = start_shared_kernel("%load_ext devwidget\n%device groups a=cpu b=interpreter default=b")
    kernel.first_device = kernel.status()["device"]
    kernel.run("%device a\nimport devwidget")
    return kernel


def test_defining_groups_goes_to_the_default(grouped):
    assert grouped.first_device == "interpreter"


def test_a_groups_name_is_a_spec(grouped):
    assert grouped.status()["device"] == "cpu"


def test_a_call_from_a_notebook_runs_on_its_default_group(grouped):
    assert grouped.value("devwidget.run(lambda: devwidget.status().device)") == "interpreter"


name = st.text("abcxyz019_", min_size=2, max_size=6).map("g{}x".format)


@settings(max_examples=30)
@given(st.lists(name, min_size=3, max_size=3, unique=True), st.permutations(range(3)), st.integers(0, 2))
def test_work_without_a_group_goes_to_the_default_whatever_the_names_and_order(names, order, default):
    specs = ["cpu", "xla", "cuda:1"]
    placement = Placement({names[index]: specs[index] for index in order}, default=names[default])
    assert placement.resolve(None) == specs[default]
    assert list(map(placement.resolve, names)) == specs


def test_a_placement_runs_on_its_default(launches):
    placement = Placement({"a": "cpu", "b": "interpreter"}, default="b")
    assert placement.run(lambda: devwidget.status().device) == "interpreter"


def test_an_unknown_group_is_answered_with_the_known_ones():
    with pytest.raises(DeviceError, match="The groups are: a, b"):
        Placement({"a": "cpu", "b": "interpreter"}, default="b").resolve("c")


def test_a_placement_needs_a_default():
    with pytest.raises(DeviceError, match="no default"):
        Placement({"a": "cpu"})
