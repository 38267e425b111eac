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


OWN_MIXTURE = "kind = {!r}\nown, beside = torch.ones(2, 2, device=kind), torch.ones(2, 2)"


@pytest.fixture(scope="module", params=[NPU, XLA_AS_A_REPETITION])
def route(request, start_beside):
    stops = {
        "the CPU": (
            f"%device {request.param} --strict",
            "weight = weight * 2\ntorch.save(weight, 'w.pt')\n%device cpu",
        ),
        "the device again": f"%device {request.param}",
        "only a name": "del weight\n%device restart",
        "the user's own mixture": (
            "del device\n%device restart",
            OWN_MIXTURE.format(request.param),
            "%device restart",
        ),
        "--keep": "%device restart --keep own",
    }
    return Route(start_beside(request.param), stops)


def test_there_is_no_bridge_on_the_cpu(switch_to):
    switch_to("the CPU")
    assert not is_bridged()
    assert torch.nn.GRU(1, 1)(torch.ones(1, 1))[0].is_cpu


def test_a_file_from_the_device_loads_on_the_cpu(switch_to):
    switch_to("the CPU")
    assert torch.load("w.pt").is_cpu
    assert torch.load("w.pt", map_location="meta").is_meta


def test_a_tensor_that_was_computed_on_the_device_is_bridged_when_it_moves_there_again(switch_to):
    switch_to("the device again")
    assert is_bridged()
    assert (weight @ torch.ones(2)).tolist() == [4, 4]


def test_a_retargeted_name_is_bridged_without_any_tensor(switch_to):
    switch_to("only a name")
    assert is_bridged()
    assert (torch.ones(2, 2, device=device) @ torch.ones(2)).tolist() == [2, 2]


def test_what_the_users_own_code_has_put_on_the_device_is_not_bridged(switch_to):
    summary = switch_to("the user's own mixture")
    assert "Bridging" not in summary
    assert not is_bridged()


def test_the_users_own_mixture_is_not_blamed_on_strict(switch_to):
    switch_to("the user's own mixture")
    assert "--strict" not in get_ipython().run_cell("own @ beside").error_in_exec.args[0]  # noqa: F821


def test_what_keep_has_taken_off_the_device_is_bridged(switch_to):
    summary = switch_to("--keep")
    assert "Bridging is on" in summary
    assert own.is_cpu  # noqa: F821
    assert (own @ torch.ones(2, device=kind)).tolist() == [2, 2]  # noqa: F821
