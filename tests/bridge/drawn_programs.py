"""Short random programs of views, writes in place, reductions and backward passes.

A program is drawn by trying its lines on the CPU. The lines before its cut run before a switch.
"""

import random
import warnings

import torch

VIEWS = (
    *("{a}.t()", "{a}.mT", "{a}.transpose(0, -1)", "{a}.movedim(0, -1)", "{a}[1]", "{a}[1:]", "{a}[..., :2]"),
    *("{a}[..., 1]", "{a}[::2]", "{a}.unsqueeze(0)", "{a}.squeeze()", "{a}.diagonal()", "{a}.detach()"),
    *("{a}.split(1, -1)[0]", "{a}.chunk(2)[1]", "{a}.unbind()[0]", "{a}.view(-1)", "{a}.view(2, -1)"),
    *("{a}.expand(2, *{a}.shape)", "{a}.narrow(0, 0, 1)", "{a}.data"),
)
VIEWS_OR_COPIES = (
    "{a}.contiguous()",
    "{a}.reshape(-1)",
    "{a}.flatten()",
    "{a}.reshape(-1, 2)",
    "{a}.float()",
)
NEW_VALUES = (
    *("{a}.clone()", "{a} * 2", "{a} + {b}", "({a} - {b}) * {c}", "{a}.tanh()", "{a} @ {b}", "{a}[[1, 0]]"),
    *("torch.cat([{a}, {b}, {c}])", "torch.stack([{a}, {b}, {c}])", "torch.addcmul({a}, {b}, {c})"),
    *("torch.where({a} > {b}, {b}, {c})", "torch.lerp({a}, {b}, {c})", "{a} + torch.ones({a}.shape)"),
    *("{a}.sum(0)", "{a}.mean(-1)", "{a}.amax(-1, keepdim=True)", "{a}.cumsum(0)", "{a}.softmax(-1)"),
    *("{a}.sum()", "{a}.flip(0)", "{a}.double().float()", "torch.zeros_like({a})"),
)
WRITES = (
    *("{a}.add_(1)", "{a}.mul_(-2)", "{a}.zero_()", "{a}[0] = 5", "{a}[..., -1] -= 3", "{a}.clamp_(min=0)"),
    *("{a}.copy_({b}.detach().clone())", "{a} += {b}.clone()", "{a}[{a} > 0.3] = -1", "{a}.data.add_(0.5)"),
    *("{a}.grad.zero_()", "{a}.grad.mul_(0.5)", "{a}.data -= 0.1 * {a}.grad"),
)
BACKWARD_PASSES = (
    *("{a}.sum().backward(retain_graph=True)", "({a} * {b}).mean().backward(retain_graph=True)"),
    *(
        "({a}.sum() + {b}.sum()).backward(retain_graph=True)",
        "{a}.square().sum().backward(retain_graph=True)",
    ),
)
START = (
    "v0 = torch.linspace(-1, 1, 4).reshape(2, 2).clone()",
    "v1 = torch.linspace(2, -3, 12).reshape(3, 2, 2).clone()",
    "v2 = torch.tensor([[0.5, -2.0], [1.5, 3.0]], requires_grad=True)",
)


def run(lines, scope=None):
    scope = {"torch": torch} if scope is None else scope
    for line in lines:
        exec(line, scope)
    return scope


def values(scope):
    """The numbers of each variable and of its gradient."""
    tensors = {name: value for name, value in scope.items() if isinstance(value, torch.Tensor)}
    leaves = {name: tensor for name, tensor in tensors.items() if tensor.is_leaf and tensor.grad is not None}
    tensors |= {f"{name}.grad": tensor.grad for name, tensor in leaves.items()}
    return {
        name: [*tensor.shape, *tensor.detach().cpu().flatten().tolist()] for name, tensor in tensors.items()
    }


def draw(seed, length=10):
    """The lines before the switch, and those after it."""
    chance, lines = random.Random(seed), list(START)
    cut = len(START) + chance.randrange(4)
    while len(lines) < len(START) + length:
        scope = run(lines)
        names = [name for name in scope if name.startswith("v")]
        # An autograd graph does not follow a switch.
        names = [name for name in names if len(lines) >= cut or not scope[name].requires_grad]
        operands = {role: chance.choice([*names, names[-1], names[-1]]) for role in "abc"}
        kind = chance.choice([VIEWS, VIEWS, VIEWS_OR_COPIES, NEW_VALUES, WRITES, WRITES, BACKWARD_PASSES])
        line = chance.choice(kind).format(**operands)
        if kind in (WRITES, BACKWARD_PASSES):
            is_sound = not (kind is WRITES and _overlaps(scope[operands["a"]]))
        else:
            line, is_sound = f"v{len(scope) - 2} = {line}", True
        if is_sound and _works(line, scope):
            lines.append(line)
    return lines[:cut], lines[cut:]


def _overlaps(tensor):
    """torch leaves a write to such a tensor undefined."""
    return any(step == 0 and length > 1 for length, step in zip(tensor.shape, tensor.stride(), strict=True))


def _works(line, scope):
    try:
        with warnings.catch_warnings(action="error"):
            values(run([line], scope))
    except (RuntimeError, IndexError, AttributeError, TypeError, UserWarning):
        return False
    return all(tensor.numel() for name, tensor in scope.items() if name.startswith("v"))
