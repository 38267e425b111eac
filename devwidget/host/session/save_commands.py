"""From `save`, `load` and `recover` to the file that each means, and to its plan."""

import contextlib
import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from ...carry.snapshot.file.format import SUFFIX
from ...core.errors import DeviceError, Refused, describe
from ...core.status import Place
from ...core.text import and_then
from ...selection.commands import (
    LoadFrom,
    Recover,
    Restart,
    SaveTo,
)
from ...selection.request import request_for
from ..stored import owners
from ..stored.offers import Offer
from ..stored.place import CHECKPOINTS, SAVE, expanded
from ..stored.series import Series, all_in
from . import requests
from .progress import Output
from .saving import LoadPlan, OpenedSave, SavePlan, opened
from .session import Session
from .states import Stranded

_SEE_LIST = "To see what is stored, run: %device saves"


class SaveCommands:
    def __init__(self, session: Session, wake: Callable[[Output], None]) -> None:
        self._session, self._keeper, self._wake = session, session.keeper, wake

    @property
    def _env(self) -> dict[str, str]:
        return self._session.process.preferences.worker_env()

    def _path(self, typed: str, *, to_write: bool) -> Path:
        """A folder stands for this notebook's file in it. Saves are on the notebook's own machine."""
        if not typed:
            try:
                return self._keeper.place.folder(self._env, create=to_write) / SAVE
            except OSError as error:
                raise Refused(
                    f"Cannot use the notebook's folder {error.filename}: {error.strerror}. "
                    "For another, run: %env DEVWIDGET_SAVES=FOLDER"
                ) from None
        if "\0" in typed or "://" in typed:
            raise Refused(
                f"{typed!r} is not a path on this machine. Mount that storage, and name its folder."
            )
        worker, place = self._session.worker, self._keeper.place
        folder = self._session.process.folder if worker is None or worker.shares_files else None
        base = Path(folder or place.started_in)
        # A dollar sign may be part of a name.
        is_literal = "$" in typed and not to_write and os.path.isfile(base / typed)
        path = Path(os.path.realpath(base / (typed if is_literal else expanded(typed, self._env))))
        return (
            path / f"{place.name}{SUFFIX}" if os.path.isdir(path) or typed.endswith(("/", os.sep)) else path
        )

    def _path_to_load(self, typed: str) -> Path:
        path = self._path(typed, to_write=False)
        if os.path.lexists(path):
            return path
        if (series := Series.at(path.parent)) and (checkpoint := series.newest()):
            return checkpoint
        missing = f"there is no file {path}" if typed else "this notebook has no save of its own"
        raise Refused(f"Cannot load: {missing}. {_SEE_LIST}")

    def save(self, command: SaveTo, output: Output) -> None:
        session, path = self._session, self._path(command.path, to_write=True)
        if isinstance(session.state, Stranded):
            raise Refused("Cannot save: the variables are in a snapshot. Load them first, with: %device cpu")
        is_shared = not (command.path or self._keeper.place.notebook())
        shared = (
            "This kernel has not been told its notebook, so all such kernels in this folder share that file"
        )
        stamp = self._keeper.stamp(session.state, session.process)
        plan = SavePlan(command, command.request, path=path, stamp=stamp, remarks=[shared] * is_shared)
        session.go(plan, output, None)

    def recover(self, command: Recover, output: Output, place: Place | None) -> None:
        keeper = self._keeper
        keeper.checkpoints.wait()
        parent = keeper.place.folder(self._env) / CHECKPOINTS
        stored = sorted(all_in(parent), key=lambda series: bool(series.is_running()))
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

    def load(self, command: LoadFrom, output: Output, place: Place | None) -> None:
        self._load(command, self._path_to_load(command.path), output, place)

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
            series = Series.at(path.parent)
            offer = Offer(series, save.about, save.file.nbytes) if series else None
            remarks = [offer.cells] if offer and offer.series.cells_since(save.about.time) else []
            own = keeper.checkpoints.series
            if own and own != series and own.newest():
                remarks.append(f"The checkpoint from before this stays in {own.folder}")
            if session.is_parked and not command.request.fresh and self._keeps_and_replaces(save):
                self._wake(output)  # only a process can see what its variables share
            plan = self._load_plan(command, save, name, remarks, offer.about_others() if offer else "")
            takes_over_clean_up = not (plan.other_owner or plan.is_own)
            if takes_over_clean_up:
                owners.claim(save.about)  # first, since another kernel may be loading it too
            session.go(plan, output, place)
        if own != series:
            keeper.checkpoints.set_aside()
        keeper.has_loaded = True
        if takes_over_clean_up:
            keeper.own_kernels += [save.about.kernel, *save.about.earlier_kernels]
        keeper.checkpoints.note_change()
        if offer and not offer.series.is_running():
            offer.series.note_recovery()
            keeper.checkpoints.note_recovery(offer.series, save.file.index)
        keeper.make_offer(
            keeper.offer if keeper.offer and keeper.offer.about.time > save.about.time else None
        )

    def _keeps_and_replaces(self, save: OpenedSave) -> bool:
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
        is_own = save.about.kernel in self._keeper.own_kernels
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
