"""The commands that save, load, recover and park, and those that have it done while the notebook is idle."""

import contextlib
import os
import shlex
import time
from dataclasses import replace
from pathlib import Path

from ...carry.saves.format import SUFFIX
from ...carry.saves.reader import index_of
from ...core.errors import DeviceError, Refused, describe
from ...core.status import Place
from ...core.text import MimeBundle, and_then, duration, size, table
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
from ...selection.request import Request, request_for
from ...worker.requests.keeping import ListObstacles
from ..stored.series import KEPT_DAYS, KEPT_SERIES, Series, all_in, expire
from . import requests
from .checkpoints import Offer
from .keeper import NOTHING_YET, RUNTIME_FAILED
from .parking import ParkPlan, WakePlan
from .progress import Output
from .saving import LoadPlan, OpenedSave, SavePlan, opened
from .session import Session
from .states import InHost, Lost, Parked, Running, Stranded

_SEE_LIST = "To see what is stored, run: %device saves"


class Keep:
    def __init__(self, session: Session) -> None:
        self._session, self._keeper = session, session.keeper

    def carry_out(self, command: Keeping, output: Output, place: Place | None = None) -> None:
        """It blocks, and raises DeviceError if it fails."""
        self._session.refresh()
        match command:
            case SaveTo():
                self._save(command, output)
            case LoadFrom():
                self._load(command, self._path_to_load(command.path), output, place)
            case Recover():
                self._recover(command, output, place)
            case Park():
                self._park(command, output)
            case SetAutosave(on):
                output.conclude(self._set_autosave(on))
            case SetIdle(seconds):
                output.conclude(self._set_idle(seconds))
            case ShowSaves():
                output.publish("display_data", {"data": self._listing(), "metadata": {}, "transient": {}})
        self._session.show_status()

    # Saves.

    @property
    def _env(self) -> dict[str, str]:
        return self._session.process.preferences.worker_env()

    @property
    def _own_save(self) -> Path:
        return self._keeper.place.folder(self._env) / f"save{SUFFIX}"

    def _path(self, typed: str) -> Path:
        """A folder stands for this notebook's file in it. Saves are on the notebook's own machine."""
        if not typed:
            return self._own_save
        if "\0" in typed or "://" in typed:
            raise Refused(
                f"{typed!r} is not a path on this machine. Mount that storage, and name its folder."
            )
        worker, place = self._session.worker, self._keeper.place
        folder = self._session.process.folder if worker is None or worker.shares_files else None
        path = Path(os.path.realpath(Path(folder or place.started_in, os.path.expanduser(typed))))
        return path / f"{place.name}{SUFFIX}" if os.path.isdir(path) or typed.endswith(os.sep) else path

    def _path_to_load(self, typed: str) -> Path:
        path = self._path(typed)
        if os.path.lexists(path):
            return path
        if (series := Series.at(path.parent)) and (checkpoint := series.newest()):
            return checkpoint
        missing = f"there is no file {path}" if typed else "this notebook has no save of its own"
        raise Refused(f"Cannot load: {missing}. {_SEE_LIST}")

    def _save(self, command: SaveTo, output: Output) -> None:
        session, path = self._session, self._path(command.path)
        if isinstance(session.state, Stranded):
            raise Refused("Cannot save: the variables are in a snapshot. Load them first, with: %device cpu")
        is_shared = not (command.path or self._keeper.place.notebook)
        shared = (
            "This kernel has not been told its notebook, so all such kernels in this folder share that file"
        )
        stamp = self._keeper.stamp(session.state, session.process)
        plan = SavePlan(command, command.request, path=path, stamp=stamp, remarks=[shared] * is_shared)
        session.go(plan, output, None)

    def _recover(self, command: Recover, output: Output, place: Place | None) -> None:
        keeper = self._keeper
        keeper.checkpoints.wait()
        stored = sorted(all_in(keeper.place.checkpoints(self._env)), key=lambda one: bool(one.is_running()))
        candidates = (keeper.offer and keeper.offer.series, keeper.checkpoints.series, *stored)
        found = next((path for series in candidates if series and (path := series.newest())), None)
        if found is None:
            advice = (
                _SEE_LIST if keeper.checkpoints.is_on else "To have one next time, run: %device autosave on"
            )
            raise Refused(f"Cannot recover: this notebook has no checkpoint. {advice}")
        self._load(command, found, output, place)
        if not keeper.has_chosen_autosave:  # it was on when the work was lost
            keeper.checkpoints.is_on = True

    def _load(self, command: LoadFrom | Recover, path: Path, output: Output, place: Place | None) -> None:
        session, keeper = self._session, self._keeper
        name = "the checkpoint" if isinstance(command, Recover) else str(path)
        keeper.checkpoints.wait()
        with contextlib.ExitStack() as stack:
            try:
                save = stack.enter_context(
                    opened(path, lambda done: output.step("checking", f"Checking: {done}\u2026"))
                )
            except (DeviceError, OSError, KeyboardInterrupt) as error:
                cause = "it was interrupted" if isinstance(error, KeyboardInterrupt) else describe(error)
                raise Refused(
                    f"Cannot load {path}: {and_then(cause, 'Nothing has changed.')} {_SEE_LIST}"
                ) from None
            offer = Offer(series, save.about) if (series := Series.at(path.parent)) else None
            session.go(self._load_plan(command, save, name, [offer.cells] if offer else []), output, place)
        keeper.own_kernels.append(save.about.kernel)
        keeper.checkpoints.note_change()
        if offer and not offer.series.is_running():
            keeper.checkpoints.note_recovery(offer.series, save.file.index)
        if offer and keeper.offer and offer.series == keeper.offer.series:
            keeper.make_offer(None)

    def _load_plan(
        self, command: LoadFrom | Recover, save: OpenedSave, name: str, remarks: list[str]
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
        return LoadPlan(
            command,
            request,
            save=save,
            name=name,
            present=LoadPlan.variables_of(session.origin),
            is_own=save.about.kernel in self._keeper.own_kernels,
            advice=advice,
            remarks=remarks,
        )

    def _listing(self) -> MimeBundle:
        keeper, folder, rows = self._keeper, self._keeper.place.folder(self._env), []
        expire(folder.parent)
        found = [("save", self._own_save, self._own_save)] if self._own_save.exists() else []
        for series in all_in(keeper.place.checkpoints(self._env)):
            whose = (
                "this"
                if series == keeper.checkpoints.series
                else "a running"
                if series.is_running()
                else "an earlier"
            )
            found += [
                (f"checkpoint of {whose} kernel", series.folder, path) for path in [series.newest()] if path
            ]
        for what, shown, path in found:
            index, nbytes = index_of(path), Series(shown).nbytes() or os.path.getsize(path)
            about = index and index.about
            facts = (
                [f"{duration(time.time() - about.time)} ago", str(about.cell)]
                if about
                else ["unreadable", ""]
            )
            rows.append([what, *facts, size(nbytes), str(shown)])
        if not rows:
            return table(
                [], [], "Nothing is stored for this notebook. Run: %device save, or %device autosave on"
            )
        below = (
            "To load one, run: %device load PATH\n"
            f"Of earlier kernels, the last {KEPT_SERIES} checkpoints are kept for {KEPT_DAYS} days.\n"
            f"To delete one, remove its path. To delete all, run: !rm -r {shlex.quote(str(folder))}"
        )
        return table(["Stored", "Written", "After cell", "Size", "Path"], rows, below=below)

    # Checkpoints.

    def offer_earlier_checkpoint(self) -> None:
        """That of a kernel which has ended."""
        offer = Offer.of_earlier_kernel(self._keeper.place.checkpoints(self._env))
        if offer and not (self._keeper.offer or len(self._keeper.own_kernels) > 1):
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
        return "Autosave is on: checkpoints are written while idle. After a crash, run: %device recover"

    def checkpoint(self, *, at_once: bool = False) -> None:
        session, checkpoints = self._session, self._keeper.checkpoints
        if isinstance(session.state, Parked):
            checkpoints.skip(checkpoints.fault)
        elif isinstance(session.state, Lost) or not session.has_variables():
            checkpoints.skip(NOTHING_YET)
        elif session.has_failed_runtime:
            checkpoints.skip(RUNTIME_FAILED)
        else:
            parent, stamp = (
                self._keeper.place.checkpoints(self._env),
                self._keeper.stamp(session.state, session.process),
            )
            checkpoints.write(session.origin, parent, stamp, at_once=at_once)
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
            output.conclude("There is no worker, so the notebook holds no device.")
            return
        self._keeper.checkpoints.wait()
        if self._keeper.checkpoints.is_behind:  # the snapshot ends with the kernel
            self.checkpoint(at_once=True)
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
