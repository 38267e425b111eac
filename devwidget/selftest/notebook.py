"""The notebook that the checks share, and where it is."""

import os
import time
from pathlib import Path

from .. import frameworks
from ..core import environment
from ..core.target import Target, device_type
from ..selection import inventory
from ..selection.preferences import Preferences
from .cells.jax import JAX_CELLS
from .cells.scenes import FrameworkCells
from .cells.torch import TORCH_CELLS
from .kernel import CheckFailed, Kernel

_CELLS = {"jax": JAX_CELLS, "torch": TORCH_CELLS}
_SHARE_OF_ONE_CELL = 0.4  # so that the checks after one that hangs have time too


def require(condition: object, problem: str) -> None:
    if not condition:
        raise CheckFailed(problem)


class Notebook:
    def __init__(self, target: Target, folder: Path, seconds: float) -> None:
        self.spec, self.target, self.folder = target.label, target, folder
        # A switch to where the notebook is would do nothing.
        self.cpu = "cpu --strict" if target.label == "cpu" else "cpu"
        self.framework_cells = cells_for(target)
        self.deadline = time.monotonic() + seconds
        self._patience = seconds * _SHARE_OF_ONE_CELL
        self.env = _own_environment(target, folder)
        self.switch_seconds: float | None = None
        """The time that a switch with a template took, up to the first result."""
        self.libraries: list[str] = []
        """The slow libraries that this switch had to import."""
        self._kernel: Kernel | None = None
        self.is_settled = False

    @property
    def kernel(self) -> Kernel:
        assert self._kernel
        return self._kernel

    def start_kernel(self) -> Kernel:
        self.close()
        self._kernel = Kernel(self.env, self.folder, self.deadline, self._patience)
        return self._kernel

    def close(self) -> None:
        kernel, self._kernel, self.is_settled = self._kernel, None, False
        if kernel:
            kernel.close()

    def expectation(self, *, on_device: bool) -> str:
        """Code that tells the cells where they are."""
        kinds = {
            name: device_type(self.target.device(name)) if on_device else "cpu"
            for name in self.framework_cells
        }
        tolerance = 0.1 if self.target.hardware == "tpu" else 0.01  # which multiplies in bfloat16
        return f"expected, TOLERANCE = {kinds!r}, {tolerance}"

    def cells(self, *parts: str) -> str:
        """Join the named cells of all frameworks into one."""
        return "\n".join(getattr(cells, part) for part in parts for cells in self.framework_cells.values())

    def open(self, *, on_device: bool) -> None:
        """Start a new kernel, and have each framework make an array in it."""
        self.start_kernel().run(f"%load_ext devwidget\n%device {self.spec if on_device else self.cpu}")
        self.kernel.run(self.expectation(on_device=on_device) + "\n" + self.cells("imports", "make"))
        self.is_settled = on_device

    def switch(self, line: str, *, on_device: bool) -> None:
        before, self.is_settled = self.kernel.status().worker_pid, False
        self.kernel.run(f"%device {line}\n{self.expectation(on_device=on_device)}")
        require(self.kernel.status().worker_pid != before, f"%device {line} has started no new worker")
        self.is_settled = on_device

    def settle(self) -> Kernel:
        """Return a kernel on the device with those arrays: the last check's, unless that has closed it."""
        if not self.is_settled or self.kernel.is_stuck:
            self.open(on_device=True)
        return self.kernel

    def verify(self) -> None:
        self.kernel.run(self.cells("verify"))


def cells_for(target: Target) -> dict[str, FrameworkCells]:
    """Return the cells of the frameworks that compute on a target.

    Arrays of the other frameworks would stop a switch to an accelerator.
    """
    installed = (frameworks.ADAPTERS[name] for name in frameworks.installed())
    able = (
        adapter
        for adapter in installed
        if target.device(adapter.name) != "cpu" or (target.on_cpu and adapter.name not in target.unable)
    )
    return {adapter.name: _CELLS[adapter.name] for adapter in able if adapter.name in _CELLS}


def _own_environment(target: Target, folder: Path) -> dict[str, str]:
    """Return the user's environment, without their start-up files and saves."""
    changes: dict[str, str | None] = {
        "IPYTHONDIR": str(folder / "ipython"),
        "DEVWIDGET_SAVES": str(folder / "saves"),
        **dict.fromkeys(("DEVWIDGET_SPARE", "DEVWIDGET_SPARE_IDLE", "DEVWIDGET_IDLE", "JPY_SESSION_NAME")),
    }
    # Otherwise the frameworks take what they take in any notebook, which is a part of what is tried.
    if target.unified or any(
        card.processes for card in inventory.cards_of(target, Preferences(), wait=False)
    ):
        for adapter in frameworks.ADAPTERS.values():
            changes |= adapter.frugal_env
    return environment.changed(os.environ, changes)
