"""A notebook's variables, leaving one shell and arriving in another."""

import contextlib
import functools
import gc
import sys
from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any

from .. import frameworks
from ..core.errors import DeviceError, UnmovableVariables
from ..core.modules import users_modules
from ..core.target import device_type
from ..core.walk import own_dict
from ..frameworks.carrier import Call, DeviceHolder
from . import (
    carriers,
    check,
    clean_up,
    exit_handlers,
    handles,
    options,
    paths,
    placement,
    remarks,
    retarget,
    threads,
    widgets,
)
from . import shell as shell_state
from .mentions import Mention
from .modules import imports, own, sources
from .modules.packing import pack_with
from .pickler import Rules, StandIns
from .placeholders import Placeholder
from .placement import DeviceMap
from .report import Report, moved_variables, report
from .setup import Package, SearchPath, Setup, version_of
from .setup_cells import SetupCells
from .snapshot.format import Manifest, Notes
from .snapshot.reader import SnapshotReader
from .snapshot.writer import Snapshot

_SHELLS_OWN = (
    *("__name__", "__doc__", "__package__", "__loader__", "__spec__", "__builtins__", "__builtin__"),
    *("__session__", "__warningregistry__", "__annotations__", "_exit_code", "_ih", "_oh", "_dh"),
)
_MISSING = object()


