"""The commands that save, load, checkpoint and park a notebook, whether typed, clicked or timed."""

import contextlib
from dataclasses import replace
from pathlib import Path

from ...core.errors import DeviceError, Refused, describe
from ...core.status import Place
from ...core.text import and_then, duration
from ...selection.commands import (
    LoadFrom,
    Park,
    Recover,
    Restart,
    SaveTo,
    SetAutosave,
    SetIdle,
    ShowSaves,
    StorageCommand,
)
from ...selection.request import Request, request_for
from ...worker.requests.parking import ListObstacles
from ..session import requests
from ..session.progress import Output
from ..session.session import Session
from ..session.states import InHost, InSnapshot, Lost, Parked, Running, Stranded
from . import owners, save_paths
from .checkpoints import WITHOUT_LIMIT, Skipped
from .listing import listing
from .load_plan import LoadPlan, OpenedSave, opened
from .notebook_place import CHECKPOINTS
from .offers import Offer
from .parking import ParkPlan, WakePlan
from .save_plan import SavePlan
from .series import Series
from .state import Storage


class StorageCommands:
    """Turns each command into a plan for the session, or a change of `Storage`. It has no state itself."""

    def __init__(self, session: Session, storage: Storage) -> None:
        self._session, self.storage = session, storage

    @property
    def _env(self) -> dict[str, str]:
        return self._session.process.preferences.worker_env()

    @property
    def _working_folder(self) -> Path:
        """The folder that a relative path starts in. Saves are on the notebook's own machine."""
        worker = self._session.worker
        folder = self._session.process.folder if worker is None or worker.shares_files else None
        return Path(folder or self.storage.place.started_in)

    def carry_out(self, command: StorageCommand, output: Output, place: Place | None = None) -> None:
        """Carry out the command and wait for it. Raise DeviceError if it fails."""
        self._session.refresh()
        match command:
            case SaveTo():
                self._save(command, output)
            case LoadFrom():
                path = save_paths.to_load(command.path, self.storage.place, self._env, self._working_folder)
                self._load(command, path, output, place)
            case Recover():
                self._recover(command, output, place)
            case Park():
                self._park(command, output)
            case SetAutosave(on):
                output.conclude(self._set_autosave(on))
            case SetIdle(seconds):
                output.conclude(self._set_idle(seconds))
            case ShowSaves():
                output.display(listing(self.storage.place, self._env, self.storage.checkpoints.series))
        self._session.show_status()

    # Saves.

    def _save(self, command: SaveTo, output: Output) -> None:
        session = self._session
        path = save_paths.to_write(command.path, self.storage.place, self._env, self._working_folder)
        if isinstance(session.state, Stranded):
            raise Refused("Cannot save: the variables are in a snapshot. Load them first, with: %device cpu")
        is_shared = not (command.path or self.storage.place.notebook())
        shared = (
            "This kernel has not been told its notebook, so all such kernels in this folder share that file"
        )
        stamp = self.storage.stamp(session.state, session.process)
        plan = SavePlan(command, command.request, path=path, stamp=stamp, remarks=[shared] * is_shared)
        session.go(plan, output, None)

    def _recover(self, command: Recover, output: Output, place: Place | None) -> None:
        checkpoints = self.storage.checkpoints
        checkpoints.wait()
        path = self.storage.checkpoint_to_recover(self._env)
        if path is None:
            turn_on = "To have one next time, run: %device autosave on"
            advice = save_paths.SEE_LIST if checkpoints.is_on else turn_on
            raise Refused(f"Cannot recover: this notebook has no checkpoint. {advice}")
        self._load(command, path, output, place)
        self.storage.set_default_autosave(on=True)  # it was on when the work was lost

    def _load(self, command: LoadFrom | Recover, path: Path, output: Output, place: Place | None) -> None:
        session, storage = self._session, self.storage
        name = "the checkpoint" if isinstance(command, Recover) else str(path)
        storage.checkpoints.wait()
        with contextlib.ExitStack() as stack:
            try:
                save = stack.enter_context(
                    opened(path, lambda done: output.step("checking", f"Checking: {done}\u2026"))
                )
            except (DeviceError, OSError, KeyboardInterrupt) as error:
                cause = "it was interrupted" if isinstance(error, KeyboardInterrupt) else describe(error)
                raise Refused(
                    f"Cannot load {path}: {and_then(cause, 'Nothing has changed.')} {save_paths.SEE_LIST}"
                ) from None
            series = Series.at(path.parent)
            offer = Offer(series, save.about, save.file.nbytes) if series else None
            remarks = [offer.cells] if offer and offer.series.cells_since(save.about.time) else []
            own_series = storage.checkpoints.series
            if own_series and own_series != series and own_series.newest():
                remarks.append(f"The checkpoint from before this stays in {own_series.folder}")
            if session.is_parked and not command.request.fresh and self._replaces_only_some(save):
                self.wake(output)  # only a process can see what its variables share
            plan = self._load_plan(command, save, name, remarks, offer.about_others() if offer else "")
            takes_over_clean_up = not (plan.other_owner or plan.is_own)
            if takes_over_clean_up:
                owners.claim(save.about)  # first, since another kernel may be loading it too
            session.go(plan, output, place)
        storage.note_load(save.file.index, series, takes_over_clean_up=takes_over_clean_up)

    def _replaces_only_some(self, save: OpenedSave) -> bool:
        present, saved = set(LoadPlan.variables_of(self._session.origin)), set(save.manifest.variables)
        return bool(present & saved and present - saved)

    def _load_plan(
        self, command: LoadFrom | Recover, save: OpenedSave, name: str, remarks: list[str], offers: str
    ) -> LoadPlan:
        session, target, device = self._session, self._session.state.target, save.about.device
        request = requests.request_of(Restart(command.request), target, session.process)
        is_undecided, advice = not (target and target.is_selected), ""
        if is_undecided and isinstance(command, Recover) and device and not request_for(device).kernel:
            typed = command.request
            request = replace(
                request_for(device),
                drop=typed.drop,
                keep=typed.keep,
                fresh=typed.fresh,
                no_setup=typed.no_setup,
            )
        if is_undecided and (device or save.manifest.source.named) != "cpu":
            advice = "\nFor another device than it was saved on, select that first, as in: %device cpu"
        is_own = self.storage.is_own(save.about)
        return LoadPlan(
            command,
            request,
            save=save,
            name=name,
            present=LoadPlan.variables_of(session.origin),
            is_own=is_own,
            other_owner=None if is_own else owners.other_owner(save.about),
            advice=advice,
            remarks=remarks,
            offers=offers,
        )

    # Checkpoints.

    def offer_earlier_checkpoint(self) -> None:
        self.storage.offer_earlier_checkpoint(self._env)

    def follow_setting(self, autosave: bool) -> None:
        """Follow the front end's setting, which is for every notebook."""
        self.storage.set_default_autosave(on=autosave)
        self._session.show_status()

    def _set_autosave(self, on: bool | None) -> str:
        checkpoints = self.storage.checkpoints
        if on is not None:
            self.storage.choose_autosave(on=on)
        if not checkpoints.is_on:
            return "Autosave is off." + (
                " Its last checkpoint stays; see %device saves." if checkpoints.last else ""
            )
        return "Autosave is on: checkpoints are written between cells. After a crash, run: %device recover"

    def checkpoint(self, seconds: float | None = None) -> None:
        """Write a checkpoint if there is anything to store. `seconds` is as for `Checkpoints.write`."""
        session, checkpoints = self._session, self.storage.checkpoints
        if isinstance(session.state, InSnapshot):
            checkpoints.skip(checkpoints.why_none)
        elif isinstance(session.state, Lost) or not (names := session.names()):
            checkpoints.skip(Skipped.NO_DATA)
        elif session.has_failed_runtime:
            checkpoints.skip(Skipped.RUNTIME_FAILED)
        else:
            stamp = self.storage.stamp(session.state, session.process)
            try:
                folder = self.storage.place.folder(self._env, create=True)
            except OSError as error:
                checkpoints.skip(f"it cannot be written ({error.strerror})")
            except Refused as error:
                checkpoints.skip(describe(error))
            else:
                checkpoints.write(session.origin, folder / CHECKPOINTS, stamp, names, seconds)
        session.show_status()

    # Parking.

    def _set_idle(self, seconds: float | None) -> str:
        if seconds is not None:
            self.storage.choose_idle(seconds)
        if not (limit := self.storage.idle_seconds(self._env)):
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
        self.storage.checkpoints.wait()
        if self.storage.checkpoints.is_behind:  # the snapshot ends with the kernel
            try:
                self.checkpoint(WITHOUT_LIMIT if after_seconds is None else None)
            except KeyboardInterrupt:
                raise Refused("Cannot park: it was interrupted. Nothing has changed.") from None
            self.storage.checkpoints.join()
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
