"""A notebook's variables, leaving one shell and arriving in another."""

import contextlib
import gc
import types
from collections.abc import Callable, Collection, Mapping
from typing import Any

import msgspec

from .. import carriers, frameworks
from ..bridge.control import SwitchEffects
from ..core.errors import DeviceError, UnmovableVariables
from ..core.target import device_type
from ..core.walk import globals_read, reachable, reachable_by_code
from . import outputs, paths, source_texts, summary_paths
from .api import ArrayFacts, Purpose
from .checks import arrival, text_hashes
from .devices import device_names, placement
from .devices.device_names import Retargeting
from .devices.placement import DeviceMap
from .modules import changes, fresh_copy, imports, own_modules, sources
from .notebook_snapshot import SnapshotMaker
from .ownership import clean_up, exit_handlers, handles, threads
from .pickling.placeholders import Placeholder
from .report import Report, held_back_variables, moved_variables, report
from .setup_cells import SetupCells
from .snapshot.format import Notes
from .snapshot.reader import SnapshotReader
from .snapshot.writer import Snapshot

_SHELLS_OWN = (
    *("__name__", "__doc__", "__package__", "__loader__", "__spec__", "__builtins__", "__builtin__"),
    *("__session__", "__warningregistry__", "_exit_code", "_ih", "_oh", "_dh"),
    *("__annotations__", "__annotate__", "__conditional_annotations__"),
)
_MISSING = object()


