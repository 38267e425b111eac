"""One adapter for each framework. Every private API of a framework is used in this package only."""

from .adapter import Adapter
from .jax import Jax
from .torch import Torch
from .torch_xla import TorchXla

ADAPTERS: dict[str, Adapter] = {adapter.name: adapter for adapter in (Jax(), Torch(), TorchXla())}


def imported() -> list[Adapter]:
    return [adapter for adapter in ADAPTERS.values() if adapter.module]
