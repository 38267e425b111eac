"""Making the snapshot of a whole notebook."""

import contextlib
import functools
import itertools
import sys
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from .. import carriers, frameworks
from ..compat import private_names
from ..core.errors import DeviceError, UnmovableVariables
from ..core.target import device_type
from ..core.walk import own_dict
from . import framework_options, outputs, paths, shell_setup, source_texts, summary_paths
from .api import Call, Pieces, Purpose, will_return
from .checks import losses, text_hashes
from .devices import device_names, retarget, steering
from .devices.placement import DeviceMap
from .modules import changes, imports, own_modules, sources
from .modules.module_packing import pack_with
from .ownership import handles
from .pickling import definitions
from .pickling.pickler import Rules, StandIns
from .setup import Package, SearchPath, Setup, version_of
from .setup_cells import SetupCells
from .snapshot.format import Manifest, Notes
from .snapshot.writer import Snapshot


@dataclass(frozen=True)
class SnapshotMaker:
    """The maker of a notebook's snapshot for one purpose, from one device."""

    shell: Any
    earlier: Notes
    setup_cells: SetupCells
    source: DeviceMap
    keep: Collection[str]
    purpose: Purpose
    starters: Collection[str] = ()
    """The packages whose import has started a runtime. They come along only if a variable needs them."""
    noted_libraries: Sequence[str] = ()

    def pack(self, moving: Mapping[str, Any], left: Mapping[str, str], stand_ins: StandIns) -> Snapshot:
        """Return the snapshot of the `moving` variables.

        `left` says why a variable or a path stays behind.
        """
        try:
            with contextlib.ExitStack() as undo:
                variables, dropped = dict(moving), self._values_at(left)
                for path in itertools.filterfalse(changes.has_piece, left.keys() - self.shell.user_ns.keys()):
                    with contextlib.suppress(DeviceError):  # its variable is left whole
                        undo.callback(paths.cut(paths.resolve(path, variables), left[path], variables))
                return self._pack(variables, left, stand_ins, dropped)
        except UnmovableVariables as error:
            # A widget's callback stops nothing: the widget is disabled instead.
            callbacks = {
                path: why for path, why in error.reasons.items() if paths.THROUGH_CALLBACK.search(path)
            }
            if callbacks.keys() <= left.keys():
                raise
        return self.pack(moving, {**left, **callbacks}, stand_ins)

    def _values_at(self, named: Collection[str]) -> list[object]:
        values = []
        for path in named:
            with contextlib.suppress(DeviceError):
                values.append(paths.resolve(path, self.shell.user_ns).value)
        return values

    def _pack(
        self, moving: dict[str, Any], left: Mapping[str, str], stand_ins: StandIns, dropped: Sequence[object]
    ) -> Snapshot:
        shell, modules = self.shell, own_modules.find(moving.values())
        codes = sources.of_notebook(shell, modules.values())
        rules = Rules(shell.user_ns, modules=modules, purpose=self.purpose)
        unwritten = handles.flush_open_files()
        made_by_setup = {name: value for name, value in self.setup_cells.made().items() if name in moving}
        in_modules, set_up = (
            own_modules.globals_of(modules),
            own_modules.globals_of(self.setup_cells.imported(modules)),
        )
        remade_globals = {path: entry for path, entry in set_up.items() if not rules.can_move(entry[1])}
        remade_variables = {name: value for name, value in made_by_setup.items() if not rules.can_move(value)}
        moving = {name: value for name, value in moving.items() if name not in remade_variables}
        from_libraries = {
            path: call
            for path, call in imports.by_reference_in(modules, codes).items()
            if path in in_modules and path not in remade_globals and not rules.can_move(in_modules[path][1])
        }
        state = {label: piece for label, piece in self._state(moving).items() if label not in left}
        shared = changes.shared_holders(moving)
        make_snapshot = functools.partial(
            Snapshot,
            {
                **moving,
                **{
                    name: Call(shared[id(value)][0], *shared[id(value)][1])
                    for name, value in moving.items()
                    if id(value) in shared
                },
                **_dicts_of_objects(moving),
                **imports.by_reference(codes, moving),
                **from_libraries,
            },
            self.source,
            namespace=shell.user_ns,
            remade=shared | _lookups_of_remade(remade_variables, remade_globals),
            kept=[key for path in self.keep for key in _arrays_at(path, moving)],
            stand_ins=stand_ins,
            is_checked=True,
            purpose=self.purpose,
        )
        shown, not_shown = outputs.to_carry(shell, self.purpose, moving, dropped)
        state |= outputs.as_pieces(shown)
        snapshot = pack_with(modules, state, rules, make_snapshot)
        values = {**{path: value for path, (_, value) in in_modules.items()}, **moving}
        if stand_ins is not StandIns.FOR_ALL:
            losses.refuse_unsaved_work(snapshot.manifest.unsaved, state)
            losses.refuse_unwritten(unwritten, dropped)
            losses.refuse_arrays_in_placeholders(snapshot.packing.placeholders, values)
            losses.refuse_replaced_files(snapshot, values)
        outputs.keep_on_host(snapshot.packing.items if self.purpose is Purpose.SWITCH else ())
        named = values | {label: piece[1] for label, piece in shown.items()}
        self._note(snapshot, {**left, **summary_paths.placeholders(snapshot.packing.placeholders, named)})
        snapshot.manifest.notes.ends_steps = sources.is_written_for_xla(codes)
        if moving:
            # A save may be loaded much later, by someone who has seen no summary.
            told = [] if self.purpose is Purpose.SAVE else self.earlier.hashing_told
            text_hashes.note(snapshot.manifest.notes, codes, told)
        not_carried = {
            "Made anew by a setup cell's import": list(remade_globals),
            "Their library's again, without what was stored in them": list(from_libraries),
        }
        snapshot.manifest.notes.remarks |= not_shown | {
            opening: names for opening, names in not_carried.items() if names
        }
        libraries = imports.libraries_in_use(codes, moving, modules, self.noted_libraries)
        needed = {*snapshot.packing.packages, *frameworks.PACKAGES, *imports.packages_among(values)}
        if spared := [name for name in self.starters if name not in needed]:
            libraries = [name for name in libraries if name.partition(".")[0] not in spared]
            snapshot.manifest.notes.remarks["Not imported again, since that starts a runtime"] = spared
        setup = snapshot.manifest.setup = self._setup(snapshot, libraries)
        snapshot.manifest.unsaved.update(framework_options.losses(setup.options) | private_names.vanished())
        return snapshot

    def _state(self, moving: Mapping[str, Any]) -> Pieces:
        state = carriers.capture(self.shell, moving)
        if self.purpose is Purpose.SAVE:  # the screen and the front end stay with this kernel
            return {
                label: piece
                for label, piece in state.items()
                if piece.carrier not in ("ipywidgets", "front_end")
            }
        return state

    def _setup(self, snapshot: Snapshot, libraries: list[str]) -> Setup:
        manifest, packing = snapshot.manifest, snapshot.packing
        variables = set(manifest.variables)
        present = {"__main__", *manifest.modules, *manifest.imported, *sys.stdlib_module_names}
        return Setup(
            SearchPath.here(),
            framework_options.capture(),
            sys.version_info[:2] if packing.files else None,
            libraries,
            shell_setup.capture(self.shell),
            {
                name: Package(
                    user,
                    version_of(name),
                    [holder for holder in packing.inner_code.get(name, ()) if holder in variables],
                )
                for name, user in packing.packages.items()
                if user in variables and name not in present
            },
            module_count=len(sys.modules),
        )

    def _note(self, snapshot: Snapshot, left: dict[str, str]) -> None:
        shell, manifest, packing, earlier = self.shell, snapshot.manifest, snapshot.packing, self.earlier
        to_retarget = [path for path in earlier.to_retarget if path not in self.keep]
        named = [*self.keep, *to_retarget]
        mentions = device_names.found_in(shell.user_ns, manifest.variables, packing.device_holders, named)
        has_changed_name = any(mention.label in earlier.changed for mention in mentions)
        manifest.notes = Notes(
            left=left,
            left_earlier={name: why for name, why in earlier.left.items() if name not in shell.user_ns},
            remarks=manifest.notes.remarks
            | {opening: list(names) for opening, names in packing.remarks.items()},
            sources=source_texts.cell_sources(packing.files, shell),
            deliberate=retarget.deliberately_on_cpu(mentions, manifest.source, earlier.deliberate),
            kept=retarget.within(mentions, self.keep),
            moved=earlier.moved,
            retargeted=earlier.retargeted and (has_changed_name or _has_array_away(manifest)),
            visited=sorted({*earlier.visited, device_type(self.source.named)} - {"cpu"}),
            homes=earlier.homes,
            to_retarget=to_retarget,
            changed=earlier.changed,
            listed=earlier.listed,
            idle=steering.idle_labels(mentions),
            unselected_device=earlier.unselected_device if self.source.name else manifest.source.named,
            earlier_cells=sources.EARLIER_CELLS,
        )


