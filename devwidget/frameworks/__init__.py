"""The registry of frameworks, whose adapters choose a device for a runtime and watch it start.

A new framework is one `Adapter` and one entry here. Its objects follow a switch through a `Carrier` in
`devwidget.carriers`.
"""

import re
import sys
from collections.abc import Mapping
from importlib.machinery import EXTENSION_SUFFIXES

from ..core.target import Target
from .adapter import Adapter
from .jax.adapter import Jax
from .library_settings import hugging_face, thread_counts
from .library_settings.keras import KERAS_BACKEND, KERAS_CONFIG
from .torch.adapter import Torch
from .torch_xla.adapter import TorchXla
from .torch_xla.eager import ends_steps as ends_steps

TORCH = Torch()
"""The framework whose devices the user's code names, and whose operations refuse to mix two."""
XLA = TorchXla()
"""The framework that the spec `xla` stands for."""
DEFAULT = "jax"
"""The framework that `to_device` uses unless it is told another."""
ADAPTERS: dict[str, Adapter] = {adapter.name: adapter for adapter in (Jax(), TORCH, XLA)}

PRELOADABLE = (
    *("numpy", "torch", "torch._dynamo", "torch_xla", "jax", "optax", "flax"),
    *("scipy", "pandas", "sklearn", "matplotlib.pyplot"),
)
"""The libraries that are slow to import, and safe to import ahead of time in any order."""
LIBRARY_SETTINGS = (KERAS_BACKEND, *hugging_face.ROWS, *thread_counts.ROWS)
LIBRARY_IMPORTS = {
    KERAS_BACKEND.deadlines[0]: KERAS_CONFIG,
    **hugging_face.IMPORTS,
    **thread_counts.IMPORTS,
}
"""The deadlines that pass with a module's import, besides the frameworks' own."""
PACKAGES = tuple(package for adapter in ADAPTERS.values() for package in (adapter.name, *adapter.packages))
_IN_COMPILERS_CACHE = re.compile(r"(?i)[/\\][a-z2-7]{52}[./\\][^/\\]+$")
"""A file in a compiler's cache: Inductor names it by its digest, and Triton its folder.

These caches move as a process runs.
"""


def is_generated(name: str) -> bool:
    """Whether a framework has written this module to a folder of its own, where it looks like the user's."""
    if name == "_remote_module_non_scriptable":
        return True
    file = getattr(sys.modules.get(name), "__dict__", {}).get("__file__")
    # A wrong guess must lose nothing, and only a module of Python source would have gone by value.
    is_compiled = isinstance(file, str) and file.endswith(tuple(EXTENSION_SUFFIXES))
    return is_compiled and _IN_COMPILERS_CACHE.search(str(file)) is not None


def imported() -> list[Adapter]:
    return [adapter for adapter in ADAPTERS.values() if adapter.module]


def asking_at_import() -> list[str]:
    """The packages whose import asks about accelerators, which starts a driver or fixes the answer."""
    return ["torch_xla", *(name for name, adapter in ADAPTERS.items() if adapter.asks_at_import())]


def for_libraries(target: Target, env: Mapping[str, str]) -> dict[str, str]:
    return {
        name: value
        for adapter in ADAPTERS.values()
        for name, value in adapter.for_libraries(target, env).items()
    }


def installed() -> list[str]:
    return [name for name, adapter in ADAPTERS.items() if adapter.folder()]


def able(kind: str) -> tuple[list[str], dict[str, str]]:
    """The installed frameworks that were built for a kind of hardware, and why each other was not."""
    unable = {name: why for name in installed() if (why := ADAPTERS[name].cannot_use(kind))}
    return [name for name in installed() if name not in unable], unable


def why_none(unable: dict[str, str]) -> str:
    details = "; ".join(f"{name}: {reason}" for name, reason in unable.items())
    return f"no installed framework can use it ({details or 'neither jax nor torch is installed'})"
