"""Seeded families of tensors that share memory, and what must stay true of them on any device."""

import random

import torch

DTYPES = "bool uint8 int8 int16 int32 int64 uint16 float16 bfloat16 float32 float64 complex64 float8_e4m3fn"
SHAPES = [(), (), (1,), (1, 1), (0,), (2, 0, 3), (5,), (16,), (3, 4), (2, 3, 2)]
VIEWS = {
    "detached": lambda tensor: tensor.detach(),
    "last row": lambda tensor: tensor[-1] if tensor.dim() and len(tensor) else tensor[None],
    "one element": lambda tensor: tensor[(-1,) * tensor.dim()] if tensor.numel() else tensor[None],
    "every other": lambda tensor: tensor[..., 1::2] if tensor.dim() else tensor[...],
    "nothing": lambda tensor: tensor[None][1:],
    "transposed": lambda tensor: tensor.permute(tuple(reversed(range(tensor.dim())))),
    "expanded": lambda tensor: tensor.expand(2, *tensor.shape),
    "squeezed": lambda tensor: tensor.squeeze(),
    "unsqueezed": lambda tensor: tensor.unsqueeze(0),
    "conjugated": lambda tensor: tensor.conj(),
    "imaginary": lambda tensor: tensor.imag if tensor.is_complex() else tensor[None],
}


def dtype_of(seed):
    names = DTYPES.split()
    return getattr(torch, names[seed % len(names)])


def family(seed, device="cpu"):
    """A tensor and some views of it. Some learn, have gradients, or have lost their base."""
    dice = random.Random(seed)
    dtype, shape = dtype_of(seed), dice.choice(SHAPES)
    values = torch.arange(1, torch.Size(shape).numel() + 1).reshape(shape)
    base = (values * (1 + 2j) if dtype.is_complex else values).to(dtype, copy=True).to(device)
    learns = dtype in (torch.float32, torch.float64, torch.bfloat16) and dice.random() < 0.6
    members = [dice.choice([torch.nn.Parameter, torch.Tensor.requires_grad_])(base) if learns else base]
    for _ in range(dice.randint(0, 4)):
        members.append(VIEWS[dice.choice(list(VIEWS))](dice.choice(members)))
    if results := [member for member in members if member.grad_fn]:
        results[-1].retain_grad()
        (3 * results[-1]).sum().backward()
    return members[1:] if dice.random() < 0.25 else members


def describe(tensor):
    values = tensor.detach().cpu()
    has_grad = (tensor.is_leaf or tensor.retains_grad) and tensor.grad is not None
    return {
        "type": type(tensor).__name__,
        "shape": list(tensor.shape),
        "dtype": str(tensor.dtype),
        "values": str(values.to(torch.complex128).resolve_conj().resolve_neg().add(0).tolist()),
        "autograd": [tensor.requires_grad, tensor.is_leaf, tensor.retains_grad],
        "grad": describe(tensor.grad) if has_grad else None,
    }


def described(families):
    return {str(seed): list(map(describe, members)) for seed, members in families.items()}


def outdated_views(device):
    """Views of a parameter that has been updated since, whose nodes torch refuses to show."""
    weight = torch.ones(2, 2, device=device, requires_grad=True)
    halves = weight.chunk(2)
    with torch.no_grad():
        row = weight[0]
        weight += 1
    return [weight, row, *halves]


def views_changed_in_place(device):
    bases = [torch.arange(4.0).reshape(2, 2).to(device, copy=True) for _ in range(5)]
    views = [base[:] for base in bases]
    views[0].unsqueeze_(0)
    views[1].t_()
    bases[2].t_()
    views[3].data = views[3] + 10
    bases[4].data = bases[4] + 10
    return [*bases, *views, bases[0].t().reshape(-1)]


def outdated_gradients(device):
    longer, wider = (torch.nn.Parameter(torch.ones(2, device=device)) for _ in range(2))
    (longer + wider).sum().backward()
    longer.data, wider.data = torch.ones(3, device=device), wider.data.double()
    return [longer, longer.grad, wider, wider.grad]


def oddities(device="cpu"):
    return [*outdated_views(device), *views_changed_in_place(device), *outdated_gradients(device)]


def summarized(tensors):
    return [[str(tensor.dtype), tensor.requires_grad, tensor.detach().tolist()] for tensor in tensors]
