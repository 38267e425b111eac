"""What devwidget costs on an NVIDIA card. It needs 32 GiB of the card, and twice that of main memory."""

import functools
import statistics

from harness import IMPORTS, Kernel, interleaved, on_worker, report
from switching import restart

ROUNDS = 3
TORCH = "float((torch.ones(8, 8, device='cuda') @ torch.ones(8, 8, device='cuda')).sum())"
JAX = "float((jax.numpy.ones((8, 8)) @ jax.numpy.ones((8, 8))).sum())"
MODEL = """
import torch
from transformers import BertConfig, BertModel
model = BertModel(BertConfig(vocab_size=100, hidden_size=32, num_hidden_layers=2, num_attention_heads=2, intermediate_size=64))
"""
FORWARD = (
    "float(model.cuda()(torch.ones(1, 8, dtype=torch.long, device='cuda')).pooler_output.detach().sum())"
)

# The matrices of 21 layers of a 7B language model, and a part of its vocabulary.
WEIGHTS = """
import torch
layer = [(4096, 4096)] * 4 + [(11008, 4096)] * 3 + [(4096,)] * 2
shapes = layer * 21 + [(10966, 4096)]
noise = torch.randn(11008 * 4096).bfloat16()
weights = [(noise[: torch.Size(shape).numel()] + number).reshape(shape) for number, shape in enumerate(shapes)]
del noise
assert sum(weight.nbytes for weight in weights) == 8 << 30
"""
CHECKSUM = "print(sum(int(weight.view(torch.int16).flatten()[::4099].sum()) for weight in weights))"
PEERS = """
import os
pinned = [weight.pin_memory() for weight in weights]
on_card = [weight.cuda() for weight in weights]
def up():
    copies = [weight.to("cuda", non_blocking=True) for weight in pinned]
    torch.cuda.synchronize()
def down():
    for target, weight in zip(pinned, on_card): target.copy_(weight, non_blocking=True)
    torch.cuda.synchronize()
def through_a_file(tensors, device):
    torch.save(tensors, "weights.pt")
    globals()["loaded"] = torch.load("weights.pt", map_location=device)
    torch.cuda.synchronize()
"""
WAYS = {
    "to the card": ("%device cuda", "up()", "through_a_file(weights, 'cuda')"),
    "from worker to worker": ("%device restart", "down(); up()", "through_a_file(on_card, 'cuda')"),
    "back to the CPU": ("%device cpu", "down()", "through_a_file(on_card, 'cpu')"),
}

STEPS = """
import time, torch, transformers
def training(model, loss_of):
    optimizer = torch.optim.AdamW(model.cuda().parameters(), 1e-6)
    def step():
        optimizer.zero_grad()
        with torch.autocast("cuda", torch.bfloat16):
            loss = loss_of(model)
        loss.backward()
        optimizer.step()
    return step
def language_model(width, layers, batch, length):
    config = transformers.GPT2Config(n_embd=width, n_layer=layers, n_head=width // 64)
    text = torch.randint(50000, (batch, length), device="cuda")
    with torch.device("cuda"):
        return training(transformers.GPT2LMHeadModel(config), lambda model: model(text, labels=text).loss)
def resnet(batch):
    import torchvision
    images = torch.randn(batch, 3, 224, 224, device="cuda")
    return training(torchvision.models.resnet50(), lambda model: model(images).square().mean())
def three_layers(width, batch):
    layers = [layer for _ in range(3) for layer in (torch.nn.Linear(width, width), torch.nn.ReLU())]
    rows = torch.randn(batch, width, device="cuda")
    return training(torch.nn.Sequential(*layers[:-1]), lambda model: torch.nn.functional.mse_loss(model(rows), rows))
def timed(step, repeats):
    start = time.perf_counter()
    for _ in range(repeats): step()
    torch.cuda.synchronize()
    print((time.perf_counter() - start) / repeats)
"""
TRAININGS = {
    "GPT-2, 8 x 1,024 tokens": ("language_model(768, 12, 8, 1024)", 2),
    "ResNet-50, 128 images": ("resnet(128)", 2),
    "4 transformer layers of width 256, 8 x 64 tokens": ("language_model(256, 4, 8, 64)", 5),
    "3 linear layers of width 512, batch 256": ("three_layers(512, 256)", 30),
}


