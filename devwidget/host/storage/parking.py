"""The plans of parking and of waking."""

import time
from dataclasses import dataclass, replace
from typing import ClassVar

import msgspec

from ...carry.report import Report
from ...core.errors import DeviceError, describe
from ...core.text import duration, size, some
from ...selection import inventory
from ..session import summary
from ..session.destinations import Context, Destination, NewWorker
from ..session.move import Arrived, Failed, Origin
from ..session.plan import Outcome, Plan
from ..session.states import Parked, Running
from ..session.switch_plan import SwitchPlan
from ..view import Activity
from .destinations import ToParking


@dataclass(frozen=True)
class ParkPlan(Plan):
    after_seconds: float | None = None
    """The idle time, if nobody has asked."""
    replaces_caveats: ClassVar[bool] = False

    @property
    def is_unasked(self) -> bool:
        return self.after_seconds is not None

    @property
    def activity(self) -> Activity:
        return Activity.PARK

    def destination(self, origin: Origin, context: Context) -> Destination:
        assert isinstance(origin.state, Running)
        return ToParking(self.request, context, origin.state, must_be_whole=self.is_unasked)

    def conclusion(self, origin: Origin, arrived: Arrived, seconds: float, *, bridging: bool) -> str:
        why = f" after {duration(self.after_seconds)} without a cell" if self.after_seconds else ""
        parts = [
            f"Parked{why}: the worker on {summary.place(origin.state.target)} has stopped",
            f"The next cell brings back {summary.amount(arrived.reports)}",
            *summary.details(arrived.reports),
            *arrived.remarks,
        ]
        if late := origin.process.status.pending:
            parts.append(f"The next worker starts with what came too late for this one: {some(late)}")
        if origin.held_by_host:
            parts.append(
                f"The host kernel still holds a runtime ({some(origin.held_by_host)}) until it restarts"
            )
        return summary.sentences(*parts)

    def failure(self, error: BaseException, afterwards: str) -> str:
        return describe(error) if self.is_unasked else super().failure(error, afterwards)


@dataclass(frozen=True)
class WakePlan(SwitchPlan):
    replaces_caveats: ClassVar[bool] = False

    @property
    def activity(self) -> Activity:
        return Activity.WAKE

    @property
    def verb(self) -> str:
        return "wake"

    @property
    def attempt(self) -> str:
        return f"wake on {self.request.spec}"

    def destination(self, origin: Origin, context: Context) -> Destination:
        return NewWorker(self.request, replace(context, is_choice=False))

    def carry_out(self, origin: Origin, destination: Destination) -> Outcome:
        assert isinstance(origin.state, Parked)
        if why := _why_taken(origin.state, destination):
            return Failed(DeviceError(why), origin.state)
        return super().carry_out(origin, destination)

    def conclusion(self, origin: Origin, arrived: Arrived, seconds: float, *, bridging: bool) -> str:
        parked, state = origin.state, arrived.state
        assert isinstance(parked, Parked) and isinstance(state, Running)
        opening = (
            f"Woke after {duration(time.time() - parked.since - seconds)} parked, with "
            f"{summary.amount(arrived.reports)} on {state.target.label} "
            f"(worker {state.worker.pid}, {seconds:.1f} s)"
        )
        news = [_without_repeats(report, parked.snapshot.saved.report) for report in arrived.reports]
        return summary.sentences(opening, *summary.details(news), *arrived.remarks)


def _why_taken(parked: Parked, destination: Destination) -> str | None:
    """Say why the card cannot take the notebook now, if so.

    Loading would fail too, but would blame the variables.
    """
    target, nbytes = parked.target, parked.snapshot.saved.size
    cards = [] if target.kernel else inventory.cards_of(target, destination.preferences, wait=True)
    holders = some(f"process {process.pid}" for card in cards for process in card.processes)
    if any(card.exclusive and card.processes for card in cards):
        return f"the card takes one process at a time, and {holders} has it now"
    free = [card.memory_free for card in cards if card.memory_free is not None]
    if free and sum(free) < (needed := nbytes.on_device):
        taken = f" (in use by {holders})" if holders else ""
        return f"it needs {size(needed)} or more on the card, and {size(sum(free))} is free now{taken}"
    return None


def _without_repeats(report: Report, told: Report | None) -> Report:
    """Return the report without what parking has said already."""
    if told is None:
        return report
    return msgspec.structs.replace(
        report,
        left={path: why for path, why in report.left.items() if path not in told.left},
        lost_state={label: why for label, why in report.lost_state.items() if label not in told.lost_state},
        remarks={opening: names for opening, names in report.remarks.items() if opening not in told.remarks},
    )
