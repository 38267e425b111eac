"""`nn.TransformerEncoder`, whose output at padded positions depends on the path that torch takes.

On the CPU, inference skips those positions and gives them zeros. Any function mode turns that path off, as
does a device without nested tensors, and the other path leaves ordinary activations there.
"""

import functools
import types
from typing import Any

import torch
from torch.compiler import is_compiling

from ..core.patches import Patches
from . import stack


def keep_padding(patches: Patches) -> None:
    plain_forward, finish = torch.nn.TransformerEncoder.forward, _with_empty_padding

    def forward(
        self: Any, src: Any, mask: Any = None, src_key_padding_mask: Any = None, is_causal: Any = None
    ) -> Any:
        __tracebackhide__ = True
        output = plain_forward(self, src, mask, src_key_padding_mask, is_causal)
        return finish(self, src, src_key_padding_mask, output) if mask is None else output

    # TorchScript reads the source of the wrapped function, and looks its names up in the wrapper's globals.
    wrapper = types.FunctionType(
        forward.__code__, plain_forward.__globals__, None, forward.__defaults__, forward.__closure__
    )
    patches.set(torch.nn.TransformerEncoder, "forward", functools.wraps(plain_forward)(wrapper))


def _with_empty_padding(encoder: Any, source: Any, padding: Any, output: Any) -> Any:
    if padding is None or is_compiling() or not _would_skip_padding(encoder, source, padding):
        return output
    empty = torch.zeros_like(output[:1, :1])
    is_padded = padding.bool().unsqueeze(-1).to(output.device)
    return torch.where(is_padded, empty if encoder.norm is None else encoder.norm(empty), output)


def _would_skip_padding(encoder: Any, source: Any, padding: Any) -> bool:
    """Whether plain torch on the CPU takes the path through a nested tensor."""
    first = encoder.layers[0]
    is_allowed = torch.backends.mha.get_fastpath_enabled() and getattr(encoder, "use_nested_tensor", False)
    if not is_allowed or first.training or source.dim() != 3 or source.is_nested:
        return False
    operands = (source, *first.parameters())
    is_recorded = torch.is_grad_enabled() and any(operand.requires_grad for operand in operands)
    # The CPU's autocast does not stop it, and the bridge passes that on to the device.
    is_cast = torch.is_autocast_enabled() and not torch.is_autocast_enabled("cpu")
    with stack.only([]):
        if is_recorded or is_cast or torch.overrides.has_torch_function(operands):
            return False
        is_padded = padding.cpu().bool()
        has_gap = bool((is_padded[:, :-1] & ~is_padded[:, 1:]).any())
    return not (has_gap and getattr(encoder, "mask_check", True))
