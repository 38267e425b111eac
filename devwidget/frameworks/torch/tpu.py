"""TorchTPU, the package that gives torch a device `tpu`. torch loads it at import, if there are chips."""

import functools
import warnings
from typing import Any

from ...core.patches import Patches
from .. import builds

KIND, PACKAGE = "tpu", "torch_tpu"
INSTALL_COMMAND = f"pip install {PACKAGE}"


def is_installed() -> bool:
    return builds.folder(PACKAGE, "_loader.py") is not None


def hide(torch: Any, patches: Patches) -> None:
    """Have torch count no chips. No mask does that, and `torch.manual_seed` takes one if it counts any."""
    if hasattr(torch, KIND):
        patches.set(torch.tpu, "device_count", lambda: 0)


class Backend:
    """`torch.tpu` with the functions of `torch.cuda` that a switch needs.

    The real one keeps most of them for torch's own use, and raises if anybody else calls them.
    """

    def __init__(self, torch: Any) -> None:
        self._torch, self._accelerator = torch, torch.accelerator
        with warnings.catch_warnings(action="ignore"):  # its first call says that it is experimental
            self.is_initialized()

    def is_initialized(self) -> bool:
        return bool(self._torch.tpu.is_initialized())

    def init(self) -> None:
        self.current_device()

    def is_available(self) -> bool:
        return self.device_count() > 0

    def device_count(self) -> int:
        """Return at most 1: torch counts all chips, but a process can use only one."""
        return min(1, int(self._accelerator.device_count()))

    def current_device(self) -> int:
        return int(self._accelerator.current_device_index())

    def set_device(self, card: int) -> None:
        """Do nothing, since a process has only one chip."""

    def synchronize(self, device: object = None) -> None:
        self._accelerator.synchronize()

    @functools.cached_property
    def default_generators(self) -> tuple[Any, ...]:
        with warnings.catch_warnings(action="ignore"):
            return tuple(self._torch.tpu.default_generators)

    def get_rng_state(self, card: int = 0) -> Any:
        return self.default_generators[card].get_state()

    def set_rng_state(self, state: Any, card: int = 0) -> None:
        self.default_generators[card].set_state(state)


@functools.cache
def backend(torch: Any) -> Backend:
    return Backend(torch)
