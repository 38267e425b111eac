"""torch's global options, as JSON values. Reading them starts no runtime."""

import functools
import sys
import warnings
from collections.abc import Callable
from operator import attrgetter
from typing import Any

from ...core.unreadable import Unreadable, read_each

_FUNCTIONS = {
    "num_threads": ("get_num_threads", "set_num_threads"),
    "grad_enabled": ("is_grad_enabled", "set_grad_enabled"),
    "anomaly": ("is_anomaly_enabled", "set_anomaly_enabled"),
    "matmul_precision": ("get_float32_matmul_precision", "set_float32_matmul_precision"),
    "warn_always": ("is_warn_always_enabled", "set_warn_always"),
    "sparse_checks": ("_C._check_sparse_tensor_invariants", "_C._set_check_sparse_tensor_invariants"),
    "onednn_fusion": ("jit.onednn_fusion_enabled", "jit.enable_onednn_fusion"),
    **{
        f"{kernel}_sdp": (f"backends.cuda.{kernel}_sdp_enabled", f"backends.cuda.enable_{kernel}_sdp")
        for kernel in ("flash", "mem_efficient", "math", "cudnn")
    },
    "sdp_reduction": (
        "backends.cuda.fp16_bf16_reduction_math_sdp_allowed",
        "backends.cuda.allow_fp16_bf16_reduction_math_sdp",
    ),
    "attention_fast_path": ("backends.mha.get_fastpath_enabled", "backends.mha.set_fastpath_enabled"),
}
_ATTRIBUTES = (
    *(f"cudnn.{name}" for name in ("enabled", "benchmark", "benchmark_limit", "deterministic", "allow_tf32")),
    *("mkldnn.enabled", "mkldnn.deterministic", "cuda.matmul.allow_fp16_accumulation"),
)
"""The options that are attributes under `torch.backends`."""
_REDUCTIONS = tuple(f"cuda.matmul.allow_{kind}_reduced_precision_reduction" for kind in ("fp16", "bf16"))
_PRECISIONS = (
    ("generic", "all"),
    *((backend, work) for backend in ("cuda", "mkldnn") for work in ("all", "matmul", "conv", "rnn")),
)
"""The keys of the float32 precisions, each of which inherits from one before it."""


def read(torch: Any) -> dict[str, Any]:
    """Read the options, in the order in which they are to be set."""
    readers: dict[str, Callable[[], Any]] = {
        "default_dtype": lambda: str(torch.get_default_dtype()).removeprefix("torch."),
        "deterministic": lambda: [
            torch.are_deterministic_algorithms_enabled(),
            torch.is_deterministic_algorithms_warn_only_enabled(),
        ],
        "flush_denormal": lambda: sys.float_info.min / 2 == 0,  # there is no getter, but Python obeys it too
        "print": lambda: dict(vars(sys.modules["torch._tensor_str"].PRINT_OPTS)),
        **{name: functools.partial(_call, torch, getter) for name, (getter, _) in _FUNCTIONS.items()},
        **{name: functools.partial(attrgetter(name), torch.backends) for name in _ATTRIBUTES},
        **{name: functools.partial(_read_reduction, torch, name) for name in _REDUCTIONS},
        "linalg_library": lambda: torch.backends.cuda.preferred_linalg_library().name.lower(),
        "fp32_precision": lambda: [torch._C._get_fp32_precision_getter(*key) for key in _PRECISIONS],
    }
    if not torch.version.hip:  # where the answer depends on the card
        readers["blas_library"] = lambda: torch.backends.cuda.preferred_blas_library().name.lower()
    with warnings.catch_warnings(action="ignore"):  # the old precision getters warn
        options = read_each(readers)
    # The old getters also raise after the new setters, as others do in a build that lacks their backend.
    return {
        name: value
        for name, value in options.items()
        if not (type(value) is Unreadable and isinstance(value.error, RuntimeError))
    }


def write(torch: Any, name: str, value: Any) -> None:
    if name == "default_dtype":
        torch.set_default_dtype(getattr(torch, value))
    elif name == "deterministic":
        torch.use_deterministic_algorithms(value[0], warn_only=value[1])
    elif name == "flush_denormal":
        torch.set_flush_denormal(value)
    elif name == "print":
        torch.set_printoptions(**value)
    elif name in ("linalg_library", "blas_library"):
        _call(torch, f"backends.cuda.preferred_{name}", value)
    elif name == "fp32_precision":
        for key, precision in zip(_PRECISIONS, value, strict=True):
            if torch._C._get_fp32_precision_getter(*key) != precision:  # else it goes on inheriting
                torch._C._set_fp32_precision_setter(*key, precision)
    elif name in _FUNCTIONS:
        _call(torch, _FUNCTIONS[name][1], value)
    else:
        owner, _, attribute = name.rpartition(".")
        setattr(attrgetter(owner)(torch.backends), attribute, tuple(value) if type(value) is list else value)


def _call(torch: Any, function: str, *arguments: Any) -> Any:
    return attrgetter(function)(torch)(*arguments)


def _read_reduction(torch: Any, name: str) -> bool | list[bool]:
    """Read a reduced-precision option. Newer versions have a second flag, which is set with the first."""
    allowed: bool = attrgetter(name)(torch.backends)
    splits = getattr(torch.backends.cuda.matmul, name.rpartition(".")[2] + "_split_k", True)
    return allowed if splits else [allowed, splits]
