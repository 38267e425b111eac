"""A notebook's variables, leaving one shell and arriving in another."""

import gc
import sys
import types
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from .. import frameworks
from ..core.modules import users_modules
from ..core.target import device_type
from ..frameworks.carrier import DeviceHolder
from . import carriers, clean_up, exit_handlers, handles, imports, options, placement, retarget, threads
from . import shell as shell_state
from .mentions import Mention
from .pickler import StandIns
from .placement import DeviceMap
from .report import Report, moved_variables, report
from .setup import Package, SearchPath, Setup, version_of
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

    def variables(self) -> dict[str, Any]:
        hidden = self._shell.user_ns_hidden
        return {
            name: value
            for name, value in list(self._shell.user_ns.items())
            if isinstance(name, str) and not _is_shells_own(name) and hidden.get(name, _MISSING) is not value
        }

    def sort_out(self, drop: Collection[str], *, salvage: bool) -> tuple[dict[str, Any], dict[str, str]]:
        """The variables that move, in the order of their loading, and why each other one does not."""
        variables = self.variables()
        left = {}
        for name, value in variables.items():
            if name in drop:
                left[name] = "--drop"
            elif salvage and _unreadable(value):
                left[name] = "unreadable on its device"
        in_order = sorted(variables.items(), key=lambda entry: _rank(entry[1]))
        return {name: value for name, value in in_order if name not in left}, left

    def pack(
        self,
        moving: Mapping[str, Any],
        left: Mapping[str, str],
        source: DeviceMap,
        keep: Collection[str],
        *,
        stand_ins: StandIns = StandIns.FOR_ALIVE,
    ) -> Snapshot:
        shell, present = self._shell, carriers.present().values()
        cells = shell.history_manager.input_hist_parsed
        handles.flush_open_files()
        snapshot = Snapshot(
            {**moving, **imports.by_reference(cells, moving)},
            source,
            state=carriers.capture(shell, moving),
            namespace=shell.user_ns,
            kept=[
                facts.key for name in keep for _, _, facts in carriers.arrays_in(moving.get(name), present)
            ],
            stand_ins=stand_ins,
        )
        manifest, packing, earlier = snapshot.manifest, snapshot.packing, self.notes
        mentions = self._mentions(manifest.variables, packing.device_holders)
        manifest.notes = Notes(
            left={
                **left,
                **{name: what for name, found in packing.placeholders.items() for _, what in found.values()},
            },
            left_earlier={name: why for name, why in earlier.left.items() if name not in shell.user_ns},
            cut_graphs=list(packing.cut_graphs),
            sources=shell_state.sources(packing.files, shell),
            deliberate=retarget.deliberately_on_cpu(mentions, manifest.source, earlier.deliberate),
            kept=retarget.inside(mentions, keep),
            in_modules=retarget.in_modules(mentions),
            moved=earlier.moved,
            retargeted=earlier.retargeted,
            unselected_device=earlier.unselected_device if source.name else manifest.source.named,
        )
        manifest.setup = Setup(
            SearchPath.here(),
            options.capture(),
            sys.version_info[:2] if packing.files else None,
            imports.modules_in_use(cells, moving),
            shell_state.shell_setup(shell),
            {
                name: Package(user, version_of(name))
                for name, user in packing.packages.items()
                if user in moving and name != "__main__" and name not in sys.stdlib_module_names
            },
        )
        return snapshot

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
    ) -> Report:
        """`drop` says why each of some variables is not to be loaded."""
        manifest, notes, earlier = reader.manifest, reader.manifest.notes, self.notes
        shell_state.restore_sources(notes.sources, self._shell)
        pick = manifest.variables if variables_only else None
        reader.load(destination, pick=pick, drop=drop, shell=self._shell, leaves_failures=leaves_failures)
        unloaded = {name: drop[name] for name in manifest.variables if name in drop} | reader.failures
        mentions = self._mentions(
            [name for name in manifest.variables if name not in unloaded], reader.device_holders
        )
        mentions = retarget.restore_modules(mentions, notes.in_modules)
        plan = _plan(manifest, mentions, reader.device_holders, destination)
        plan.carry_out()
        result = report(manifest, reader.landings, plan, unloaded)
        where = destination.name or "the host kernel"
        gone = {
            name: f"it was left behind by the switch to {where} ({why})" for name, why in result.left.items()
        }
        self.notes = Notes(
            left={**earlier.left, **notes.left_earlier, **gone},
            deliberate=[*earlier.deliberate, *_deliberate(manifest, destination)],
            moved=[*earlier.moved, *moved_variables(manifest, reader.landings)],
            retargeted=earlier.retargeted or notes.retargeted or bool(plan.changes),
            unselected_device=(earlier if variables_only else notes).unselected_device,
        )
        return result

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


def _rank(value: object) -> int:
    """Modules and definitions go first: loading an instance may run methods that use them."""
    kind = type(value)
    if kind is types.ModuleType or kind in (int, float, str, bool):
        return 0
    return 1 if kind is types.FunctionType or issubclass(kind, type) else 2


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
