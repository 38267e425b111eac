"""The selftest's cells for torch."""

import os
import shutil
import sysconfig

from ...core.target import Target, device_type
from ...frameworks import builds
from ...frameworks.torch.device_types import NO_CARDS
from . import bridging
from .scenes import BALLAST_BYTES, LAYERS, RANDOM, RESTART, TRAINING, FrameworkCells, Scene

_IMPORTS = """
import warnings, torch
if expected["torch"] == "xla":
    import torch_xla
def assert_placed(*tensors):
    for tensor in tensors:
        assert tensor.device.type == expected["torch"], f"a tensor is on {tensor.device}, not on {expected['torch']}"
def assert_near(actual, wanted, what):
    actual, wanted = (torch.as_tensor(values).detach().cpu() for values in (actual, wanted))
    assert torch.allclose(actual, wanted, TOLERANCE, TOLERANCE / 5), f"{what}: {actual} instead of {wanted}"
"""

_TRAINING = """
device = torch.device("cpu")
def start():
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Tanh(), torch.nn.Linear(8, 1))
    return model, torch.optim.Adam(model.parameters(), 0.05), torch.randn(32, 4), []
def train(steps):
    assert_placed(x, *model.parameters(), torch.ones(1, device=device))
    for _ in range(steps):
        optimizer.zero_grad()
        loss = (model(x) - x[:, :1]).square().mean()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
model, optimizer, x, losses = start()
train(10)
unmoved = losses
model, optimizer, x, losses = start()
train(2)
"""
_TRAIN_ON = """
train(2)
assert_near(losses, unmoved[: len(losses)], "torch's losses")
"""

_MAKE_THERE = """
whole = torch.arange(12.0, device=expected["torch"]).reshape(3, 4)
row, halves = whole[1], whole.half()
"""
_STILL_THERE = """
assert_placed(whole, row, halves)
row.zero_()
assert whole.sum().item() == 44, "a view has parted from its base"
assert halves.dtype == torch.float16 and halves.sum().item() == 66, halves
"""

_LAYERS = """
convolution, recurrent = torch.nn.Conv2d(3, 4, 3), torch.nn.LSTM(4, 4, 2, batch_first=True)
images = torch.randn(2, 3, 4, 3)
def through_layers():
    convolution.zero_grad()
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "RNN module weights")
        result = recurrent(convolution(images).flatten(2).transpose(1, 2))[0]
    result.mean().backward()
    assert_placed(result, convolution.weight.grad)
    return [*result[:, -1].flatten().tolist(), *convolution.bias.grad.tolist()]
layers_gave = through_layers()
"""
_THROUGH_LAYERS = 'assert_near(through_layers(), layers_gave, "the layers\' results")'

_FORESEE = """
from devwidget.frameworks.torch.adapter import backend_of
def draw(place, generator=None):
    return torch.rand(3, device=place, generator=generator).tolist()
def foresee(place):
    module = torch if place == "cpu" else backend_of(torch, torch.device(place).type)
    card = [] if place == "cpu" else [torch.device(place).index]
    draw(place)
    state, numbers = module.get_rng_state(*card), draw(place)
    module.set_rng_state(state, *card)
    return numbers
def assert_draws(foreseen):
    for place, numbers in foreseen.items():
        assert draw(place) == numbers, f"the random numbers of {place} have not gone on where they were"
kind = expected["torch"]
places = [] if kind in ("cpu", "xla") else [f"{kind}:{card}" for card in range(backend_of(torch, kind).device_count())]
coming = {place: foresee(place) for place in ("cpu", *places)}
"""
_OWN_GENERATOR = """
generator, twin = (torch.Generator(expected["torch"]).manual_seed(5) for _ in range(2))
def drawn_by(source):
    return torch.rand(3, generator=source, device=expected["torch"]).tolist()
drawn_by(generator)
from_twin = [drawn_by(twin) for _ in range(3)]
"""

_OPTIONS = """
torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False
torch.backends.cuda.enable_flash_sdp(False)
torch.backends.cudnn.conv.fp32_precision = "ieee"
"""
_OPTIONS_HOLD = """
assert not torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction, "the reduction option is lost"
assert not torch.backends.cuda.flash_sdp_enabled(), "the attention option is lost"
assert torch.backends.cudnn.conv.fp32_precision == "ieee", "the precision option is lost"
"""

_CARD_OBJECTS = """
backend = torch.get_device_module(expected["torch"])
stream, began, ended = backend.Stream(), backend.Event(enable_timing=True), backend.Event(enable_timing=True)
pinned, sparse = torch.ones(8).pin_memory(), torch.eye(3).to_sparse().to(expected["torch"])
def use_card_objects():
    assert pinned.is_pinned(), "a tensor has left pinned memory"
    assert_placed(sparse)
    assert sparse.to_dense().sum().item() == 3, sparse
    with backend.stream(stream):
        began.record()
        copy = pinned.to(expected["torch"], non_blocking=True)
        ended.record()
    stream.synchronize()
    assert began.elapsed_time(ended) >= 0 and copy.sum().item() == 8
use_card_objects()
"""

