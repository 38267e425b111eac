"""What of a training run goes to an accelerator, what stays on the CPU, and how it all comes back."""

import pytest
from cards import NPU, XLA_AS_A_REPETITION
from journeys import IN_NOTEBOOK, Route
from kernels import needs

pytestmark = needs("torch")

if IN_NOTEBOOK:
    import random
    import types

    import numpy
    import torch
    from pytest import approx
    from torch import nn

    device, target = "cpu", torch.device("cpu")
    kept = torch.ones(2)

    def start():
        for seed in (torch.manual_seed, numpy.random.seed, random.seed):
            seed(0)
        model = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4))
        model[2].weight = model[0].weight
        optimizer = torch.optim.AdamW(model.parameters(), 0.01)
        data = torch.utils.data.TensorDataset(torch.randn(16, 4))
        loader = torch.utils.data.DataLoader(data, 8, shuffle=True)
        return model, optimizer, torch.optim.lr_scheduler.StepLR(optimizer, 3, 0.8), loader

    def train(epochs):
        losses = []
        for _ in range(epochs):
            for (batch,) in loader:
                batch = (batch + numpy.random.rand() * random.random()).to(device)
                optimizer.zero_grad()
                loss = (model(batch) - batch).pow(2).mean()
                loss.backward()
                optimizer.step()
                scheduler.step()
                losses.append(loss.item())
        return losses

    def are_on_the_device(*tensors):
        return all(tensor.device.type == torch.device(device).type != "cpu" for tensor in tensors)

    model, optimizer, scheduler, loader = start()
    unmoved = train(6)
    model, optimizer, scheduler, loader = start()
    first_losses = train(2)


@pytest.fixture(scope="module", params=[NPU, XLA_AS_A_REPETITION])
def route(request, start_beside):
    stops = {
        "a dry run": f"%device {request.param} --keep kept --dry-run",
        "the device": f"%device {request.param} --keep kept --retarget target",
        "the list of places": "%device where",
        "the CPU": "%device cpu",
        "the device again": f"%device {request.param}",
    }
    return Route(start_beside(request.param), stops)


def test_a_dry_run_foresees_the_move(switch_to):
    preview = switch_to("a dry run")
    assert "Would retarget: " in preview
    switch_to("the device")
    assert f"Would move to {target}: model" in preview


def test_the_summary_names_what_has_moved(switch_to):
    summary = switch_to("the device")
    assert f"Moved to {target}: model" in summary


def test_the_losses_are_those_of_a_run_that_never_moved(switch_to):
    switch_to("the device")
    losses_there = train(2)
    switch_to("the CPU")
    assert first_losses + losses_there + train(2) == approx(unmoved, rel=1e-5)


def test_a_weight_moves_with_its_gradient_and_its_moments(switch_to):
    weight = model[0].weight
    switch_to("the device")
    assert are_on_the_device(weight, weight.grad, optimizer.state[weight]["exp_avg"])
    switch_to("the device again")
    assert are_on_the_device(weight, weight.grad, optimizer.state[weight]["exp_avg"])


def test_the_optimizers_count_of_steps_stays_on_the_cpu(switch_to):
    switch_to("the device")
    assert optimizer.state[model[0].weight]["step"].is_cpu
    switch_to("the device again")
    assert optimizer.state[model[0].weight]["step"].is_cpu


def test_a_state_dict_goes_on_sharing_the_models_memory(switch_to):
    weights = model.state_dict()
    switch_to("the CPU")
    assert weights["0.bias"].equal(model[0].bias)
    assert weights["0.bias"].data_ptr() == model[0].bias.data_ptr()


def test_a_write_to_a_view_reaches_its_base_on_each_device(switch_to):
    base = torch.arange(12.0).reshape(3, 4)
    corner = base[1:, ::2]
    switch_to("the device")
    corner += 100
    assert are_on_the_device(base)
    switch_to("the CPU")
    corner += 100
    assert base[1].tolist() == [204, 5, 206, 7]
    switch_to("the device again")
    assert are_on_the_device(base)


def test_a_datasets_tensors_stay_on_the_cpu(switch_to):
    summary = switch_to("the list of places")
    assert "Dataset contents" in summary
    assert loader.dataset.tensors[0].is_cpu
    switch_to("the device again")
    assert loader.dataset.tensors[0].is_cpu


def test_what_is_kept_once_stays_on_the_cpu(switch_to):
    summary = switch_to("the list of places")
    assert "kept on the host by --keep" in summary
    assert kept.is_cpu
    switch_to("the device again")
    assert kept.is_cpu


def test_a_random_state_stays_on_the_cpu(switch_to):
    state = torch.get_rng_state()
    switch_to("the device")
    assert state.is_cpu
    switch_to("the device again")
    assert state.is_cpu


def test_a_sparse_tensor_stays_on_the_cpu(switch_to):
    sparse = torch.eye(2).to_sparse()
    switch_to("the device")
    assert sparse.is_cpu
    switch_to("the device again")
    assert sparse.is_cpu


def test_what_was_made_on_the_cpu_beside_the_device_stays_there(switch_to):
    switch_to("the device")
    made, picked = torch.ones(1), torch.device("cpu")
    switch_to("the device again")
    assert made.is_cpu
    assert picked.type == "cpu"


def test_the_names_that_steer_follow_each_switch(switch_to):
    cfg = types.SimpleNamespace(device="cpu")

    def place(tensor, device=device):
        return tensor.to(device)

    summary = switch_to("the device")
    assert "cfg.device" in summary
    assert are_on_the_device(model[0].weight, place(kept))
    assert device == cfg.device == target.type
    assert target == model[0].weight.device
    switch_to("the CPU")
    assert device == cfg.device == str(target) == "cpu"
    switch_to("the device again")
    assert are_on_the_device(model[0].weight, place(kept))
    assert device == cfg.device == target.type
    assert target == model[0].weight.device


def test_other_names_of_the_cpu_stay(switch_to):
    cpu_device, name, record = torch.device("cpu"), "cpu", {"device": "cpu"}
    switch_to("the device")
    assert str(cpu_device) == name == record["device"] == "cpu"
    switch_to("the device again")
    assert str(cpu_device) == name == record["device"] == "cpu"
