"""What a process does for torch code beside an accelerator: bridging, and watching where the work goes."""

import functools
import re
from collections.abc import Sequence
from typing import Any

from ..core.patches import Patches
from ..core.target import Target
from ..core.text import some
from ..frameworks import ADAPTERS
from ..frameworks.imports import when_imported
from ..guard.cells import Cells
from ..guard.copying import CopyWatch
from ..guard.guard import Guard
from ..guard.unused import UnusedWatch

_MISMATCH = re.compile(
    r"same device|different devices|XLA tensor|non-functional tensor|to numpy\. Use Tensor\.cpu|device type"
    r"|expected device|(be|not) on (the )?(cpu|CPU|MPS|cuda|GPU)|1D CPU|and weight type|FakeTensor Device"
)


class TorchHelpers:
    def __init__(self, shell: Any, cells: Cells, guard: Guard) -> None:
        self._shell, self._cells, self._guard = shell, cells, guard
        self._patches = Patches()
        self._strict_advice = ""
        self._copies: CopyWatch | None = None
        self.bridging = False

    def arrive(
        self,
        target: Target | None,
        device: str | None = None,
        moved: Sequence[str] = (),
        retargeted: bool = False,
    ) -> None:
        """`moved` names what devwidget has taken from the CPU to `device`, by default the target's."""
        self.leave()
        device = device or (target.torch_device if target else "cpu")
        if device == "cpu":
            return
        is_default, strict = (target.default_device, target.strict) if target else (False, False)
        self.bridging = bool(moved or is_default) and not strict
        if target and strict and (moved or is_default):
            self._strict_advice = _strict_advice(target, moved)
        changed = bool(moved or is_default or retargeted)
        install = functools.partial(self._install, target, device, is_default, changed)
        self._patches.later(when_imported("torch", install))

    def _install(self, target: Target | None, device: str, is_default: bool, changed: bool) -> None:
        if not ADAPTERS["torch"].module:
            return  # a file of the user's with that name
        from ..frameworks.bridge.install import install

        self._copies = CopyWatch(self._shell, self._guard, device, is_default) if self.bridging else None
        with self._guard.muted():
            install(device, self._patches, listener=self._copies, is_default=is_default, changed=changed)
        if target and self._shell is not None:
            self._patches.later(UnusedWatch(target, self._cells, self._guard).stop)

    def after_cell(self) -> None:
        if self._copies:
            self._copies.look_for_lost_writes()

    def leave(self) -> None:
        self._patches.undo()
        self.bridging, self._strict_advice, self._copies = False, "", None

    def explain(self, error: BaseException | None) -> None:
        """Under --strict, add to torch's complaint about devices that a switch is behind it."""
        if self._strict_advice and isinstance(error, RuntimeError | TypeError) and len(error.args) == 1:
            text = str(error.args[0])
            if _MISMATCH.search(text) and self._strict_advice not in text:
                error.args = (f"{text}\n{self._strict_advice}",)


def _strict_advice(target: Target, moved: Sequence[str]) -> str:
    device = target.torch_device
    cause = f"moved {some(moved)} to {device}" if moved else f"made {device} the default device"
    line = " ".join(["%device", target.label, *["--default-device"] * target.default_device])
    return (
        f"The switch to {target.name} {cause}, and --strict turned bridging off. "
        f'Add .to("{device}") or .cpu(), or run: {line}'
    )