class Notebook:
    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self.notes = Notes()
        """What earlier switches have done to it."""
        self.setup_cells = SetupCells(shell)

    def variables(self) -> dict[str, Any]:
        hidden = self._shell.user_ns_hidden
        return {
            name: value
            for name, value in list(self._shell.user_ns.items())
            if isinstance(name, str) and not _is_shells_own(name) and hidden.get(name, _MISSING) is not value
        }

    def sort_out(self, drop: Collection[str], *, salvage: bool) -> tuple[dict[str, Any], dict[str, str]]:
        """The variables that move, and why each other variable or path does not."""
        variables = self.variables()
        left = {
            name: "unreadable on its device"
            for name, value in variables.items()
            if salvage and _unreadable(value)
        }
        moving = {name: value for name, value in variables.items() if name not in left and name not in drop}
        for path in drop:
            with contextlib.suppress(DeviceError):  # an earlier switch has dropped it
                if path in variables or type(paths.resolve(path, moving).value) is not Placeholder:
                    left[path] = "--drop"
        return moving, left

    def pack(
        self,
        moving: Mapping[str, Any],
        left: Mapping[str, str],
        source: DeviceMap,
        keep: Collection[str],
        *,
        stand_ins: StandIns = StandIns.FOR_ALIVE,
        same_installation: bool = True,
    ) -> Snapshot:
        """A widget's callback that cannot be saved stops nothing: the widget is disabled instead."""
        try:
            with contextlib.ExitStack() as undo:
                moving = dict(moving)
                for path in left.keys() - self._shell.user_ns.keys():
                    with contextlib.suppress(DeviceError):  # its variable is left whole
                        undo.callback(paths.cut(paths.resolve(path, moving), left[path], moving))
                return self._pack(moving, left, source, keep, stand_ins, same_installation)
        except UnmovableVariables as error:
            callbacks = {path: why for path, why in error.reasons.items() if widgets.CALLBACK.search(path)}
            if callbacks.keys() <= left.keys():
                raise
        return self.pack(
            moving,
            {**left, **callbacks},
            source,
            keep,
            stand_ins=stand_ins,
            same_installation=same_installation,
        )

    def _pack(
        self,
        moving: dict[str, Any],
        left: Mapping[str, str],
        source: DeviceMap,
        keep: Collection[str],
        stand_ins: StandIns,
        same_installation: bool,
    ) -> Snapshot:
        shell, modules = self._shell, own.find(moving.values())
        codes = sources.of_notebook(shell, modules.values())
        handles.flush_open_files()
        made, rules = self.setup_cells.made(), Rules(shell.user_ns, modules=modules)
        remade = {name: value for name, value in made.items() if name in moving and not rules.can_move(value)}
        moving = {name: value for name, value in moving.items() if name not in remade}
        save = functools.partial(
            Snapshot,
            {**moving, **_dicts_of_objects(moving), **imports.by_reference(codes, moving)},
            source,
            namespace=shell.user_ns,
            remade={id(value): name for name, value in remade.items()},
            kept=[key for path in keep for key in _arrays_at(path, moving)],
            stand_ins=stand_ins,
            is_checked=True,
        )
        state = carriers.capture(shell, moving)
        snapshot = pack_with(
            modules,
            lambda carried, values: save(modules=carried, state=values | state),
            shell.user_ns,
            by_value=same_installation,
        )
        manifest, packing = snapshot.manifest, snapshot.packing
        for label, why in manifest.unsaved.items():
            if (
                label in state
                and carriers.named(state[label][0]).holds_work
                and stand_ins is not StandIns.FOR_ALL
            ):
                raise DeviceError(f"{label} cannot move: {why}")
        values = {**{path: value for path, (_, value) in own.globals_of(modules).items()}, **moving}
        self._note(snapshot, {**left, **remarks.placeholders(packing.placeholders, values)}, source, keep)
        manifest.setup = Setup(
            SearchPath.here(),
            options.capture(),
            sys.version_info[:2] if packing.files else None,
            imports.libraries_in_use(codes, moving, modules),
            shell_state.shell_setup(shell),
            {
                name: Package(user, version_of(name))
                for name, user in packing.packages.items()
                if user in moving and name not in ("__main__", *manifest.modules, *sys.stdlib_module_names)
            },
        )
        return snapshot

    def _note(
        self, snapshot: Snapshot, left: dict[str, str], source: DeviceMap, keep: Collection[str]
    ) -> None:
        shell, manifest, packing, earlier = self._shell, snapshot.manifest, snapshot.packing, self.notes
        mentions = self._mentions(manifest.variables, packing.device_holders)
        manifest.notes = Notes(
            left=left,
            left_earlier={name: why for name, why in earlier.left.items() if name not in shell.user_ns},
            cut_graphs=list(packing.cut_graphs),
            remarks=manifest.notes.remarks
            | {opening: list(names) for opening, names in packing.remarks.items()},
            sources=shell_state.cell_sources(packing.files, shell),
            deliberate=retarget.deliberately_on_cpu(mentions, manifest.source, earlier.deliberate),
            kept=retarget.inside(mentions, keep),
            moved=earlier.moved,
            retargeted=earlier.retargeted,
            unselected_device=earlier.unselected_device if source.name else manifest.source.named,
        )

    def preview(self, snapshot: Snapshot, destination: DeviceMap) -> tuple[Report, list[str]]:
        """And the variables that a switch would then have taken off the CPU."""
        manifest, holders = snapshot.manifest, snapshot.packing.device_holders
        landings = placement.landings(manifest.items, manifest.source, destination)
        plan = _plan(manifest, self._mentions(manifest.variables, holders), holders, destination)
        return report(manifest, landings, plan, {}), moved_variables(manifest, landings)

    def unpack(
        self,
        reader: SnapshotReader,
        destination: DeviceMap,
        drop: Mapping[str, str],
        *,
        variables_only: bool,
        leaves_failures: bool,
        can_save_again: bool,
    ) -> Report:
        """`drop` says why each of some variables or paths is not to be loaded."""
        manifest, notes, earlier = reader.manifest, reader.manifest.notes, self.notes
        shell_state.restore_sources(notes.sources, self._shell)
        pick = manifest.variables if variables_only else None
        reader.load(
            destination,
            pick=pick,
            drop=drop,
            shell=self._shell,
            leaves_failures=leaves_failures,
            names_paths=can_save_again,
        )
        unloaded = {name: drop[name] for name in manifest.variables if name in drop} | reader.failures
        changed = self._check(reader, drop)
        if changed and not leaves_failures:
            raise UnmovableVariables(changed)
        mentions = self._mentions(
            [name for name in manifest.variables if name not in unloaded], reader.device_holders
        )
        plan = _plan(manifest, mentions, reader.device_holders, destination)
        plan.carry_out()
        result = report(manifest, reader.landings, plan, unloaded)
        result.comms = reader.comms
        result.remarks |= reader.remarks | {
            "Sets in another order": [
                path
                for name, sets in reader.reordered.items()
                if sets
                for path in remarks.reordered(sets, reader.sharing_with(name))
            ],
            "Changed": [f"{path} ({why})" for path, why in changed.items()],
        }
        switch = f"the switch to {destination.name}" if destination.name else "a switch"
        gone = {name: f"it was left behind by {switch} ({why})" for name, why in result.left.items()}
        self.notes = Notes(
            left={**earlier.left, **notes.left_earlier, **gone},
            deliberate=[*earlier.deliberate, *_deliberate(manifest, destination)],
            moved=[*earlier.moved, *moved_variables(manifest, reader.landings)],
            retargeted=earlier.retargeted or notes.retargeted or bool(plan.changes),
            unselected_device=(earlier if variables_only else notes).unselected_device,
        )
        return result

    def _check(self, reader: SnapshotReader, drop: Mapping[str, str]) -> dict[str, str]:
        """Why each of some paths is not as it was. A snapshot may be older than the wish to drop a path."""
        changed = check.differences(reader.expectations, reader.values)
        for path in drop.keys() - {*reader.manifest.variables, *reader.manifest.notes.left}:
            with contextlib.suppress(DeviceError):
                paths.cut(paths.resolve(path, reader.values), drop[path], self._shell.user_ns)
        return {path: why for path, why in changed.items() if path not in drop}

    def _mentions(self, names: Collection[str], holders: Sequence[DeviceHolder]) -> list[Mention]:
        return retarget.mentions(self._shell.user_ns, names, holders, users_modules())

    def release(self, carried: Collection[str], *, is_ending: bool) -> list[str]:
        """The notebook has left with the `carried` variables. Returns what has been stopped.

        What stays behind is cleaned up now. If the process `is_ending`, what has moved is not worth freeing.
        """
        stopped = threads.stop(self.variables(), is_ending=is_ending)
        exit_handlers.run_users()
        self._delete(carried, is_ending=is_ending)
        self.notes = Notes()
        self.setup_cells.forget()
        return stopped + [what for carrier in carriers.present().values() for what in carrier.release()]

    def _delete(self, carried: Collection[str], *, is_ending: bool) -> None:
        names = [name for name in self.variables() if not (is_ending and name in carried)]
        namespace = self._shell.user_ns
        # Held meanwhile, since the collector would close a file before the one that writes through it.
        files = handles.files_in([namespace[name] for name in names if name not in carried])
        # Those with a `__del__` go first, the newest first, since it may use the others.
        for name in reversed(names):
            if name not in carried and clean_up.has_destructor(namespace.get(name)):
                del namespace[name]
        shell_state.forget_results(self._shell)
        if set(names).difference(carried):
            gc.collect()
        handles.close_files(files)
        for name in names:
            namespace.pop(name, None)
        if not is_ending:
            gc.collect()

    def explain(self, error: NameError) -> None:
        """Add why the name is gone."""
        why = self.notes.left.get(error.name or "")
        if why and why not in str(error):
            error.args = (f"{error}: {why}. Run the code that makes it again.",)