_SECOND_CARD = """
class Second:
    device = torch.device(expected["torch"], 1)
far = torch.nn.Linear(2, 2).to(Second.device)
def use_second_card():
    second = Second.device
    assert far.weight.device == second and second.index == 1, f"{far.weight.device} and {second}, not card 1"
    far(torch.ones(2, device=second)).sum().backward()
"""

_TRITON = """
import triton, triton.language as tl
@triton.jit
def doubling(source, result, COUNT: tl.constexpr):
    places = tl.arange(0, COUNT)
    tl.store(result + places, tl.load(source + places) * 2)
def run_doubling():
    result = torch.zeros(8, device=expected["torch"])
    doubling[(1,)](torch.ones_like(result), result, 8)
    assert result.tolist() == [2] * 8, result
run_doubling()
"""

_WITHOUT_STUBS = """
import sys
assert not {"cuda_utils", "__triton_launcher"} & sys.modules.keys(), "Triton's launch stubs were carried"
"""

_POISON = """
safe = torch.ones(2)
lost = safe.to(expected["torch"])
lost[torch.tensor([9], device=expected["torch"])].cpu()
"""


def _kind(target: Target) -> str:
    return device_type(target.device("torch"))


def _needs_card(target: Target) -> str | None:
    return f"torch has none of these on {_kind(target)}" if _kind(target) in NO_CARDS else None


def _needs_two_cards(target: Target) -> str | None:
    return None if len(target.cards) > 1 else f"{target.name} is not several cards"


def _needs_triton(target: Target) -> str | None:
    if _kind(target) != "cuda" and os.environ.get("TRITON_INTERPRET") != "1":
        return f"it does not run on {_kind(target)}"
    if not builds.folder("triton"):
        return "it is not installed"
    has_compiler = any(map(shutil.which, (os.environ.get("CC", "gcc"), "clang")))
    has_headers = os.path.exists(os.path.join(sysconfig.get_path("include"), "Python.h"))
    return None if has_compiler and has_headers else "it needs a C compiler and Python's headers"


TORCH_CELLS = FrameworkCells(
    imports=_IMPORTS,
    make='kept = torch.arange(4.0, device=expected["torch"])',
    verify="assert_placed(kept); assert (kept * 2).tolist() == [0, 2, 4, 6], kept",
    ballast=f'ballast = torch.ones({BALLAST_BYTES // 4}, device=expected["torch"]); ballast[0].item()',
    late_setting=("MKL_NUM_THREADS", "13"),
    poison=_POISON,
    scenes=(
        Scene(TRAINING, _TRAINING, _TRAIN_ON, _TRAIN_ON, _TRAIN_ON, _TRAIN_ON),
        Scene(
            TRAINING,
            back='assert not torch.cuda.is_available(), "the CPU\'s worker can see a card"',
        ),
        Scene(RESTART, there=_MAKE_THERE, restarted=_STILL_THERE),
        Scene(LAYERS, _LAYERS, there=_THROUGH_LAYERS, restarted=_THROUGH_LAYERS, again=_THROUGH_LAYERS),
        *bridging.SCENES,
        Scene("precision and attention options", _OPTIONS, there=_OPTIONS_HOLD, again=_OPTIONS_HOLD),
        Scene(
            "streams, events, pinned and sparse tensors",
            there=_CARD_OBJECTS,
            restarted="use_card_objects()",
            again="use_card_objects()",
            why_not=_needs_card,
        ),
        Scene(
            "several cards",
            there=_SECOND_CARD,
            restarted="use_second_card()",
            back="assert_placed(far.weight, torch.ones(1, device=Second.device))",
            again="use_second_card()",
            why_not=_needs_two_cards,
        ),
        Scene(
            "Triton",
            there=_TRITON,
            restarted="run_doubling()",
            back=_WITHOUT_STUBS,
            again="run_doubling()",
            why_not=_needs_triton,
        ),
        # No other scene draws from the global generators between these stops.
        Scene(
            RANDOM,
            there=_FORESEE,
            restarted="assert_draws(coming); coming = {place: foresee(place) for place in ('cpu', *places)}",
            again="assert_draws(coming)",
        ),
        Scene(
            RANDOM,
            there=_OWN_GENERATOR,
            restarted='assert drawn_by(generator) == from_twin[1], "a generator has not gone on"',
            back="drawn_by(twin)",
            again='assert drawn_by(generator) == from_twin[2], "a generator has not come back as it left"',
        ),
    ),
)
