"""The selftest's scenes for bridging: code for the CPU that a card would refuse, or run differently."""

from ...core.target import Target, device_type
from .scenes import Scene

_MODEL = """
bridged_model = torch.nn.Linear(4, 2)
bridged_gave = bridged_model(torch.ones(4)).tolist()
"""
_MIXTURE = """
assert_placed(bridged_model.weight)
mixed = bridged_model(torch.ones(4))
mixed.sum().backward()
assert_near(mixed.detach().numpy(), bridged_gave, "a CPU tensor through the model")
"""

_ENCODER = """
encoder_layer = torch.nn.TransformerEncoderLayer(8, 2, 8, batch_first=True)
encoder, tokens = torch.nn.TransformerEncoder(encoder_layer, 1).eval(), torch.randn(1, 3, 8)
@torch.no_grad()
def encoded():
    return encoder(tokens, src_key_padding_mask=torch.tensor([[False, False, True]])).tolist()
with warnings.catch_warnings(action="ignore"):
    encoder_gave = encoded()
"""

_INTEGERS = """
assert_placed(counts, counts @ counts)
assert (counts @ counts).tolist() == [[2, 3], [6, 11]], "a product of integer matrices is wrong"
"""

_CROSS_ENTROPY = """
scores = torch.tensor([0.25, 0.5])
def cast_loss():
    with torch.autocast("cpu", torch.bfloat16):
        return torch.nn.BCELoss()(scores.bfloat16(), torch.ones(2)).item()
cast_loss_gave = cast_loss()
"""

_SALIENCY = """
frozen = torch.nn.LSTM(2, 2, 2, dropout=0.5).eval()
def saliency():
    inputs = torch.ones(3, 1, 2, requires_grad=True)
    return torch.autograd.grad(frozen(inputs)[0].sum(), inputs)[0].tolist()
saliency_gave = saliency()
"""

_SAVE = 'assert_placed(bridged_model.weight); torch.save(bridged_model.state_dict(), "from-the-device.pt")'
_LOAD = 'assert torch.load("from-the-device.pt")["bias"].is_cpu, "a saved tensor is not on the CPU"'

_DETERMINISTIC = """
pixels = torch.linspace(0, 1, 25).reshape(1, 1, 5, 5)
def deterministically():
    torch.use_deterministic_algorithms(True)
    try:
        inputs = pixels.clone().requires_grad_()
        torch.nn.functional.adaptive_avg_pool2d(inputs @ inputs, 2).sum().backward()
        return [*inputs.grad.flatten().tolist(), *pixels.histc(2).tolist()]
    finally:
        torch.use_deterministic_algorithms(False)
deterministic_gave = deterministically()
"""

_NOT_BLOCKING = """
averages = torch.full((512, 512), 1 / 512, device=expected["torch"])
for _ in range(20):
    averages = averages @ averages
arrived = (averages[0, :2] * 512).to("cpu", non_blocking=True).tolist()
del averages
assert_near(arrived, [1.0, 1.0], "a copy to the CPU with non_blocking")
"""

_STEP_COUNTER = """
counted = torch.ones(2, device=expected["torch"], requires_grad=True)
counted.sum().backward()
counting = torch.optim.Adam([counted])
with torch.device(expected["torch"]):
    counting.step()
assert counting.state[counted]["step"].is_cpu, "Adam's step counter is on the default device"
"""


def needs_device(target: Target) -> str | None:
    return "torch is on the CPU" if device_type(target.device("torch")) == "cpu" else None


def _scene(before: str, there: str, back: str = "") -> Scene:
    return Scene("bridging", before, there=there, back=back, why_not=needs_device)


SCENES = (
    _scene(_MODEL, _MIXTURE),
    _scene(_ENCODER, 'assert_near(encoded(), encoder_gave, "an encoder with a padding mask")'),
    _scene("counts = torch.arange(4).reshape(2, 2)", _INTEGERS),
    _scene(_CROSS_ENTROPY, 'assert_near(cast_loss(), cast_loss_gave, "BCELoss under autocast")'),
    _scene(_SALIENCY, 'assert_near(saliency(), saliency_gave, "backward through an LSTM in eval mode")'),
    _scene("", _SAVE, back=_LOAD),
    _scene(_DETERMINISTIC, 'assert_near(deterministically(), deterministic_gave, "deterministic mode")'),
    _scene("", _NOT_BLOCKING),
    _scene("", _STEP_COUNTER),
)