def _is_shells_own(name: str) -> bool:
    return name.startswith("_") and (
        name in _SHELLS_OWN or any(adapter.owns_global(name) for adapter in frameworks.imported())
    )


def _dicts_of_objects(variables: Mapping[str, object]) -> dict[str, Call]:
    """As after `cfg = vars(args)`, whatever the class of `args` does when it is pickled."""
    dicts = {id(value): name for name, value in variables.items() if type(value) is dict}
    owners = {id(own_dict(value)): value for value in variables.values()} if dicts else {}
    return {name: Call(vars, owners[key]) for key, name in dicts.items() if key in owners}


def _arrays_at(path: str, variables: Mapping[str, object]) -> list[Hashable]:
    try:
        value = paths.resolve(path, variables).value
    except DeviceError:  # it is in a snapshot, or was dropped
        return []
    return [facts.key for _, _, facts in carriers.arrays_in(value, carriers.present().values())]


def _unreadable(value: object) -> bool:
    try:
        for array, carrier, facts in carriers.arrays_in(value, carriers.present().values()):
            if device_type(facts.device) != "cpu":
                carrier.touch(array)
    except RuntimeError:
        return True
    return False


def _deliberate(manifest: Manifest, destination: DeviceMap) -> list[str]:
    """The mentions that stay as they are."""
    on_cpu = [] if placement.gathers(manifest.source, destination) else manifest.notes.deliberate
    return [*on_cpu, *manifest.notes.kept]


def _plan(
    manifest: Manifest, mentions: list[Mention], holders: Sequence[DeviceHolder], destination: DeviceMap
) -> retarget.Plan:
    return retarget.plan(mentions, holders, manifest.source, destination, _deliberate(manifest, destination))
