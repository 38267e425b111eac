"""Bridging lasts while tensors that devwidget has moved are on the device."""

import pytest
from cards import NPU, XLA_AS_A_REPETITION
from journeys import IN_NOTEBOOK, Route
from kernels import needs

pytestmark = needs("torch")

if IN_NOTEBOOK:
    import torch

    import devwidget

    device, weight = "cpu", torch.ones(2, 2)

    def is_bridged():
        has_mode = torch._C._len_torch_function_stack() > 0
        assert devwidget.status().bridging is has_mode
        return has_mode


OWN_MIXTURE = "own, beside = torch.ones(2, 2, device=device), torch.ones(2, 2)"


@pytest.fixture(scope="module", params=[NPU, XLA_AS_A_REPETITION])
def route(request, start_beside):
    stops = {
        "the CPU": (f"%device {request.param} --strict", "weight = weight * 2\n%device cpu"),
        "the device again": f"%device {request.param}",
        "the user's own mixture": ("del weight\n%device restart", OWN_MIXTURE, "%device restart"),
    }
    return Route(start_beside(request.param), stops)


def test_there_is_no_bridge_on_the_cpu(switch_to):
    switch_to("the CPU")
    assert not is_bridged()
    assert torch.nn.GRU(1, 1)(torch.ones(1, 1))[0].is_cpu


def test_a_tensor_that_was_computed_on_the_device_is_bridged_when_it_moves_there_again(switch_to):
    switch_to("the device again")
    assert is_bridged()
    assert (weight @ torch.ones(2)).tolist() == [4, 4]


def test_what_the_users_own_code_has_put_on_the_device_is_not_bridged(switch_to):
    summary = switch_to("the user's own mixture")
    assert "Bridging" not in summary
    assert not is_bridged()


def test_the_users_own_mixture_is_not_blamed_on_strict(arrived):
    assert "--strict" not in arrived.attempt("own @ beside").error
