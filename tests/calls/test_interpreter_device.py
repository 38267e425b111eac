"""The device `interpreter`, on which nothing is compiled."""

import pytest
from kernels import needs

pytestmark = needs("jax", "torch")


@pytest.fixture(scope="module")
def interpreter(start_shared_kernel):
    four_devices = "%env XLA_FLAGS=--xla_force_host_platform_device_count=4"
    return start_shared_kernel("%load_ext devwidget", four_devices, "%device interpreter\nimport jax, torch")


def test_a_jitted_function_sees_concrete_values(interpreter):
    assert interpreter.run("jax.jit(lambda x: print(float(x)))(jax.numpy.array(2.0))").stdout == "2.0\n"


def test_jax_has_one_device_whatever_was_asked_for(interpreter):
    assert interpreter.value("jax.device_count()") == 1


def test_torch_compiles_nothing(interpreter):
    assert not interpreter.value("torch.compile(lambda x: torch.compiler.is_compiling())(torch.ones(1))")
