"""Libraries that keep a device of their own go on working, on the new one."""

import pytest
from journeys import IN_NOTEBOOK, Route
from kernels import needs

# Lightning has an accelerator for XLA, and none for the stand-in cards.
pytestmark = needs("torch_xla", "accelerate", "lightning")

if IN_NOTEBOOK:
    import accelerate
    import lightning
    import torch
    from torch import nn
    from torch.utils.data import DataLoader, TensorDataset

    seen = set()
    batches = DataLoader(TensorDataset(torch.ones(4, 2)), 2)

    def watched(layer):
        def note(layer, inputs, output):
            seen.update([inputs[0].device.type, output.device.type, output.dtype])

        layer.register_forward_hook(note)
        return layer

    def observed(work):
        """The devices and the dtypes in which the watched layers compute."""
        seen.clear()
        work()
        return seen

    class Lit(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = watched(nn.Linear(2, 1))

        def training_step(self, batch, number):
            return self.net(batch[0]).sum()

        def validation_step(self, batch, number):
            self.log("loss", self.net(batch[0]).sum())

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters(), 0.1)

    accelerator = accelerate.Accelerator(mixed_precision="bf16", gradient_accumulation_steps=2)


@pytest.fixture(scope="module")
def route(start_shared_kernel):
    stops = {
        "a dry run": "%device xla --dry-run",
        # Bridging would hide an object that is half on each device.
        "XLA without bridging": "%device xla --strict",
        "XLA": "%device xla",
        "the CPU": "%device cpu",
    }
    return Route(start_shared_kernel("%load_ext devwidget\n%device cpu"), stops)


def test_what_accelerate_has_prepared_trains_on(switch_to):
    net = nn.Sequential(watched(nn.Linear(3, 1)))
    optimizer, loader = torch.optim.SGD(net.parameters(), 0.1), DataLoader(torch.ones(4, 3), 2)
    net, optimizer, loader = accelerator.prepare(net, optimizer, loader)

    def accumulate_a_step():
        before = net[0].bias.item()
        for batch in loader:
            with accelerator.accumulate(net):
                accelerator.backward(net(batch).sum())
                optimizer.step()
                optimizer.zero_grad()
        assert abs(before - net[0].bias.item() - 0.2) < 1e-3
        assert accelerate.PartialState().device == accelerator.device == batch.device

    accumulate_a_step()
    switch_to("XLA")
    assert observed(accumulate_a_step) == {"xla", torch.bfloat16}
    switch_to("the CPU")
    assert observed(accumulate_a_step) == {"cpu", torch.bfloat16}


def test_a_model_with_a_device_map_computes_on_the_new_device(switch_to):
    mapped = nn.Sequential(watched(nn.Linear(3, 3)), watched(nn.Linear(3, 1)))
    mapped = accelerate.dispatch_model(mapped, {"0": "cpu", "1": "disk"}, offload_dir="offloaded")
    switch_to("XLA")
    assert observed(lambda: mapped(torch.ones(1, 3, device=accelerator.device))) == {"xla", torch.float32}
    switch_to("the CPU")
    assert observed(lambda: mapped(torch.ones(1, 3, device=accelerator.device))) == {"cpu", torch.float32}


def test_an_offloaded_model_computes_on_the_new_device(switch_to):
    offloaded = accelerate.cpu_offload(nn.Sequential(watched(nn.Linear(3, 1))), torch.device("cpu"))
    switch_to("XLA")
    assert observed(lambda: offloaded(torch.ones(1, 3, device=accelerator.device))) == {"xla", torch.float32}
    switch_to("the CPU")
    assert observed(lambda: offloaded(torch.ones(1, 3, device=accelerator.device))) == {"cpu", torch.float32}


def test_lightnings_trainer_fits_on(switch_to):
    lit, fitter = Lit(), lightning.Trainer(max_epochs=1, precision="bf16-mixed")
    fitter.fit(lit, batches, batches)

    def fit_another_epoch():
        steps, before = lit.trainer.global_step, lit.net.bias.item()
        fitter.fit_loop.max_epochs += 1
        fitter.fit(lit, batches, batches)
        assert fitter.global_step == steps + 2
        assert lit.net.bias.item() < before

    switch_to("XLA")
    assert observed(fit_another_epoch) == {"xla", torch.bfloat16}
    switch_to("the CPU")
    assert observed(fit_another_epoch) == {"cpu", torch.bfloat16}


def test_what_fabric_has_set_up_trains_on(switch_to):
    fabric, woven = lightning.Fabric(accelerator="cpu", devices=1), watched(nn.Linear(2, 1))
    woven, fabrics_optimizer = fabric.setup(woven, torch.optim.SGD(woven.parameters(), 0.1))
    fabrics_loader = fabric.setup_dataloaders(batches)

    def train_with_fabric():
        for (batch,) in fabrics_loader:
            fabric.backward(woven(batch).sum())
            fabrics_optimizer.step()
        assert fabric.device == batch.device

    switch_to("XLA")
    assert observed(train_with_fabric) == {"xla", torch.float32}
    switch_to("the CPU")
    assert observed(train_with_fabric) == {"cpu", torch.float32}


def test_a_step_in_mixed_precision_that_was_half_done_is_finished(switch_to):
    parallel = nn.DataParallel(watched(nn.Linear(2, 1)))
    stepper = torch.optim.SGD(parallel.parameters(), 0.1)
    scaler = torch.amp.GradScaler("cpu", 4.0, growth_interval=1)
    precision = torch.autocast("cpu", torch.bfloat16)

    def begin_a_step():
        stepper.zero_grad()
        with precision:
            loss = parallel(torch.ones(1, 2).to(parallel.module.bias.device)).sum()
        scaler.scale(loss).backward()
        scaler.unscale_(stepper)

    def finish_the_step():
        scale, before = scaler.get_scale(), parallel.module.bias.item()
        scaler.step(stepper)
        scaler.update()
        assert scaler.get_scale() == 2 * scale
        assert abs(before - parallel.module.bias.item() - 0.1) < 1e-3

    begin_a_step()
    switch_to("XLA")
    finish_the_step()
    assert observed(begin_a_step) == {"xla", torch.bfloat16}
    switch_to("the CPU")
    finish_the_step()
    assert observed(begin_a_step) == {"cpu", torch.bfloat16}


def test_a_trainer_with_a_strategy_of_the_users_stays_whole_on_the_cpu(switch_to):
    class OwnStrategy(lightning.pytorch.strategies.SingleDeviceStrategy):
        pass

    homebody = Lit()
    odd = lightning.Trainer(max_epochs=1, strategy=OwnStrategy(), accelerator="cpu", logger=False)
    odd.fit(homebody, batches, batches)
    summary = switch_to("a dry run")
    assert "odd (Trainer), since it uses a OwnStrategy" in summary
    summary = switch_to("XLA without bridging")
    assert "Not set up for the new device: odd (Trainer)" in summary
    assert homebody.net.bias.is_cpu
    assert str(homebody.device) == str(odd.strategy.root_device) == "cpu"
