"""What a process does for torch code beside an accelerator: bridging, and watching where the work goes."""

import contextlib
import functools
import os
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

from ..core.import_hooks import when_imported
from ..core.notices import Notice
from ..core.patches import Patches
from ..core.target import Target, device_type
from ..core.text import some
from ..frameworks import TORCH
from ..frameworks.torch.device_types import NO_CARDS
from ..frameworks.torch_xla import eager
from .notices import mps_notice
from .notices.unused import RunningCell, UnusedWatch

if TYPE_CHECKING:
    from .notices.copying import CopyWatch

_MISMATCH = re.compile(
    r"same device|different devices|XLA tensor|non-functional tensor|to numpy\. Use Tensor\.cpu|device type"
    r"|expected device|(be|not) on (the )?(cpu|CPU|MPS|cuda|GPU)|1D CPU|and weight type|FakeTensor Device"
)


class Notebook(Protocol):
    """What bridging needs from the process that runs the cells."""

    shell: Any

    def say(self, notice: Notice) -> None: ...
    def note_stray(self, framework: str, device: str, notice: Notice) -> None: ...
    def running_cell(self) -> RunningCell | None: ...
    def is_in_background(self) -> bool: ...
    def own_writes(self) -> contextlib.AbstractContextManager[None]: ...


@dataclass(frozen=True)
class SwitchEffects:
    """What switches, and not its own code, have done to a notebook."""

    moved: Sequence[str] = ()
    """The variables that switches have put on a kind of device where the code had not."""
    held_back: Sequence[str] = ()
    """The variables that wait on the CPU, for --keep or for their dtype, while others are on the device."""
    retargeted: bool = False
    """Whether a name means a kind of device that the code has not given it."""
    visited: Collection[str] = ()
    """The types of device that the notebook has been on."""
    ends_steps: bool = False
    """Whether the notebook's code is written for XLA all the same."""


def is_wanted(device: str, target: Target | None, effects: SwitchEffects) -> bool:
    """Whether a notebook whose tensors are on this device needs the bridge."""
    if device == "cpu" or (target and target.strict):
        return False
    return bool(
        effects.moved or effects.held_back or effects.retargeted or (target and target.default_device)
    )


class Bridging:
    """The switch that turns the bridge and its notices on and off in this process."""

    def __init__(self, notebook: Notebook) -> None:
        self._notebook = notebook
        self._patches = Patches()
        self._strict_advice = ""
        self._copies: CopyWatch | None = None
        self._mps_watch: mps_notice.MpsWatch | None = None
        self._is_lazy_by_its_code = False
        self.is_on = False

    def start(
        self, target: Target | None, device: str | None = None, effects: SwitchEffects | None = None
    ) -> None:
        """Set up for a target. `device` is where the notebook's tensors are, by default the target's."""
        self.stop()
        device = device or (target.device("torch") if target else "cpu")
        effects = effects or SwitchEffects()
        self.is_on = is_wanted(device, target, effects)
        self._is_lazy_by_its_code = effects.ends_steps and device_type(device) == "xla"
        if target and target.strict and device != "cpu":
            self._strict_advice = _strict_advice(target, effects)
        self._patches.later(when_imported("torch", functools.partial(self._install, target, device, effects)))

    def _install(self, target: Target | None, device: str, effects: SwitchEffects) -> None:
        if not TORCH.module:
            return  # a file of the user's with that name
        notebook, kind = self._notebook, device_type(device)
        with notebook.own_writes():
            if (types_left := set(effects.visited) - {kind, "cpu"}) and not (target and target.strict):
                from . import saved_files

                saved_files.load_on_cpu(types_left, kind == "cpu", self._patches)
            if kind != "cpu":
                self._install_on_device(target, device, effects)
            if target and notebook.shell is not None:
                self._watch_mps(target)
                if kind != "cpu":
                    self._patches.later(UnusedWatch(target, notebook.running_cell, notebook.say).stop)

    def _install_on_device(self, target: Target | None, device: str, effects: SwitchEffects) -> None:
        from .install import install
        from .notices.copying import CopyWatch

        notebook = self._notebook
        is_default = bool(target and target.default_device)
        if self.is_on:
            self._copies = CopyWatch(notebook.shell, notebook.say, device, target, notebook.is_in_background)
        install(
            device,
            self._patches,
            listener=self._copies,
            is_default=is_default,
            changed=bool(effects.moved or effects.retargeted or is_default),
            ends_steps=effects.ends_steps,
        )
        is_deterministic = TORCH.module.are_deterministic_algorithms_enabled()
        if device_type(device) not in NO_CARDS and (self.is_on or is_deterministic):
            # Deterministic mode refuses cuBLAS without it, and torch 2.9 reads it at the first product.
            os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")

    def remarks(self) -> dict[str, list[str]]:
        """The modes in which bridging runs torch, for a switch's summary."""
        modes = []
        if eager.is_ours():
            modes.append("eager on XLA, since the code ends no steps (--strict traces lazily)")
        elif self.is_on and self._is_lazy_by_its_code and not eager.is_on():
            modes.append(
                "lazy on XLA, since the code ends steps, which can give wrong results (%device doctor)"
            )
        if self.is_on and TORCH.module and TORCH.module.get_deterministic_debug_mode() == 2:
            modes.append("deterministic, so what the device cannot do that way runs on the CPU")
        return {"torch's mode": modes} if modes else {}

    def _watch_mps(self, target: Target) -> None:
        if mps_notice.is_possible(TORCH.module, target):
            on_found = functools.partial(self._notebook.note_stray, TORCH.name)
            self._mps_watch = mps_notice.MpsWatch(target, self._notebook.running_cell, on_found)
            self._patches.later(self._mps_watch.stop)

    def after_cell(self) -> None:
        if self._mps_watch:
            self._mps_watch.after_cell(self._notebook.shell.user_ns)
        if self._copies:
            self._copies.pass_on_writes()

    def stop(self) -> None:
        self._patches.undo()
        self.is_on = False
        self._strict_advice = ""
        self._copies = self._mps_watch = None

    def explain(self, error: BaseException | None) -> None:
        """Under --strict, add to torch's complaint about devices that a switch is behind it."""
        if self._strict_advice and isinstance(error, RuntimeError | TypeError) and len(error.args) == 1:
            text = str(error.args[0])
            if _MISMATCH.search(text) and self._strict_advice not in text:
                error.args = (f"{text}\n{self._strict_advice}",)


def _strict_advice(target: Target, effects: SwitchEffects) -> str:
    device = target.device("torch")
    if effects.moved:
        cause = f"moved {some(effects.moved)} to {device}"
    elif target.default_device:
        cause = f"made {device} the default device"
    elif effects.held_back:
        cause = f"kept {some(effects.held_back)} on the CPU"
    elif effects.retargeted:
        cause = f"changed a device name to {device}"
    else:
        return ""
    line = f"%device {target.label}" + (" --default-device" if target.default_device else "")
    return (
        f"The switch to {target.name} {cause}, and --strict turned bridging off. "
        f'Add .to("{device}") or .cpu(), or run: {line}'
    )