def _has_array_away(manifest: Manifest) -> bool:
    """Whether any array is on an accelerator, or will return to one."""
    return any(item.origin != "cpu" or will_return(item.home) for item in manifest.items)


def _lookups_of_remade(
    variables: Mapping[str, object], in_modules: Mapping[str, tuple[str, object]]
) -> dict[int, object]:
    """Return by id the reduce value that finds each object which the setup cells will have made again."""
    ways: dict[int, object] = {
        id(value): (definitions.attribute, (key, path[len(key) + 1 :]))
        for path, (key, value) in in_modules.items()
    }
    return ways | {id(value): (definitions.variable, (name,)) for name, value in variables.items()}


def _dicts_of_objects(variables: Mapping[str, object]) -> dict[str, Call]:
    """Return look-ups for the variables that are another's `__dict__`, as after `cfg = vars(args)`."""
    dicts = {id(value): name for name, value in variables.items() if type(value) is dict}
    owners = {id(own_dict(value)): value for value in variables.values()} if dicts else {}
    return {name: Call(vars, owners[key]) for key, name in dicts.items() if key in owners}


def _arrays_at(path: str, variables: Mapping[str, object]) -> list[Hashable]:
    try:
        value = paths.resolve(path, variables).value
    except DeviceError:  # it is in a snapshot, or was dropped
        return []
    return [facts.key for _, _, facts in carriers.arrays_in(value, carriers.present().values())]
