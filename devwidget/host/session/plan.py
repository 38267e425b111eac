"""One switch, from the command to the move, unless there is no need for one."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import msgspec

from ...core import interrupts
from ...core.errors import DeviceError, UnmovableVariables
from ...core.notices import Notice
from ...core.target import UNSELECTED, Target
from ...core.text import some
from ...selection import inventory
from ...selection.commands import Moving, Off, Restart, Select
from ...selection.request import Request
from ...worker.requests.devices import Resolve
from ...worker.requests.outgoing import Preview
from ..processes import launch
from . import staying, summary
from .destinations import BackToHost, Context, Destination, NewWorker
from .move import Arrived, Failed, Move, Origin
from .states import Running

Outcome = Arrived | Failed | Notice | str
"""Text or a notice if nothing had to move."""


@dataclass(frozen=True)
class Retry:
    """A button that goes on without what was refused."""

    label: str
    refused: Moving
    names: list[str]
    command: Moving
    cell: int
    """The number of the next cell, at the refusal."""


@dataclass(frozen=True)
class SwitchPlan:
    command: Moving
    request: Request
    """With all that the command has left to where the notebook is."""
    magic: str = "%device"
    gives_up_on_loss: ClassVar[bool] = True
    """If it fails after a crash, cells run in the host: trying again at each would be a loop."""
    replaces_caveats: ClassVar[bool] = True
    """Whether those of the move before it are no news any more."""

    @property
    def is_unasked(self) -> bool:
        """Then it shows no progress, and no error."""
        return False

    @property
    def is_lasting_choice(self) -> bool:
        """Whether it is neither half of a `%%device` cell."""
        return self.magic == "%device" and not self.request.is_return

    @property
    def is_to_host(self) -> bool:
        return isinstance(self.command, Off)

    @property
    def doing(self) -> str:
        return f"Switching to {summary.HOST if self.is_to_host else self.request.spec}"

    @property
    def attempt(self) -> str:
        return f"switch to {summary.HOST if self.is_to_host else self.request.spec}"

    def destination(self, origin: Origin, context: Context) -> Destination:
        if self.is_to_host and origin.host:
            return BackToHost(self.request, context, origin.host)
        gathers = isinstance(self.command, Restart) and self.command.request.default_device
        return NewWorker(self.request, context, gathers=gathers)

    def conclusion(self, origin: Origin, arrived: Arrived, seconds: float, *, bridging: bool) -> str:
        return summary.success(arrived, seconds, origin.process.status.pending, bridging=bridging)

    def failure(self, error: BaseException, afterwards: str) -> str:
        return summary.failure(self.attempt, error, afterwards, self.retry_line)

    def retry_line(self, drop: Sequence[str], keep: Sequence[str] = ()) -> str:
        return f"{self.magic} {self._command_with(drop, keep).line()}"

    def retry(self, error: BaseException, cell: int) -> Retry | None:
        """The way on that loses least. None where only the cell can do it again."""
        if not isinstance(error, UnmovableVariables) or self.magic != "%device" or self.request.dry_run:
            return None
        verb, names, keep = self.attempt.split()[0].capitalize(), list(error.reasons), error.too_large
        drop = [name for name in names if name not in keep]
        ways = [
            f"with {some(keep, 3)} on the CPU" if keep else "",
            f"without {some(drop, 3)}" if drop else "",
        ]
        label = f"{verb} {' and '.join(filter(None, ways))}"
        return Retry(label, self.command, names, self._command_with(drop, keep), cell)

    def _command_with(self, drop: Sequence[str], keep: Sequence[str]) -> Moving:
        typed = self.command.request
        request = replace(
            typed,
            drop=[*typed.drop, *drop],
            keep=[name for name in dict.fromkeys([*typed.keep, *keep]) if name not in drop],
            retarget=[name for name in typed.retarget if name not in (*drop, *keep)],
        )
        return msgspec.structs.replace(self.command, request=request)

    def carry_out(self, origin: Origin, destination: Destination) -> Outcome:
        advice = "" if self.request.kernel else None
        try:
            with interrupts.first_only():
                target = self._foresee(origin, destination)
                advice = ""
                if self.request.dry_run:
                    return self._preview(origin, target)
                if target and self._is_already(origin, target):
                    notice = staying.left_on_cpu(origin, target) if self.is_lasting_choice else None
                    return notice or f"Already on {target.label}; nothing to do."
        except (Exception, KeyboardInterrupt) as error:
            if origin.executor and origin.executor.alive:
                origin.executor.cancel_move(interrupted=isinstance(error, KeyboardInterrupt))
            if advice is None:
                usable = inventory.usable_here(origin.process.preferences)
                advice = f"\nUsable here: {usable}. For details, run: %device doctor"
            return Failed(error, origin.state, advice=advice)
        return Move(origin, destination).run()

    def _foresee(self, origin: Origin, destination: Destination) -> Target | None:
        """The target, if it can be known without launching a kernel, which may mean an hour in a queue."""
        kernel, state = self.request.kernel, origin.state
        if not (kernel and isinstance(destination, NewWorker)):
            return destination.resolve()
        launch.kernel_spec(kernel)
        if isinstance(state, Running) and state.target.kernel == kernel:
            with contextlib.suppress(DeviceError):  # another launch may get another machine
                return state.worker.ask(Resolve(self.request, destination.preferences_there()))
        return None

    def _preview(self, origin: Origin, target: Target | None) -> str:
        request, remarks = self.request, []
        knows_target = bool(target) or self.is_to_host
        if not knows_target:
            target = Target(request.spec, count=request.count, kernel=request.kernel)
            remarks.append(
                f"the kernel {request.kernel} was not launched, so its devices and packages were not checked"
            )
        if origin.parked and not request.fresh:
            remarks.append(f"the snapshot would add {some(origin.parked.saved.variables)}")
        preview = Preview(origin.choice(request, target), request.fresh, knows_target)
        return summary.preview([origin.executor.ask(preview)] if origin.executor else [], target, remarks)

    def _is_already(self, origin: Origin, target: Target) -> bool:
        request, process = self.request, origin.process
        status, env = process.status, process.preferences.worker_env
        is_unsettled = (
            status.pending
            or process.overridden
            or any(one.state == "failed" for one in status.frameworks.values())
        )
        has_paths = request.drop or request.keep or request.retarget
        has_changes = request.fresh or request.no_setup or has_paths or env() != env(request.env)
        is_there = isinstance(origin.state, Running) and origin.state.target.same_place(target)
        return isinstance(self.command, Select) and is_there and not (is_unsettled or has_changes)


@dataclass(frozen=True)
class WayBack(SwitchPlan):
    """The end of a `%%device` cell. If it fails, the notebook stays whole on the device of the visit."""

    @property
    def attempt(self) -> str:
        return f"switch back to {summary.HOST if self.is_to_host else self.request.spec}"

    def failure(self, error: BaseException, afterwards: str) -> str:
        advice = f"\nTo go back once that is mended, run: {self.retry_line(())}"
        return super().failure(error, afterwards + advice)

    def _command_with(self, drop: Sequence[str], keep: Sequence[str]) -> Moving:
        if self.request.spec == UNSELECTED:  # no line leads to such a worker, and the host is the nearest
            return Off(Request(drop=drop, keep=keep))
        return super()._command_with(drop, keep)
