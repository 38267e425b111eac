"""The plan of a switch: resolve the target, and move unless this is a dry run or nothing would change."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass

from ...core import interrupts
from ...core.errors import DeviceError
from ...core.target import UNSELECTED, Target
from ...core.text import some
from ...selection import inventory
from ...selection.commands import Moving, Off, Restart, Select
from ...selection.request import Request
from ...worker.requests.devices import Resolve
from ...worker.requests.outgoing import Preview
from ..processes import launch
from ..processes.executor import Routine
from . import already_there, summary
from .destinations import BackToHost, Context, Destination, NewWorker
from .move import Arrived, Failed, Move, Origin
from .plan import Outcome, Plan, Stayed
from .states import Running


@dataclass(frozen=True)
class SwitchPlan(Plan):
    """Takes the notebook to another process: a new worker, or the host."""

    @property
    def is_lasting_choice(self) -> bool:
        """Whether the switch is neither half of a `%%device` cell."""
        return not (self.is_visit or self.request.is_return)

    @property
    def goal(self) -> str:
        return summary.HOST if self.is_to_host else self.request.spec

    @property
    def verb(self) -> str:
        return "switch"

    @property
    def attempt(self) -> str:
        return f"switch to {self.goal}"

    def destination(self, origin: Origin, context: Context) -> Destination:
        if self.is_to_host and origin.host:
            return BackToHost(self.request, context, origin.host)
        gathers = isinstance(self.command, Restart) and self.command.request.default_device
        return NewWorker(self.request, context, gathers=gathers)

    def conclusion(self, origin: Origin, arrived: Arrived, seconds: float, *, bridging: bool) -> str:
        return summary.success(arrived, seconds, origin.process.status.pending, bridging=bridging)

    def carry_out(self, origin: Origin, destination: Destination) -> Outcome:
        is_resolved = False
        try:
            with interrupts.first_only():
                target = self._resolve_without_launch(origin, destination)
                is_resolved = True
                if self.request.dry_run:
                    return Stayed(self._preview(origin, target))
                if target and self._is_already(origin, target):
                    stayed = already_there.left_on_cpu(origin, target) if self.is_lasting_choice else None
                    return stayed or Stayed(Routine(f"Already on {target.label}; nothing to do."))
        except (Exception, KeyboardInterrupt) as error:
            if origin.executor and origin.executor.alive:
                origin.executor.cancel_move(interrupted=isinstance(error, KeyboardInterrupt))
            advice = ""
            if not (is_resolved or self.request.kernel):
                usable = inventory.usable_here(origin.process.preferences)
                advice = f"\nUsable here: {usable}. For details, run: %device doctor"
            return Failed(error, origin.state, advice=advice)
        return Move(origin, destination).run()

    def _resolve_without_launch(self, origin: Origin, destination: Destination) -> Target | None:
        """Return the target, unless that takes launching a kernel, which may mean an hour in a queue."""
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
        if origin.snapshot and not request.fresh:
            remarks.append(f"the snapshot would add {some(origin.snapshot.saved.variables)}")
        preview = Preview(origin.choice(request, target), request.fresh, knows_target)
        return summary.preview([origin.executor.ask(preview)] if origin.executor else [], target, remarks)

    def _is_already(self, origin: Origin, target: Target) -> bool:
        request, process = self.request, origin.process
        status, env = process.status, process.preferences.worker_env
        is_unsettled = (
            status.pending
            or process.overridden
            or any(framework.state == "failed" for framework in status.frameworks.values())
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
        return f"switch back to {self.goal}"

    def failure(self, error: BaseException, afterwards: str) -> str:
        advice = f"\nTo go back once that is mended, run: {self.retry_line(())}"
        return super().failure(error, afterwards + advice)

    def _command_with(self, drop: Sequence[str], keep: Sequence[str]) -> Moving:
        if self.request.spec == UNSELECTED:  # no line leads to such a worker, and the host is the nearest
            return Off(Request(drop=drop, keep=keep))
        return super()._command_with(drop, keep)