class Notebook:
    """One shell's variables, with what earlier switches have noted about them."""

    def __init__(self, shell: Any, libraries: list[str] | None = None) -> None:
        self._shell = shell
        self.notes = Notes()
        """What earlier switches have done to the notebook."""
        self.setup_cells = SetupCells(shell)
        self.libraries = [] if libraries is None else libraries
        """The libraries that a template may have imported."""
        self._leftovers: dict[str, object] = {}
        """In a host that the notebook has left, the hidden variables that its patches to libraries need."""

    def variables(self) -> dict[str, Any]:
        hidden = self._shell.user_ns_hidden
        return {
            name: value
            for name, value in list(self._shell.user_ns.items())
            if isinstance(name, str) and not (name.startswith("_") and _is_shells_own(name))
            if hidden.get(name, _MISSING) is not value
        }

    def definitions(self) -> list[str]:
        """Name the modules, functions and classes, which loading any other variable may need."""
        kinds = types.ModuleType | types.FunctionType | type
        return [name for name, value in self.variables().items() if issubclass(type(value), kinds)]

    def sort_out(
        self, drop: Collection[str], replaced: Collection[str], *, salvage: bool
    ) -> tuple[dict[str, Any], dict[str, str]]:
        """Return the variables that move, and why each other variable or path does not, unless `replaced`."""
        variables = self.variables()
        for name in set(replaced).difference(self.definitions() if replaced else ()):
            variables.pop(name, None)
        left = {
            name: "unreadable on its device"
            for name, value in variables.items()
            if salvage and _unreadable(value)
        }
        moving = {name: value for name, value in variables.items() if name not in left and name not in drop}
        for path in drop:
            with contextlib.suppress(DeviceError):  # an earlier switch has dropped it
                if (
                    path in variables
                    or changes.has_piece(path)
                    or type(paths.resolve(path, moving).value) is not Placeholder
                ):
                    left[path] = "--drop"
        return moving, left

    def snapshot_maker(
        self, source: DeviceMap, keep: Collection[str], purpose: Purpose, starters: Collection[str] = ()
    ) -> SnapshotMaker:
        return SnapshotMaker(
            self._shell, self.notes, self.setup_cells, source, keep, purpose, starters, self.libraries
        )

    def note_libraries(self, starters: Collection[str]) -> None:
        """Note the libraries that the next process would import. It will, even if their objects are gone."""
        variables = self.variables()
        modules = own_modules.find(variables.values())
        codes = sources.of_notebook(self._shell, modules.values())
        fresh_copy.begin(codes)
        in_use = imports.libraries_in_use(codes, variables, modules, self.libraries)
        homes = {name.partition(".")[0] for name in imports.homes_of(variables)}
        unneeded = set(starters) - {*homes, *frameworks.PACKAGES, *imports.packages_among(variables)}
        needed = (name for name in imports.worth_preloading(in_use) if name.partition(".")[0] not in unneeded)
        self.libraries[:] = needed

    def preview(
        self, snapshot: Snapshot, destination: DeviceMap, asked: Retargeting
    ) -> tuple[Report, SwitchEffects]:
        """Report what a switch would carry, and what it would leave to be bridged."""
        manifest, packing = snapshot.manifest, snapshot.packing
        landings = placement.landings(manifest.items, manifest.source, destination)

        def landing(facts: ArrayFacts) -> str:
            return landings[packing.index[facts.key]].device if facts.key in packing.index else facts.device

        namespace, holders = self._shell.user_ns, packing.device_holders
        plan = device_names.plan(namespace, manifest, holders, destination, asked, landing=landing)
        moved, held_back = moved_variables(manifest, landings), held_back_variables(manifest, landings)
        retargeted = self.notes.retargeted or plan.leads_to_new_kind
        return report(manifest, landings, plan, {}), SwitchEffects(moved, held_back, retargeted)

    def switch_effects(self) -> SwitchEffects:
        notes = self.notes
        return SwitchEffects(notes.moved, notes.held_back, notes.retargeted, notes.visited, notes.ends_steps)

    def unpack(
        self,
        reader: SnapshotReader,
        destination: DeviceMap,
        drop: Mapping[str, str],
        asked: Retargeting,
        *,
        keep: Collection[str],
        variables_only: bool,
        can_save_again: bool,
        superseded: Collection[str] = (),
    ) -> Report:
        """Load a snapshot into the shell, and report on it.

        `drop` says why a variable or path is left out.
        """
        manifest, notes, earlier = reader.manifest, reader.manifest.notes, self.notes
        unannounced = set(superseded) - drop.keys()
        drop = {**dict.fromkeys(unannounced, "replaced by the save"), **drop}
        source_texts.restore_sources(notes.sources, self._shell)
        sources.EARLIER_CELLS.add(notes.earlier_cells or sources.Uses())
        pick = manifest.variables if variables_only else None
        reader.load(destination, pick=pick, drop=drop, shell=self._shell, names_paths=can_save_again)
        unloaded = {
            entry.name: drop[entry.name]
            for entry in manifest.entries
            if entry.name in drop and not entry.module
        } | reader.failures
        if changed := self._check(reader, drop):
            raise UnmovableVariables(changed)
        plan = device_names.plan(
            self._shell.user_ns, manifest, reader.device_holders, destination, asked, keep=keep, skip=unloaded
        )
        plan.carry_out()
        result = report(manifest, reader.landings, plan, unloaded)
        result.comms = reader.comms
        result.left = {
            name: why for name, why in (result.left | reader.left).items() if name not in unannounced
        }
        for opening, names in reader.remarks.items():
            result.remarks[opening] = list(dict.fromkeys([*result.remarks.get(opening, ()), *names]))
        result.remarks["Sets in another order"] = _reordered(reader)
        gone = {
            name: f"it was left behind by {reader.occasion} ({why}). Run the code that makes it again."
            for name, why in result.left.items()
        }
        self.notes = msgspec.structs.replace(
            earlier,
            left={**earlier.left, **notes.left_earlier, **gone},
            deliberate=[*earlier.deliberate, *device_names.deliberate(manifest, destination)],
            moved=[*earlier.moved, *moved_variables(manifest, reader.landings)],
            held_back=[*earlier.held_back, *held_back_variables(manifest, reader.landings)],
            visited=sorted({*earlier.visited, *notes.visited}),
            ends_steps=earlier.ends_steps or notes.ends_steps,
            hashing_told=[*earlier.hashing_told, *text_hashes.told_on_arrival(notes)],
            unselected_device=(earlier if variables_only else notes).unselected_device,
        )
        device_names.remember(self.notes, notes, plan, asked)
        self.notes.moved += reader.need_bridge if self.notes.changed else []
        return result

    def _check(self, reader: SnapshotReader, drop: Mapping[str, str]) -> dict[str, str]:
        """Return by path why a value is not as it was.

        Also cut the paths dropped since the snapshot was made.
        """
        changed = arrival.differences(reader.expectations, reader.values, reader.remarks)
        for path in drop.keys() - {*reader.manifest.variables, *reader.manifest.notes.left}:
            with contextlib.suppress(DeviceError):
                if type((place := paths.resolve(path, reader.values)).value) is not Placeholder:
                    paths.cut(place, drop[path], self._shell.user_ns)
                    reader.left[path] = drop[path]
        return {
            path: why
            for path, why in changed.items()
            if path not in drop and paths.root_of(path) not in reader.salvaged
        }

    def release(
        self, carried: Collection[str], collect: Callable[[], object], *, is_ending: bool
    ) -> list[str]:
        """Clean up after the notebook has left with the `carried` variables. Return what has been stopped.

        If the process `is_ending`, what has moved is not worth freeing. Otherwise `collect` frees its cycles.
        """
        stopped = threads.stop(self.variables(), is_ending=is_ending)
        exit_handlers.run_users()
        needed = {} if is_ending else self._read_by_patches()
        self._delete(carried, needed, is_ending=is_ending)
        if not is_ending:
            collect()
        self.notes = Notes()
        self.setup_cells.forget()
        return stopped + [what for carrier in carriers.present().values() for what in carrier.release()]

    def _read_by_patches(self) -> dict[str, object]:
        """Return the variables that the user's patches to libraries read. A host still calls those."""
        variables = self.variables()
        pieces = carriers.capture(self._shell, variables, only=("changes", "logging"))
        held = list(reachable(pieces))  # which enters loggers' handlers, as the next walk does not
        functions = (
            part for part in reachable_by_code([held, *map(type, held)]) if type(part) is types.FunctionType
        )
        users_functions = (function for function in functions if function.__globals__ is self._shell.user_ns)
        return {
            name: variables[name]
            for function in users_functions
            for name in globals_read(function.__code__)
            if name in variables
        }

    def forget_leftovers(self, arrived: Collection[str]) -> None:
        """Drop the variables kept for patches, once the notebook is back and has brought them anew."""
        for name, value in self._leftovers.items():
            self._shell.user_ns_hidden.pop(name, None)
            if name not in arrived and self._shell.user_ns.get(name) is value:
                del self._shell.user_ns[name]
        self._leftovers = {}

    def _delete(self, carried: Collection[str], needed: dict[str, object], *, is_ending: bool) -> None:
        self._leftovers |= needed
        self._shell.user_ns_hidden.update(needed)
        names = [name for name in self.variables() if not (is_ending and name in carried)]
        namespace = self._shell.user_ns
        # Held meanwhile, since the collector would close a file before the one that writes through it.
        files = handles.files_in([namespace[name] for name in names if name not in carried])
        # Those with a `__del__` go first, the newest first, since it may use the others.
        for name in reversed(names):
            if name not in carried and clean_up.has_destructor(namespace.get(name)):
                del namespace[name]
        outputs.forget_results(self._shell)
        if is_ending or set(names).difference(carried):
            gc.collect()
        handles.close_files(files)
        for name in names:
            namespace.pop(name, None)

    def explain(self, error: NameError) -> None:
        """Add to a `NameError` why the name is gone."""
        why = self.notes.left.get(error.name or "")
        if why and why not in str(error):
            error.args = (f"{error}: {why}",)


def _is_shells_own(name: str) -> bool:
    return name in _SHELLS_OWN or any(adapter.owns_global(name) for adapter in frameworks.imported())


def _reordered(reader: SnapshotReader) -> list[str]:
    per_record = (
        summary_paths.reordered(sets, reader.sharing_with(name))
        for name, sets in reader.reordered.items()
        if sets
    )
    return [path for named in per_record for path in named]


def _unreadable(value: object) -> bool:
    try:
        for array, carrier, facts in carriers.arrays_in(value, carriers.present().values()):
            # Frameworks share a card's context, and computing in a dead one might abort the process.
            if any(adapter.has_ruined(facts.device) for adapter in frameworks.imported()):
                return True
            if device_type(facts.device) != "cpu":
                carrier.touch(array)
    except (RuntimeError, ValueError):
        return True
    return False
