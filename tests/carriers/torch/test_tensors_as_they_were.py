"""Tensors arrive with their shapes, dtypes, values and gradients, on each device and back on the CPU."""

import pytest
from cards import NPU, XLA
from journeys import IN_NOTEBOOK, Route, importing_from
from kernels import needs

pytestmark = needs("torch")

if IN_NOTEBOOK:
    import torch
    from tensor_families import described, dtype_of, family, oddities, summarized

    device = torch.device("cpu")


@pytest.fixture(scope="module", params=[NPU, XLA, pytest.param("cpu", marks=pytest.mark.exhaustive)])
def route(request, start_beside):
    back = "%device restart" if request.param == "cpu" else "%device cpu"
    stops = {
        "the device": f"%device {request.param}\nassert device.type == {request.param!r}",
        "the CPU": back,
    }
    return Route(start_beside(request.param, importing_from(__file__)), stops)


def test_families_of_views_arrive_and_come_back_as_they_were(switch_to):
    families = {seed: family(seed) for seed in range(260)}
    descriptions = described(families)
    switch_to("the device")
    assert any(view.device.type == device.type for views in families.values() for view in views)
    assert described(families) == descriptions
    switch_to("the CPU")
    assert described(families) == descriptions


def test_a_gradient_passes_from_a_view_to_its_base_and_its_other_views(switch_to):
    tables = {"there": torch.zeros(3, 2), "back": torch.zeros(3, 2)}
    views = {stop: (table[1], table[:, 0], table.detach()) for stop, table in tables.items()}

    def gradient_through(table, row, column, detached):
        weight = torch.ones(2, device=device, requires_grad=True)
        row += weight
        assert not detached.requires_grad
        (weight.sum() + 10 * table.sum() + 100 * column.sum()).backward()
        return weight.grad.tolist()

    switch_to("the device")
    assert gradient_through(tables.pop("there"), *views.pop("there")) == [111, 11]
    switch_to("the CPU")
    assert gradient_through(tables["back"], *views["back"]) == [111, 11]


def test_the_losses_of_a_training_loop_stay_scalars(switch_to):
    layer, losses = torch.nn.Linear(2, 1), []
    for _ in range(3):
        loss = layer(torch.ones(2)).sum()
        loss.backward()
        losses.append(loss.detach())
    switch_to("the device")
    assert (loss.shape, torch.stack(losses).shape) == ((), (3,))


def test_a_trained_scalar_moves_while_an_expanded_view_of_it_is_alive(switch_to):
    offset = torch.nn.Parameter(torch.tensor(0.5))
    baseline = offset.expand(6)
    baseline.sum().backward()
    switch_to("the device")
    assert (offset.shape, offset.grad.item(), baseline.shape) == ((), 6, (6,))


def test_a_models_scalar_keeps_its_view(switch_to):
    model = torch.nn.Linear(2, 1)
    model.level = torch.nn.Parameter(torch.tensor(0.5))
    levels = model.level.expand(6)
    switch_to("the device")
    model.level.detach().add_(1)
    assert model.level.shape == ()
    assert levels.tolist() == [1.5] * 6


def test_a_retained_gradient_is_still_there(switch_to):
    middle = torch.tensor([1.0, 2.0], requires_grad=True) * 3
    middle.retain_grad()
    middle.square().sum().backward()
    switch_to("the device")
    assert middle.grad.tolist() == [6, 12]


def test_outdated_views_and_gradients_arrive_as_they_were(switch_to):
    odd = oddities()
    switch_to("the device")
    assert summarized(odd) == summarized(oddities())


def test_a_sparse_gradient_stays_with_its_parameter(switch_to):
    table = torch.nn.Embedding(3, 2, sparse=True)
    table(torch.tensor([1])).sum().backward()
    switch_to("the device")
    assert table.weight.grad.device == table.weight.device
    assert table.weight.grad.cpu().to_dense().tolist() == [[0, 0], [1, 1], [0, 0]]


def test_a_mask_with_the_size_of_a_random_state_moves_with_its_model(switch_to):
    masked = torch.nn.Linear(2, 1)
    for size in (16, len(torch.get_rng_state())):
        masked.register_buffer(f"ones_{size}", torch.ones(size, dtype=torch.uint8))
        masked.register_buffer(f"zeros_{size}", torch.zeros(size, dtype=torch.uint8))
    switch_to("the device")
    assert [mask.device.type for mask in masked.buffers()] == [device.type] * 4


def test_a_random_state_can_still_be_set(switch_to):
    state = torch.get_rng_state()
    first_draw = torch.rand(1).item()
    switch_to("the device")
    assert torch.rand(1, generator=torch.Generator().set_state(state)).item() == first_draw


def test_families_that_were_made_on_the_device_come_back_as_they_were(switch_to):
    switch_to("the device")
    seeds = [seed for seed in range(1000, 1065) if dtype_of(seed) not in (torch.uint16, torch.float8_e4m3fn)]
    natives = {seed: family(seed, device) for seed in seeds}
    descriptions_of_natives = described(natives)
    switch_to("the CPU")
    assert described(natives) == descriptions_of_natives


def test_outdated_views_that_were_made_on_the_device_come_back_as_they_were(switch_to):
    switch_to("the device")
    odd_natives = oddities(device)
    summaries = summarized(odd_natives)
    switch_to("the CPU")
    assert summarized(odd_natives) == summaries


def test_equal_parts_of_one_tensor_do_not_come_back_as_one(switch_to):
    switch_to("the device")
    parts = [part.detach() for part in torch.zeros(2, device=device)]
    switch_to("the CPU")
    parts[0].add_(1)
    assert [part.item() for part in parts] == [1, 0]
