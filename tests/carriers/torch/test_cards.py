"""What a notebook holds on several cards, with real torch on a stand-in driver."""

import pytest
from journeys import IN_NOTEBOOK, Route
from kernels import needs

pytestmark = needs("torch")

if IN_NOTEBOOK:
    import torch
    from pytest import raises
    from torch import nn, npu

    torch.manual_seed(3)
    first, second, bare, dev1 = torch.device("npu:0"), torch.device("npu:1"), torch.device("npu"), "npu:1"

    near, far = nn.Linear(2, 2).to(first), nn.Linear(2, 2).to(second)
    optimizer = torch.optim.Adam([*near.parameters(), *far.parameters()])
    parallel = nn.DataParallel(nn.Linear(2, 2).to(first), [0, 1])

    def step():
        optimizer.zero_grad()
        far(near(torch.ones(2, device=first)).to(second)).sum().backward()
        optimizer.step()

    step()

    pinned, sparse = torch.ones(4).pin_memory(), torch.eye(2).to_sparse().to(second)
    learning = nn.Parameter(torch.eye(2).to_sparse().to(second))
    stream, urgent, default = npu.Stream(second), npu.Stream(priority=-1), npu.current_stream()
    began, ended, generic = npu.Event(True), npu.Event(True), torch.Event("npu", enable_timing=True)
    began.record()

    def draw(place, source=None):
        return torch.rand(2, device=place, generator=source).tolist()

    generator, for_loader = torch.Generator(second).manual_seed(1), torch.Generator()
    cards_own = npu.default_generators[1]

    npu.set_device(1)
    npu.set_per_process_memory_fraction(0.5, 0)

HARMLESS_ERROR = "raise RuntimeError('CUBLAS_STATUS_NOT_SUPPORTED')"
ASSERT_IN_A_LIBRARY = """
try:
    torch.ones(1, device="npu")[torch.tensor([9], device="npu")].cpu()
except RuntimeError:
    raise RuntimeError("CUDA error: CUBLAS_STATUS_EXECUTION_FAILED") from None
"""


def torchs_status_after(failing_cell):
    def stop(kernel):
        assert not kernel.attempt(failing_cell).ok
        return kernel.status()["frameworks"]["torch"]

    return stop


@pytest.fixture(scope="module")
def route(start_shared_kernel, cards):
    stops = {
        "the CPU": "%device cpu --retarget first,second,dev1,bare",
        "a dry run for one card": "%device npu:1 --dry-run",
        "one card": "%device npu:1",
        "both cards again": "%device npu",
        "one card straight from two": "%device npu:0",
        "a harmless error": torchs_status_after(HARMLESS_ERROR),
        "an assert": torchs_status_after(ASSERT_IN_A_LIBRARY),
        "a restart after the assert": "%device restart",
    }
    return Route(start_shared_kernel("%load_ext devwidget\n%device npu", env=cards), stops)


def test_a_model_on_two_cards_trains_wherever_it_is(switch_to):
    switch_to("the CPU")
    step()
    assert far.weight.is_cpu
    switch_to("one card")
    step()
    assert near.weight.device == far.weight.device == torch.device("npu:0")
    switch_to("both cards again")
    step()
    assert [str(near.weight.device), str(far.weight.device)] == ["npu:0", "npu:1"]
    assert optimizer.state[far.weight]["exp_avg"].device == far.weight.device
    switch_to("one card straight from two")
    step()
    assert far.weight.device == torch.device("npu:0")


def test_folding_onto_fewer_cards_is_announced(switch_to):
    summary = switch_to("a dry run for one card")
    assert "Folded onto fewer cards, until their own are back: far" in summary
    summary = switch_to("one card")
    assert "Folded onto fewer cards, until their own are back: far" in summary


def test_a_change_of_card_is_reported_as_a_move(switch_to):
    summary = switch_to("both cards again")
    assert "Moved to npu:1: far" in summary
    assert "Folded" not in summary
    summary = switch_to("one card straight from two")
    assert "Moved to npu:0: far" in summary


def test_device_names_return_to_their_own_cards(switch_to):
    switch_to("the CPU")
    assert [str(second), dev1] == ["cpu", "cpu"]
    summary = switch_to("one card")
    assert [str(first), str(second), dev1] == ["npu:0"] * 3
    assert "second = npu:0" in summary
    switch_to("both cards again")
    assert [str(first), str(second), dev1, str(bare)] == ["npu:0", "npu:1", "npu:1", "npu"]


def test_folding_reports_only_the_names_that_change(switch_to):
    summary = switch_to("one card straight from two")
    assert "dev1 = 'npu:0'" in summary
    assert "first =" not in summary


def test_data_parallel_uses_the_cards_that_there_are(switch_to):
    switch_to("the CPU")
    assert parallel(torch.ones(1, 2)).is_cpu
    switch_to("one card")
    assert parallel.device_ids == [0]
    switch_to("both cards again")
    assert parallel.device_ids == [0, 1]
    assert parallel.src_device_obj == first


