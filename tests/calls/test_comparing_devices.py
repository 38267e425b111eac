"""`compare` and `%%device compare`."""

import pytest
from kernels import needs

import devwidget
from devwidget import DeviceError

pytestmark = pytest.mark.usefixtures("launches")


@pytest.fixture(scope="module")
def comparison():
    """Of a function with one random result, and one that differs between the sides."""

    def work(x):
        import random

        import jax

        compiled = not jax.config.jax_disable_jit
        return {"same": jax.numpy.sin(x) + random.random(), "other": [jax.numpy.array([1.0, 2.0 + compiled])]}

    return devwidget.compare(work, 2.0, on=["cpu", "interpreter"])


@needs("jax")
def test_each_side_starts_from_the_same_random_state(comparison):
    assert (comparison.leaves[0].path, comparison.leaves[0].ok) == ("result['same']", True)


@needs("jax")
def test_one_leaf_that_differs_fails_the_comparison(comparison):
    assert [leaf.path for leaf in comparison.leaves if not leaf.ok] == ["result['other'][0]"]
    assert not comparison.ok
    with pytest.raises(AssertionError, match=r"FAIL: beyond rtol=0\.0001"):
        comparison.assert_close()


@needs("jax")
def test_each_side_is_described(comparison):
    assert comparison.devices == ["cpu", "interpreter"]
    assert comparison.sides[0].runtimes == {"jax": ["cpu:0"]}
    assert comparison.sides[0].steady_seconds is not None


@pytest.mark.parametrize(
    "sides", [["cpu", "cpu"], ["CPU:0", "interpreter", "cpu"], ["cpu", "cpu --env NEVER_SET="]]
)
def test_sides_that_are_the_same_are_refused(sides):
    with pytest.raises(DeviceError, match="same runtime with the same settings"):
        devwidget.compare(int, on=sides)


@needs("torch_xla")
def test_a_result_that_was_computed_elsewhere_fails():
    import torch

    result = devwidget.compare(lambda x: (x @ x, torch.ones(2)), torch.eye(2), on=["xla", "cpu"])
    assert all(leaf.ok for leaf in result.leaves)
    assert not result.ok
    assert result.sides[0].strays == ["torch computed on cpu"]
    assert result.sides[0].runtimes["torch_xla"] == ["CPU:0"]


CELL_THAT_WRITES = """%%device compare cpu interpreter --rtol 1e-3
data += numpy.random.default_rng(1).random(3)
{'<b>': data.copy()}"""


@pytest.fixture(scope="module")
def compared(start_shared_kernel):
    kernel = start_shared_kernel("%load_ext devwidget\n%device cpu", "import numpy\ndata = numpy.zeros(3)")
    kernel.result = kernel.run(CELL_THAT_WRITES)
    return kernel


def test_the_magic_shows_its_verdict(compared):
    assert "PASS: 1 of 1" in compared.result.text


def test_the_magic_escapes_the_names_in_its_table(compared):
    assert "<b>" not in compared.result.displays[0]["data"]["text/html"]


def test_the_magic_changes_no_variable(compared):
    assert compared.value("data.tolist()") == [0, 0, 0]


def test_the_magic_needs_a_result(compared):
    error = compared.attempt("%%device compare cpu interpreter\nx = 1").error
    assert "End the cell with an expression" in error
