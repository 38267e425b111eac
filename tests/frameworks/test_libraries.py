"""Libraries that keep a device of their own go on working, on the new one."""

import pytest
from kernels import needs

pytestmark = [needs("torch_xla", "accelerate", "datasets", "lightning", "transformers"), pytest.mark.slow]

TRAINER = """
import datasets, torch, transformers
rows = [[1, 2, 3, i] for i in range(8)]
data = datasets.Dataset.from_dict({"input_ids": rows, "labels": rows})
def tiny():
    config = transformers.GPT2Config(n_layer=1, n_head=2, n_embd=16, n_positions=8, vocab_size=32, bos_token_id=0, eos_token_id=0)
    return transformers.GPT2LMHeadModel(config)
def trainer_for(model, **options):
    args = transformers.TrainingArguments("out", max_steps=2, per_device_train_batch_size=4, report_to=[], **options)
    return transformers.Trainer(model=model, args=args, train_dataset=data, eval_dataset=data)
def train(trainer):
    before = trainer.model.lm_head.weight.detach().cpu().clone()
    steps, weight = trainer.train().global_step, trainer.model.lm_head.weight
    places = {one.type for one in (weight.device, trainer.args.device, trainer.accelerator.device)}
    return [steps, not weight.cpu().equal(before), weight is trainer.model.transformer.wte.weight, *places]
"""


def evaluated(kernel, expression):
    kernel.run(f"found = {expression}")
    return kernel.value("found")


def test_distilgpt2_in_a_trainer_goes_to_xla_and_back(worker):
    worker.run(TRAINER)
    worker.run(
        "trainer = trainer_for(transformers.AutoModelForCausalLM.from_pretrained('distilbert/distilgpt2'), save_strategy='no')"
    )
    losses = [evaluated(worker, "trainer.evaluate()['eval_loss']")]
    assert "trainer (TrainingArguments) = xla:0" in worker.run("%device xla").text
    assert evaluated(worker, "trainer.evaluate()['eval_loss']") == pytest.approx(losses[0], rel=1e-3)
    worker.run("trainer.model.save_pretrained('saved'); saved = type(trainer.model).from_pretrained('saved')")
    assert worker.value("saved.lm_head.weight.equal(trainer.model.lm_head.weight.cpu())")
    worker.run("del saved")
    for device in ("xla", "cpu"):
        worker.run(f"%device {device}")
        assert evaluated(worker, "train(trainer)") == [2, True, True, device]
        losses.append(evaluated(worker, "trainer.evaluate()['eval_loss']"))
    assert losses[0] > losses[1] > losses[2]


def test_trainers_before_and_after_training_where_xla_is_turned_off(host):
    host.run("%env USE_TORCH_XLA=0")
    host.run(TRAINER + "trainer = trainer_for(tiny(), use_cpu=True, bf16=True)")
    for line, device in (("restart", "cpu"), ("xla", "xla"), ("off", "cpu")):
        host.run(f"%device {line}")
        assert evaluated(host, "train(trainer)") == [2, True, True, device]


def test_a_trainer_that_chose_xla_itself_comes_to_the_cpu(host):
    host.run(
        "%device xla\n"
        + TRAINER
        + "trainer = trainer_for(tiny(), optim='adamw_torch', save_strategy='no'); train(trainer)"
    )
    for line, device in (("restart", "xla"), ("cpu", "cpu")):
        host.run(f"%device {line}")
        assert evaluated(host, "train(trainer)") == [2, True, True, device]


