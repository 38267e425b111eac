"""A card that only one of the notebook's frameworks can use."""

import pytest
from journeys import IN_NOTEBOOK, Route, refused
from kernels import needs

pytestmark = needs("torch", "jax")

if IN_NOTEBOOK:
    import jax
    import torch

    table, x = jax.numpy.ones(2), torch.ones(2)

    def assert_names_the_way_on(error):
        assert (
            "jax cannot use it (its npu plugin is not installed), so table would be left on the CPU" in error
        )
        assert "add: --keep table" in error
        assert "Still on cpu" in error


@pytest.fixture(scope="module")
def route(start_shared_kernel, cards):
    stops = {
        "a dry run": refused("%device npu --dry-run"),
        "a refusal": refused("%device npu"),
        "the cards": "%device npu --keep table",
        "a restart": "%device restart",
    }
    return Route(start_shared_kernel("%load_ext devwidget\n%device cpu", env=cards), stops)


def test_a_dry_run_foresees_the_refusal(switch_to):
    error = switch_to("a dry run")
    assert_names_the_way_on(error)


def test_arrays_of_a_framework_that_cannot_follow_stop_the_switch(switch_to):
    error = switch_to("a refusal")
    assert_names_the_way_on(error)


def test_arrays_that_are_computed_there_later_do_not_stop_a_restart(switch_to):
    switch_to("the cards")
    later = table + 1
    switch_to("a restart")
    assert later.device.platform == "cpu"
    assert x.is_npu
