"""The plan of `%device load` and `%device recover`."""

import contextlib
import os
import time
from collections.abc import Callable, Iterator
from dataclasses import KW_ONLY, dataclass, replace
from pathlib import Path
from typing import ClassVar

from ... import frameworks
from ...carry.lasting import mapped_files
from ...carry.setup import Setup
from ...carry.snapshot.file.format import About
from ...carry.snapshot.file.reader import SaveFile
from ...carry.snapshot.format import Manifest, read_manifest
from ...carry.snapshot.spool import Size
from ...core import environment, interrupts
from ...core.errors import DeviceError, UnmovableVariables, WorkerDied
from ...core.modules import IN_EVERY_WORKER
from ...core.text import duration, plural, size, some
from ...selection import inventory
from ...selection.commands import Recover
from ...selection.preferences import Preferences
from ...worker.requests.loading import FindOldCopies, FinishLoad, OldCopies
from ...worker.requests.outgoing import Saved
from ...worker.requests.queries import ListVariables
from ..session import summary
from ..session.destinations import Context, Destination, NewWorker
from ..session.move import Arrived, Failed, Origin, Overlay
from ..session.plan import Outcome
from ..session.states import Running, StoredSnapshot
from ..session.switch_plan import SwitchPlan
from ..view import Activity
from . import saved_settings


@dataclass(frozen=True)
class OpenedSave:
    file: SaveFile
    manifest: Manifest
    setup: Setup

    @property
    def about(self) -> About:
        return self.file.index.about


@contextlib.contextmanager
def opened(path: Path, show: Callable[[str], None]) -> Iterator[OpenedSave]:
    """Open a save, and raise before anything in it runs unless all of it is whole.

    `show` hears how far the check is.
    """
    with contextlib.closing(SaveFile(str(path))) as file:
        with interrupts.raised():
            file.verify(lambda done: show(f"{size(done)} of {size(file.nbytes)}"))
            manifest, _ = read_manifest(file)
        if not (manifest.setup and manifest.setup.is_saved):
            raise DeviceError("it does not hold a notebook")
        yield OpenedSave(file, manifest, manifest.setup)


class WouldBeParted(UnmovableVariables):
    """Variables that a load would keep hold parts of those that it would replace."""

    def __init__(self, holders: dict[str, str]) -> None:
        super().__init__({name: f"it holds a part of {owner}" for name, owner in holders.items()})
        self.replaced = list(dict.fromkeys(holders.values()))


