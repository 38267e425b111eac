"""The kernels of torch_xla 2.9 that do not compute what the CPU's do.

They were found by running the samples of torch's `op_db` on both, with their gradients.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any

import torch

from ...core.patches import Patches
from ..operands import replaced, tensors
from . import kernels

Arguments = dict[str, Any]


def _always(arguments: Arguments) -> bool:
    return True


def _reduces_all(arguments: Arguments) -> bool:
    """Whether a call names no axes, which XLA takes for none where it means all."""
    return not arguments.get("dim")


def _is_unusual_norm(arguments: Arguments) -> bool:
    return arguments.get("p") not in (None, 1, 2)


def _has_uneven_scale(arguments: Arguments) -> bool:
    return any(arguments.get(name) and arguments[name] % 1 for name in ("scales_h", "scales_w"))


def _is_unbatched(arguments: Arguments) -> bool:
    return bool(arguments["self"].dim() == 1)


def _has_gaps(arguments: Arguments) -> bool:
    return not torch.empty_strided(arguments["size"], arguments["stride"], device="meta").is_contiguous()


_IS_WRONG: dict[str, Callable[[Arguments], bool]] = {
    "abs": lambda arguments: arguments["self"].is_complex(),
    "as_strided_scatter": _has_gaps,
    "elu_backward": lambda arguments: not arguments["is_result"],
    "native_batch_norm_backward": lambda arguments: not arguments["train"],
    "sum.dim_IntList": lambda arguments: arguments["dim"] == [],
    **dict.fromkeys(("amax", "amin"), _reduces_all),
    **dict.fromkeys(("avg_pool2d", "avg_pool3d"), lambda arguments: bool(arguments.get("divisor_override"))),
    **dict.fromkeys(("diagonal_copy", "diagonal_scatter"), lambda arguments: arguments["self"].dim() > 2),
    **dict.fromkeys(("nll_loss_forward", "nll_loss_backward"), _is_unbatched),
    **dict.fromkeys(("norm.ScalarOpt_dim", "norm.ScalarOpt_dim_dtype"), _is_unusual_norm),
    **dict.fromkeys(("upsample_nearest2d", "upsample_nearest2d_backward"), _has_uneven_scale),
    **dict.fromkeys(("upsample_bilinear2d", "upsample_bilinear2d_backward"), _has_uneven_scale),
    **dict.fromkeys(("_linalg_svd", "_linalg_eigh", "_linalg_slogdet", "_pdist_forward"), _always),
    **dict.fromkeys(("count_nonzero", "count_nonzero.dim_IntList"), _always),
}
"""For each operator, the calls that go to the CPU."""


def mend(patches: Patches) -> None:
    mended = {name: functools.partial(_on_cpu_if_wrong, name) for name in _IS_WRONG}
    norms = dict.fromkeys(("native_batch_norm", "_native_batch_norm_legit"), _with_unbiased_variance)
    kernels.wrap(mended | norms, patches)


def _on_cpu_if_wrong(name: str, kernel: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True
    overload, parameters = _operator(name)
    if not _IS_WRONG[name](dict(zip(parameters, args, strict=False)) | kwargs):
        return kernel(*args, **kwargs)
    device = next(tensor.device for tensor in tensors(args) if tensor.is_xla)
    result = overload(*replaced(args, torch.Tensor.cpu), **kwargs)
    return replaced(result, lambda tensor: kernels.upload(tensor, device))


@functools.cache
def _operator(name: str) -> tuple[Any, list[str]]:
    overload = operator.attrgetter(name if "." in name else f"{name}.default")(torch.ops.aten)
    return overload, [argument.name for argument in overload._schema.arguments]


def _with_unbiased_variance(kernel: Callable[..., Any], *args: Any) -> Any:
    """Correct a batch norm's running variance, for which XLA takes the biased one. Eval mode shows it."""
    __tracebackhide__ = True
    values, _, _, _, variance, is_training, *_ = args
    count = values.numel() // max(values.size(1), 1)
    if variance is None or not is_training or count < 2:
        return kernel(*args)
    biased = variance * ((count - 1) / count)
    result = kernel(*args[:4], biased, *args[5:])
    torch._copy_from(biased * (count / (count - 1)), variance)
    return result
