"""Keeping a notebook for later: the commands, and what the idle timer calls."""

from ...core.errors import Refused, describe
from ...core.status import Place
from ...core.text import duration
from ...selection.commands import (
    Keeping,
    LoadFrom,
    Park,
    Recover,
    Restart,
    SaveTo,
    SetAutosave,
    SetIdle,
    ShowSaves,
)
from ...selection.request import Request
from ...worker.requests.keeping import ListObstacles
from ..stored.listing import listing
from ..stored.offers import Offer
from ..stored.place import CHECKPOINTS
from . import requests
from .checkpoints import NOTHING_YET, RUNTIME_FAILED, WITHOUT_LIMIT
from .parking import ParkPlan, WakePlan
from .progress import Output
from .save_commands import SaveCommands
from .session import Session
from .states import InHost, Lost, Parked, Running


class Keep:
    def __init__(self, session: Session) -> None:
        self._session, self._keeper = session, session.keeper

    @property
    def _env(self) -> dict[str, str]:
        return self._session.process.preferences.worker_env()

    def carry_out(self, command: Keeping, output: Output, place: Place | None = None) -> None:
        """It blocks, and raises DeviceError if it fails."""
        self._session.refresh()
        saves = SaveCommands(self._session, self.wake)
        match command:
            case SaveTo():
                saves.save(command, output)
            case LoadFrom():
                saves.load(command, output, place)
            case Recover():
                saves.recover(command, output, place)
            case Park():
                self._park(command, output)
            case SetAutosave(on):
                output.conclude(self._set_autosave(on))
            case SetIdle(seconds):
                output.conclude(self._set_idle(seconds))
            case ShowSaves():
                output.display(listing(self._keeper.place, self._env, self._keeper.checkpoints.series))
        self._session.show_status()

    # Checkpoints.

    def offer_earlier_checkpoint(self) -> None:
        """That of a kernel which has ended."""
        offer = Offer.of_earlier_kernel(self._keeper.place.folder(self._env) / CHECKPOINTS)
        if offer and not (self._keeper.offer or self._keeper.has_loaded):
            self._keeper.make_offer(offer, "Earlier work")

    def follow_setting(self, autosave: bool) -> None:
        """The front end's, for every notebook."""
        if not self._keeper.has_chosen_autosave:
            self._keeper.checkpoints.is_on = autosave
            self._session.show_status()

    def _set_autosave(self, on: bool | None) -> str:
        checkpoints = self._keeper.checkpoints
        if on is not None:
            checkpoints.is_on, self._keeper.has_chosen_autosave = on, True
            checkpoints.note_change()
        if not checkpoints.is_on:
            return "Autosave is off." + (
                " Its last checkpoint stays; see %device saves." if checkpoints.last else ""
            )
        return "Autosave is on: checkpoints are written between cells. After a crash, run: %device recover"

    def checkpoint(self, seconds: float | None = None) -> None:
        """Write a checkpoint if there is anything to keep. `seconds` is as for `Checkpoints.write`."""
        session, checkpoints = self._session, self._keeper.checkpoints
        if isinstance(session.state, Parked):
            checkpoints.skip(checkpoints.fault)
        elif isinstance(session.state, Lost) or not (names := session.names()):
            checkpoints.skip(NOTHING_YET)
        elif session.has_failed_runtime:
            checkpoints.skip(RUNTIME_FAILED)
        else:
            stamp = self._keeper.stamp(session.state, session.process)
            try:
                folder = self._keeper.place.folder(self._env, create=True)
            except OSError as error:
                checkpoints.skip(f"it cannot be written ({error.strerror})")
            except Refused as error:
                checkpoints.skip(describe(error))
            else:
                checkpoints.write(session.origin, folder / CHECKPOINTS, stamp, names, seconds)
        session.show_status()

    # Parking.

    def _set_idle(self, seconds: float | None) -> str:
        keeper = self._keeper
        if seconds is not None:
            keeper.chosen_idle, keeper.why_not_parked = seconds, None
        if not (limit := keeper.idle_seconds(self._env)):
            return "The notebook does not park by itself. To change that, run: %device idle 30m"
        later = " That needs a worker, so select a device." if isinstance(self._session.state, InHost) else ""
        return f"It parks after {duration(limit)} without a cell, unless that loses or stops anything.{later}"

    def _park(self, command: Park, output: Output, after_seconds: float | None = None) -> None:
        session = self._session
        if isinstance(session.state, InHost):
            raise Refused(
                "Cannot park: cells run in the host kernel, which cannot stop. "
                "Move them to a worker first, with a device or with: %device restart"
            )
        if not isinstance(session.state, Running):
            output.conclude(
                "Already parked." if session.is_parked else "There is no worker that holds a device."
            )
            return
        self._keeper.checkpoints.wait()
        if self._keeper.checkpoints.is_behind:  # the snapshot ends with the kernel
            try:
                self.checkpoint(WITHOUT_LIMIT if after_seconds is None else None)
            except KeyboardInterrupt:
                raise Refused("Cannot park: it was interrupted. Nothing has changed.") from None
            self._keeper.checkpoints.join()
        session.go(ParkPlan(command, command.request, after_seconds=after_seconds), output, None)

    def obstacles_to_parking(self) -> list[str]:
        return self._session.executor.ask(ListObstacles())

    def park_unasked(self, after_seconds: float, output: Output) -> None:
        self._session.refresh()
        self._park(Park(Request()), output, after_seconds)

    def wake(self, output: Output) -> None:
        session = self._session
        if isinstance(session.state, Parked):
            request = requests.repeat(session.state.target, session.process)
            session.go(WakePlan(Restart(Request()), request), output, None)