def when_ready(kernel, code):
    kernel.wait_for_spare("torch")
    return kernel.time(code)


def card_switches(peers):
    """From the CPU to a first result on the card."""

    def restarted(setup, result):
        with Kernel(setup) as plain:
            return restart(plain, f"{setup}\n{result}")

    def switched(kernel, result):
        seconds = when_ready(kernel, f"%device cuda\n{result}")
        when_ready(kernel, "%device cpu")
        return seconds

    for what, setup, result in (
        ("torch", "import torch", TORCH),
        ("torch and JAX", IMPORTS, f"{TORCH} + {JAX}"),
        ("transformers", MODEL, FORWARD),
    ):
        with on_worker(setup, spare=True) as kernel:
            times = interleaved(
                ROUNDS,
                restart=functools.partial(restarted, setup, result),
                ours=functools.partial(switched, kernel, result),
            )
        report(f"ready switch to a first result, {what}", times["ours"], "kernel restart", times["restart"])


def card_weights(peers):
    """What 8 GiB add to a switch: its time less that of a notebook with one small tensor."""

    def added(line):
        for kernel in (full, empty):
            kernel.wait_for_spare("torch")
        return full.time(line) - when_ready(empty, line)

    def by_file(code):
        seconds = plain.time(code)
        plain.time("del loaded; os.unlink('weights.pt')")
        return seconds

    with (
        on_worker(WEIGHTS, spare=True) as full,
        on_worker("import torch\nweights = [torch.ones(4)]", spare=True) as empty,
        Kernel(WEIGHTS, PEERS, "up()") as plain,
    ):
        before, measures = full.value(CHECKSUM), {}
        for way, (line, copy, file) in WAYS.items():
            measures[f"{way}, ours"] = functools.partial(added, line)
            measures[f"{way}, pinned"] = functools.partial(plain.time, copy)
            measures[f"{way}, file"] = functools.partial(by_file, file)
        times = interleaved(ROUNDS, **measures)
        for way in WAYS:
            what, ours = f"8 GiB {way}, added time", times[f"{way}, ours"]
            report(what, ours, "`.to()` with pinned memory", times[f"{way}, pinned"])
            report(what, ours, "`torch.save` + `torch.load`", times[f"{way}, file"])

        for kernel in (full, empty):
            kernel.time("%device cuda")
        for what, kernel in (("no data", empty), ("8 GiB", full)):
            rounds = [(when_ready(kernel, "%device park"), when_ready(kernel, TORCH)) for _ in range(ROUNDS)]
            parking, waking = map(statistics.median, zip(*rounds, strict=True))
            file = times["from worker to worker, file"]
            report(f"parking, {what}", parking, "`torch.save` + `torch.load` of 8 GiB", file)
            report(f"waking to a first result, {what}", waking, "`torch.save` + `torch.load` of 8 GiB", file)
        assert full.value(CHECKSUM) == before


def card_bridging(peers):
    """The same step with all its tensors on the card, so the difference is what the bridge adds to each call."""
    with (
        Kernel(STEPS) as plain,
        Kernel("%load_ext devwidget\nimport torch; moved = torch.ones(1)\n%device cuda", STEPS) as bridged,
    ):
        assert bridged.value("%device status --json")["bridging"]
        for what, (step, repeats) in TRAININGS.items():
            for kernel in (plain, bridged):
                kernel.time(f"step = {step}\ntimed(step, 5)")
            code = f"timed(step, {repeats})"
            times = interleaved(
                15, plain=functools.partial(plain.value, code), ours=functools.partial(bridged.value, code)
            )
            report(f"training step with bridging: {what}", times["ours"], "plain ipykernel", times["plain"])
