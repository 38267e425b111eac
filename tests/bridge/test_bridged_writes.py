"""What a bridged call writes to a copy reaches the original, whatever the function is called."""

import pytest
from cards import NPU, XLA_AS_A_REPETITION
from kernels import needs

pytestmark = needs("torch")

NOTEBOOK = """
import contextlib, torch
from torch.overrides import handle_torch_function, has_torch_function
x = torch.ones(2)

def add_into(source, total):
    if source.device != total.device:
        raise RuntimeError("Expected all tensors to be on the same device")
    total.data.add_(source)  # a native kernel counts no writes either

def define(name):
    torch.library.define(f"mine::{name}", "(Tensor source, Tensor(a!) total) -> ()")
    torch.library.impl(f"mine::{name}", "CompositeExplicitAutograd")(add_into)
    return getattr(torch.ops.mine, name)

def accumulate(source, total):
    if has_torch_function((source, total)):
        return handle_torch_function(accumulate, (source, total), source, total)
    return total.add_(source)

def increment_on_the_cpu(total):
    if has_torch_function((total,)):
        return handle_torch_function(increment_on_the_cpu, (total,), total)
    if not total.is_cpu:
        raise NotImplementedError("not currently implemented for the likes of you")
    total.add_(1)
"""
MODES = {"plain": "contextlib.nullcontext()", "inference": "torch.inference_mode()"}


@pytest.fixture(scope="module", params=[NPU, XLA_AS_A_REPETITION])
def moved(request, start_beside):
    return start_beside(request.param, NOTEBOOK, f"%device {request.param}")


def total_after(kernel, call, mode="plain"):
    kernel.run(f"with {MODES[mode]}:\n    total = torch.ones(2)\n    result = {call}")
    return kernel.value("total.tolist()")


@pytest.mark.parametrize("mode", MODES)
def test_a_write_by_a_function_whose_name_does_not_tell_arrives(moved, mode):
    assert total_after(moved, "accumulate(x, total)", mode) == [2, 2]
    assert moved.value("result is total")


@pytest.mark.parametrize("mode", MODES)
def test_a_write_by_one_of_torchs_overloads_arrives(moved, mode):
    assert total_after(moved, "torch.ops.aten.add_.Tensor(total, x)", mode) == [2, 2]


@pytest.mark.parametrize("mode", MODES)
def test_a_write_that_only_the_schema_declares_arrives(moved, mode):
    assert total_after(moved, f"define('{mode}')(x, total)", mode) == [2, 2]


@pytest.mark.parametrize("name", ["pin_memory", "numpy", "to", "embedding", "batch_norm", "uniform_"])
def test_an_operator_with_the_name_of_one_of_torchs_is_not_taken_for_it(moved, name):
    assert total_after(moved, f"define({name!r})(x, total)") == [2, 2]


def test_a_compiled_call_keeps_its_declared_write(moved):
    moved.run("operator = define('compiled').default\ndef run(total): operator(x, total)")
    assert total_after(moved, "torch.compile(run, backend='eager', fullgraph=True)(total)") == [2, 2]


def test_an_error_that_sounds_like_a_missing_kernel_gets_a_run_on_the_cpu_that_keeps_its_write(moved):
    moved.run("total = x.clone()\nincrement_on_the_cpu(total)")
    assert moved.value("total.tolist()") == [2, 2]
    assert moved.value("total.device.type") == moved.device