@dataclass(frozen=True)
class LoadPlan(SwitchPlan):
    """Moves the notebook to a new worker, with a save laid over it."""

    _: KW_ONLY
    save: OpenedSave
    name: str
    """What messages call the save."""
    present: list[str]
    """The notebook's variables."""
    is_own: bool
    other_owner: str | None
    """The kernel that has the clean-up of the save's objects, unless this one is to."""
    advice: str
    remarks: list[str]
    offers: str
    """Lines on the other checkpoints, if the save is a checkpoint."""
    gives_up_on_loss: ClassVar[bool] = False

    @staticmethod
    def variables_of(origin: Origin) -> list[str]:
        live = origin.executor.ask(ListVariables()) if origin.executor else []
        return list(dict.fromkeys([*(origin.snapshot.saved.variables if origin.snapshot else ()), *live]))

    @property
    def activity(self) -> Activity:
        return Activity.RECOVER if isinstance(self.command, Recover) else Activity.LOAD

    @property
    def verb(self) -> str:
        return self.command.word

    @property
    def attempt(self) -> str:
        return f"{self.verb} {self.name}"

    @property
    def replaced(self) -> list[str]:
        whole = set(self.save.manifest.variables) - self.save.manifest.notes.left.keys()
        return [name for name in self.present if name in whole]

    def _preferences(self, origin: Origin) -> Preferences:
        saved, is_foreign = self.save.about.settings, self.save.setup.path.is_foreign
        return saved_settings.laid_over(origin.process.preferences, saved, is_foreign=is_foreign)

    def destination(self, origin: Origin, context: Context) -> Destination:
        folder = self.save.about.settings.folder
        folder = folder if folder and (self.request.kernel or os.path.isdir(folder)) else context.folder
        context = replace(context, preferences=self._preferences(origin), folder=folder, is_choice=False)
        return NewWorker(self.request, context)

    def carry_out(self, origin: Origin, destination: Destination) -> Outcome:
        file, manifest, setup = self.save.file, self.save.manifest, self.save.setup
        snapshot = StoredSnapshot(
            file,
            Saved(
                file.path,
                Size(file.nbytes, 0),
                setup,
                manifest.variables,
                manifest.path_roots,
                manifest.owners,
                libraries=[name for name in setup.modules if name.partition(".")[0] not in IN_EVERY_WORKER],
            ),
        )
        skipped = [] if self.request.fresh else [name for name in self.present if name in manifest.notes.left]
        in_use = [name for name in frameworks.ADAPTERS if name in setup.modules]
        overlay = Overlay(snapshot, file.identity, self.replaced, skipped, self.is_own, in_use)
        try:
            old = self._old_copies(origin)
        except (DeviceError, KeyboardInterrupt) as error:
            return Failed(error, origin.state)
        outcome = super().carry_out(replace(origin, overlay=overlay), destination)
        if isinstance(outcome, Arrived) and isinstance(outcome.state, Running):
            finish = FinishLoad(manifest.variables, list(manifest.modules), self.other_owner, old.widgets)
            with contextlib.suppress(WorkerDied):  # the session hears of it
                show = destination.context.progress.show
                outcome.remarks.extend(outcome.state.worker.ask(finish, listener=show))
        return outcome

    def _old_copies(self, origin: Origin) -> OldCopies:
        """Find what would be left with the old copy of a replaced object. Raise if that is a variable."""
        if self.request.fresh or origin.executor is None:
            return OldCopies({}, [])
        with interrupts.raised():
            in_modules = [entry.name for entry in self.save.manifest.entries if entry.module]
            old_copies = origin.executor.ask(
                FindOldCopies(self.replaced, in_modules, list(self.request.drop))
            )
        if old_copies.holders:
            raise WouldBeParted(old_copies.holders)
        return old_copies

    def conclusion(self, origin: Origin, arrived: Arrived, seconds: float, *, bridging: bool) -> str:
        state, about, replaced = arrived.state, self.save.about, self.replaced
        assert isinstance(state, Running)
        verb, age = "Recovered" if isinstance(self.command, Recover) else "Loaded", time.time() - about.time
        gone = {*replaced, *self.request.drop}
        untouched = [name for name in self.present if name not in gone]
        lists = {
            "Replaced": replaced,
            "Gone, with --fresh" if self.request.fresh else "Kept as they were": untouched,
            **self._changed_settings(origin),
        }
        text = summary.sentences(
            f"{verb} {summary.amount(arrived.reports[-1:])} from {self.name}, written {duration(age)} ago "
            f"after cell {about.cell}",
            f"{summary.now_on(state.target)} (worker {state.worker.pid}, {seconds:.1f} s)",
            *(f"{opening}: {some(names, 40)}" for opening, names in lists.items() if names),
            *summary.details(arrived.reports),
            *summary.about_device(state.target, bridging=bridging),
            *arrived.remarks,
            *self._differences(state, origin.process.preferences),
            *self.remarks,
        )
        return text + self.offers

    def _changed_settings(self, origin: Origin) -> dict[str, list[str]]:
        before, now = origin.process.preferences.worker_env(), self._preferences(origin).worker_env()
        secrets = self.save.about.settings.secrets
        return {
            "Environment variables from the save": sorted(environment.difference(before, now)),
            "Not set, since a save leaves out secrets": [name for name in secrets if name not in now],
        }

    def _differences(self, state: Running, preferences: Preferences) -> Iterator[str]:
        about, files = self.save.about, (module.file for module in self.save.manifest.modules.values())
        if about.settings.folder and not (state.target.kernel or os.path.isdir(about.settings.folder)):
            yield f"Its working folder {about.settings.folder} does not exist here"
        if edited := [
            file for file in files if file and os.path.exists(file) and os.path.getmtime(file) > about.time
        ]:
            yield f"As they were saved, although their files are newer (reload them for that): {some(edited)}"
        if written := state.worker.shares_files and list(mapped_files.changed(about.mapped_files)):
            yield f"Changed since, so what is mapped from them has the new values: {some(written)}"
        if about.device and about.device != "cpu" and not state.target.is_selected:
            yield f"It was saved on {about.device}, and %device {about.device} goes back there"
            yield from filter(None, [inventory.caution(about.device, preferences)])

    def failure(self, error: BaseException, afterwards: str) -> str:
        if not isinstance(error, WouldBeParted):
            return super().failure(error, afterwards + self.advice)
        names, them = list(error.reasons), "it" if len(error.reasons) == 1 else "them"
        reasons = "".join(f"\n  {name}: {why}" for name, why in error.reasons.items())
        return (
            f"Cannot {self.attempt}: {plural(len(names), 'variable')} would go on with the old copy of what "
            f"the save replaces.{reasons}\n{afterwards}\n"
            f"If the old copy is what you want, first run: del {', '.join(error.replaced)}\n"
            f"To load without {them}, and make {them} again afterwards, run: {self.retry_line(names)}"
        )
