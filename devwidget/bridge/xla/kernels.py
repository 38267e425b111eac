"""Replacing XLA's own kernels, in which backward passes and writes through views end too."""

import functools
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import torch

from ...core.patches import Patches


def wrap(kernels: Mapping[str, Callable[..., Any]], patches: Patches) -> None:
    """Have each operator's calls go to a function, with XLA's kernel as a first argument."""
    library = torch.library.Library("aten", "IMPL")
    patches.later(library._destroy)
    with warnings.catch_warnings(action="ignore"):  # about overriding a kernel
        for name, around in kernels.items():
            kernel = functools.partial(_call, around, torch.library.get_kernel(f"aten::{name}", "XLA"))
            library.impl(name, kernel, "XLA", with_keyset=True, allow_override=True)


def _call(around: Callable[..., Any], original: Any, keys: Any, *args: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True
    with torch._C.DisableTorchFunction():
        return around(functools.partial(original.call_boxed, keys), *args, **kwargs)


def upload(tensor: Any, device: Any) -> Any:
    """A CPU tensor on XLA, without the wrapper that tensors have only outside of kernels."""
    arrived = tensor.contiguous().to(device)
    return torch._from_functional_tensor(arrived) if torch._is_functional_tensor(arrived) else arrived
