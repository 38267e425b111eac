"""A card's random state follows without any tensor, and is 16 bytes that may look like any others."""

import pytest
from journeys import IN_NOTEBOOK, Route
from kernels import needs

pytestmark = needs("torch")

if IN_NOTEBOOK:
    import torch

    torch.set_default_device("npu:1")
    torch.manual_seed(1)
    first_draw, second_draw = torch.rand(2).tolist(), torch.rand(2).tolist()
    torch.manual_seed(1)
    torch.rand(2)
    for_loader = torch.Generator()

DRAW_ON_THE_FIRST_CARD = """
torch.set_default_device(None)
torch.manual_seed(0)
torch.rand(1, device="npu")
"""


@pytest.fixture(scope="module")
def route(start_shared_kernel, cards):
    stops = {
        "a restart": "%device restart",
        "the CPU": "%device cpu",
        "the cards again": "%device npu",
        "a draw on the first card": DRAW_ON_THE_FIRST_CARD,
        "all tensors moving": "%device npu --default-device",
    }
    return Route(start_shared_kernel("%load_ext devwidget\n%device npu", env=cards), stops)


def test_a_random_state_follows_without_starting_the_card(switch_to):
    switch_to("a restart")
    assert not torch.npu.is_initialized()
    assert torch.rand(2).tolist() == second_draw


def test_a_default_device_of_the_users_own_needs_no_bridge(switch_to):
    summary = switch_to("a restart")
    assert "Bridging" not in summary


def test_torchs_default_device_visits_the_cpu_and_returns_to_its_card(switch_to):
    summary = switch_to("the CPU")
    assert "Now cpu: torch's default device" in summary
    assert torch.ones(1).is_cpu
    switch_to("the cards again")
    assert str(torch.get_default_device()) == "npu:1"


def test_a_seed_that_is_set_on_the_cpu_reaches_the_cards(switch_to):
    switch_to("the CPU")
    torch.manual_seed(1)
    switch_to("the cards again")
    assert torch.rand(2).tolist() == first_draw


def test_a_generator_that_was_made_for_the_cpu_is_bridged(switch_to):
    switch_to("the CPU")
    device = torch.device("cpu")
    made_here = torch.Generator(device).manual_seed(2)
    summary = switch_to("the cards again")
    assert "Bridging is on" in summary
    assert torch.rand(2, device=device, generator=made_here).device == device == torch.device("npu:0")


def test_a_state_with_the_cards_seed_stays_on_the_cpu(switch_to):
    switch_to("a draw on the first card")
    state = torch.npu.get_rng_state()
    expected = torch.rand(1, device="npu").item()
    switch_to("all tensors moving")
    assert state.is_cpu
    assert torch.rand(1, device="npu", generator=torch.Generator("npu").set_state(state)).item() == expected


def test_a_mask_with_the_size_of_a_state_moves(switch_to):
    switch_to("a draw on the first card")
    mask = torch.ones(16, dtype=torch.uint8)
    switch_to("all tensors moving")
    assert mask.is_npu


def test_a_mask_that_is_taken_for_a_state_gives_the_right_results_from_the_cpu(switch_to):
    switch_to("a draw on the first card")
    lookalike = torch.zeros(16, dtype=torch.uint8)
    switch_to("all tensors moving")
    assert lookalike.is_cpu
    assert (lookalike + torch.ones(16, dtype=torch.uint8, device="npu")).tolist() == [1] * 16


def test_a_state_that_is_taken_for_data_can_still_be_set(switch_to):
    switch_to("a draw on the first card")
    from_file = torch.tensor([7] + [0] * 15, dtype=torch.uint8)
    switch_to("all tensors moving")
    assert from_file.is_npu
    torch.npu.set_rng_state_all([from_file])
    assert torch.npu.initial_seed() == 7