OTHERS = """
import accelerate, lightning as L, torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
seen = set()
def watched(layer):
    layer.register_forward_hook(lambda _, inputs, out: seen.update([inputs[0].device.type, out.device.type, str(out.dtype)]))
    return layer
def observed(work):
    seen.clear(); work()
    return sorted(seen)

accelerator = accelerate.Accelerator(mixed_precision="bf16", gradient_accumulation_steps=2)
net = nn.Sequential(watched(nn.Linear(3, 1)))
net, optimizer, loader = accelerator.prepare(net, torch.optim.SGD(net.parameters(), 0.1), DataLoader(torch.ones(4, 3), 2))
def accelerated():
    before = net[0].bias.item()
    for batch in loader:
        with accelerator.accumulate(net):
            accelerator.backward(net(batch).sum()); optimizer.step(); optimizer.zero_grad()
    assert abs(before - net[0].bias.item() - 0.2) < 1e-3
    assert accelerate.PartialState().device == accelerator.device == batch.device

mapped = nn.Sequential(watched(nn.Linear(3, 3)), watched(nn.Linear(3, 1)))
mapped = accelerate.dispatch_model(mapped, {"0": "cpu", "1": "disk"}, offload_dir="offloaded")
offloaded = accelerate.cpu_offload(nn.Sequential(watched(nn.Linear(3, 1))), torch.device("cpu"))
def dispatched(): [model(torch.ones(1, 3, device=accelerator.device)) for model in (mapped, offloaded)]

class Lit(L.LightningModule):
    def __init__(self): super().__init__(); self.net = watched(nn.Linear(2, 1))
    def training_step(self, batch, i): return self.net(batch[0]).sum()
    def validation_step(self, batch, i): self.log("loss", self.net(batch[0]).sum())
    def configure_optimizers(self): return torch.optim.Adam(self.parameters(), 0.1)
lit, batches = Lit(), DataLoader(TensorDataset(torch.ones(4, 2)), 2)
fitter = L.Trainer(max_epochs=1, precision="bf16-mixed"); fitter.fit(lit, batches, batches)
def fitted():
    steps, before = lit.trainer.global_step, lit.net.bias.item()
    fitter.fit_loop.max_epochs += 1; fitter.fit(lit, batches, batches)
    assert fitter.global_step == steps + 2 and lit.net.bias.item() < before

fabric = L.Fabric(accelerator="cpu", devices=1); woven = watched(nn.Linear(2, 1))
woven, weaver = fabric.setup(woven, torch.optim.SGD(woven.parameters(), 0.1)); threads = fabric.setup_dataloaders(batches)
def fabricated():
    for batch, in threads: fabric.backward(woven(batch).sum()); weaver.step()
    assert fabric.device == batch.device

parallel, scaler = nn.DataParallel(watched(nn.Linear(2, 1))), torch.amp.GradScaler("cpu", 4.0, growth_interval=1)
stepper, precision = torch.optim.SGD(parallel.parameters(), 0.1), torch.autocast("cpu", torch.bfloat16)
def half_a_step():
    stepper.zero_grad()
    with precision: loss = parallel(torch.ones(1, 2).to(parallel.module.bias.device)).sum()
    scaler.scale(loss).backward(); scaler.unscale_(stepper)
def scaled():
    scale, before = scaler.get_scale(), parallel.module.bias.item()
    scaler.step(stepper); scaler.update(); half_a_step()
    assert scaler.get_scale() == 2 * scale and abs(before - parallel.module.bias.item() - 0.1) < 1e-3
half_a_step()

class OwnStrategy(L.pytorch.strategies.SingleDeviceStrategy): pass
homebody = Lit(); odd = L.Trainer(max_epochs=1, strategy=OwnStrategy(), accelerator="cpu", logger=False); odd.fit(homebody, batches, batches)
"""


def test_accelerate_lightning_and_amp_follow_there_and_back(worker):
    worker.run(OTHERS + "accelerated()")
    assert "odd (Trainer), since it uses a OwnStrategy" in worker.run("%device xla --dry-run").text
    # Bridging would hide an object that is half on each device.
    summary = worker.run("%device xla --strict").text
    assert "Not set up for the new device: odd (Trainer)" in summary
    assert worker.value(
        "[homebody.net.bias.is_cpu, str(homebody.device), str(odd.strategy.root_device)]"
    ) == [True, "cpu", "cpu"]
    worker.run("%device xla")
    for device in ("xla", "cpu"):
        worker.run(f"%device {device}")
        for work, dtype in (
            ("accelerated", "bfloat16"),
            ("dispatched", "float32"),
            ("fitted", "bfloat16"),
            ("fabricated", "float32"),
            ("scaled", "bfloat16"),
        ):
            assert evaluated(worker, f"observed({work})") == sorted([device, f"torch.{dtype}"]), work
