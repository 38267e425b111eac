"""A Trainer follows to a device that transformers does not look for, or has been told not to."""

import pytest
from cards import NPU, XLA_AS_A_REPETITION
from journeys import IN_NOTEBOOK, Route, importing_from
from kernels import needs

pytestmark = needs("torch", "accelerate", "datasets", "transformers")

if IN_NOTEBOOK:
    import torch
    from language_models import assert_trains_on, model_called, trainer_for

    device = torch.device("cpu")


@pytest.fixture(scope="module", params=[NPU, XLA_AS_A_REPETITION])
def route(request, start_beside):
    kernel = start_beside(request.param, "%env USE_TORCH_XLA=0", importing_from(__file__))
    return Route(kernel, {"the device": f"%device {request.param}", "the host": "%device off"})


def test_a_new_trainer_trains_there_and_back(switch_to):
    new = trainer_for(model_called("tiny"), use_cpu=True, bf16=True)
    switch_to("the device")
    assert device.type != "cpu"
    assert_trains_on(device.type, new)
    switch_to("the host")
    assert_trains_on("cpu", new)


def test_a_trainer_that_has_trained_goes_on_there(switch_to):
    used = trainer_for(model_called("tiny"), use_cpu=True, bf16=True)
    assert_trains_on("cpu", used)
    switch_to("the device")
    assert_trains_on(device.type, used)