def test_a_pinned_tensor_is_pinned_wherever_there_is_a_card(switch_to):
    summary = switch_to("the CPU")
    assert "Not in pinned memory here: pinned." in summary
    switch_to("one card")
    assert pinned.is_pinned()
    switch_to("both cards again")
    assert pinned.is_pinned()


def test_sparse_tensors_wait_on_the_cpu_for_their_card(switch_to):
    summary = switch_to("the CPU")
    assert "On the CPU until the notebook is back on npu: sparse, learning." in summary
    assert sparse.is_cpu
    switch_to("one card")
    assert sparse.device == first
    switch_to("both cards again")
    assert sparse.device == learning.device == second
    assert sparse.to_dense().sum().item() == 2


def test_streams_and_events_are_unusable_on_the_cpu(switch_to):
    summary = switch_to("the CPU")
    names = "stream, urgent, default, began, ended, generic"
    assert f"Unusable until the notebook is back on npu: {names}." in summary
    with raises(Exception, match="works again once the notebook is back on npu"):
        stream.synchronize()


def test_streams_come_back_as_they_were(switch_to):
    switch_to("one card")
    assert stream.device == first
    switch_to("both cards again")
    assert stream.device == second
    assert urgent.priority == -1
    assert default == npu.current_stream(0)


def test_events_come_back_without_their_moment(switch_to):
    summary = switch_to("the CPU")
    assert "Events that are new, without the moment that they had recorded: began." in summary
    switch_to("both cards again")
    for event in (began, ended, generic):
        event.record()
    assert began.elapsed_time(ended) >= 0


def test_generators_that_get_other_numbers_on_the_cpu_are_named(switch_to):
    summary = switch_to("the CPU")
    assert (
        "Generators that are now on cpu, which has its own random numbers: generator, cards_own." in summary
    )


def test_a_generator_goes_on_where_it_was_once_it_is_back_on_its_card(switch_to):
    twin = torch.Generator(second).manual_seed(1)
    assert draw(second, twin) == draw(second, generator)
    from_twin = draw(second, twin)
    del twin
    switch_to("the CPU")
    assert len(draw(second, generator)) == 2
    switch_to("one card")
    assert generator.device == first
    switch_to("both cards again")
    assert generator.device == second
    assert draw(second, generator) == from_twin


def test_a_generator_of_the_cpu_stays_there(switch_to):
    switch_to("both cards again")
    assert for_loader.device.type == "cpu"


def test_a_cards_own_generator_stays_its_own(switch_to):
    switch_to("both cards again")
    first_cards_own = npu.default_generators[0]
    switch_to("one card straight from two")
    assert first_cards_own is npu.default_generators[0]


def test_each_card_gets_its_random_state_back(switch_to):
    def foresee(card):
        draw(f"npu:{card}")
        state, numbers = npu.get_rng_state(card), draw(f"npu:{card}")
        npu.set_rng_state(state, card)
        return numbers

    coming = [foresee(0), foresee(1)]
    switch_to("both cards again")
    assert [draw("npu:0"), draw("npu:1")] == coming


def test_the_current_card_is_current_again_once_it_is_back(switch_to):
    switch_to("one card")
    assert npu.current_device() == 0
    switch_to("both cards again")
    assert npu.current_device() == 1


def test_each_card_gets_its_memory_fraction_back(switch_to):
    switch_to("both cards again")
    assert [npu.get_per_process_memory_fraction(card) for card in (0, 1)] == [0.5, 1]


def test_an_error_of_a_library_on_a_healthy_card_is_no_failure(switch_to):
    status = switch_to("a harmless error")
    assert status["state"] == "frozen"


def test_an_assert_that_first_shows_in_a_library_is_a_failure(switch_to):
    status = switch_to("an assert")
    assert status["state"] == "failed"
    assert "device-side assert" in status["note"]


def test_a_restart_after_an_assert_names_the_random_states_that_are_lost(switch_to):
    summary = switch_to("a restart after the assert")
    assert "generator (generator that is unreadable on its device)" in summary
    assert "Unreadable, so its numbers may repeat: the random state of torch's device." in summary


def test_streams_outlive_an_assert_without_their_priority(switch_to):
    summary = switch_to("a restart after the assert")
    assert "Streams that have the usual priority, since theirs was unreadable: stream, urgent." in summary
    stream.synchronize()


def test_a_pinned_tensor_outlives_an_assert(switch_to):
    switch_to("a restart after the assert")
    assert pinned.tolist() == [1] * 4


def test_large_tensors_pass_through_pinned_memory_in_pieces(switch_to):
    sizes = (1 << 18, 1 << 20, (8 << 20) - 1, (17 << 20) + 3)
    originals = [
        torch.randint(256, (size,), dtype=torch.uint8, generator=torch.Generator()).numpy() for size in sizes
    ]
    larges = [torch.from_numpy(original).to(second) for original in originals]
    switch_to("the CPU")
    assert all(map(torch.equal, larges, map(torch.from_numpy, originals)))
    switch_to("one card straight from two")
    assert {large.device for large in larges} == {first}
    assert all(
        torch.equal(large.cpu(), torch.from_numpy(original))
        for large, original in zip(larges, originals, strict=True)
    )
    del larges, originals
