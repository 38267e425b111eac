"""A Trainer that was made on XLA has wrappers and a state that transformers and accelerate use only there."""

import pytest
from journeys import IN_NOTEBOOK, Route, importing_from
from kernels import needs

pytestmark = needs("torch_xla", "accelerate", "datasets", "transformers")

if IN_NOTEBOOK:
    from language_models import assert_trains_on, model_called, trainer_for

    trainer = trainer_for(model_called("tiny"), optim="adamw_torch", save_strategy="no")
    assert_trains_on("xla", trainer)


@pytest.fixture(scope="module")
def route(start_shared_kernel):
    kernel = start_shared_kernel("%load_ext devwidget\n%device xla", importing_from(__file__))
    return Route(kernel, {"a restart": "%device restart", "the CPU": "%device cpu"})


def test_it_trains_on_after_a_restart(switch_to):
    switch_to("a restart")
    assert_trains_on("xla", trainer)


def test_it_trains_on_the_cpu(switch_to):
    switch_to("the CPU")
    assert_trains_on("cpu", trainer)
