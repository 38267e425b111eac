"""A notebook's variables, leaving one shell and arriving in another."""

import gc
import io
import re
import sys
import types
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from .. import frameworks
from ..core.errors import DeviceError, closest
from ..frameworks.cargo import Berth, device_type
from . import carriers, handles, imports, interpreter, libraries, options, placement, retarget
from .placement import Site
from .snapshot import Manifest, Snapshot
from .unloading import Unloader

_SHELLS_OWN = (
    *("__name__", "__doc__", "__package__", "__loader__", "__spec__", "__builtins__", "__builtin__"),
    *("__session__", "__warningregistry__", "__annotations__", "_exit_code", "_ih", "_oh", "_dh"),
)
_MISSING = object()


class Notebook:
    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self.left_behind: dict[str, str] = {}
        """Why each name that a switch left behind is gone."""
        self._deliberate: list[str] = []

    def variables(self) -> dict[str, Any]:
        hidden = self._shell.user_ns_hidden
        return {
            name: value
            for name, value in list(self._shell.user_ns.items())
            if isinstance(name, str) and name not in _SHELLS_OWN and hidden.get(name, _MISSING) is not value
        }

    def pack(
        self,
        site: Site,
        drop: Collection[str],
        keep: Collection[str],
        *,
        salvage: bool,
        apart: bool,
        as_copy: bool,
    ) -> tuple[Snapshot, dict[str, Any]]:
        """The snapshot, and what the next process must do before it can load it."""
        variables = self.variables()
        for name in (*drop, *keep):
            if name not in variables:
                guess = closest(name, variables)
                raise DeviceError(
                    f"there is no variable named {name}" + (f". Did you mean {guess}?" if guess else "")
                )
        present = carriers.present()
        left = {name: kind for name, value in variables.items() if (kind := handles.kind_of(value))}
        left |= dict.fromkeys(drop, "--drop")
        if salvage:
            left |= {
                name: "unreadable on its device" for name, value in variables.items() if _unreadable(value)
            }
        moving = {name: value for name, value in variables.items() if name not in left}
        cells = self._shell.history_manager.input_hist_parsed
        objects = {
            **dict(sorted(moving.items(), key=lambda entry: _rank(entry[1]))),
            **imports.by_reference(cells, moving),
        }
        handles.flush_open_files()
        snapshot = Snapshot(
            objects,
            site,
            namespace=self._shell.user_ns,
            last_steps=[
                *interpreter.shell_state(self._shell),
                *libraries.library_state(moving),
                *(step for carrier in present for step in carrier.global_state()),
                *imports.own_modules_state(cells, moving),
                *interpreter.random_states(),
            ],
            kept=[facts.key for name in keep for _, _, facts in carriers.arrays_in(variables[name], present)],
            apart=apart,
            as_copy=as_copy,
        )
        mentions = retarget.mentions(self._shell.user_ns, moving)
        snapshot.manifest.extra = {
            "left": left,
            "cut_graphs": list(snapshot.hold.cut_graphs),
            "left_earlier": {name: why for name, why in self.left_behind.items() if name not in variables},
            "sources": interpreter.sources(snapshot.hold.files, self._shell),
            "deliberate": [
                *retarget.deliberately_on_cpu(mentions, snapshot.manifest.source, self._deliberate),
                *(one.label for one in mentions if one.label.partition(".")[0] in keep),
            ],
        }
        packages = {
            name: user for name, user in snapshot.hold.packages.items() if name not in sys.stdlib_module_names
        }
        setup = {
            "path": imports.search_path(),
            "modules": imports.modules_in_use(cells, moving),
            "options": options.changed(),
            "shell": interpreter.shell_setup(self._shell),
            "packages": {
                name: [user, str(getattr(sys.modules.get(name), "__version__", ""))]
                for name, user in packages.items()
            },
            "python": list(sys.version_info[:2]) if snapshot.hold.files else None,
            "uses_jax": any(item.framework == "jax" for item in snapshot.hold.items),
        }
        return snapshot, setup

    def preview(self, snapshot: Snapshot, destination: Site) -> dict[str, Any]:
        manifest = snapshot.manifest
        berths = placement.berths(manifest.items, manifest.source, destination)
        return _report(manifest, berths, self._mentions_to_change(manifest, destination))

    def unpack(self, file: io.RawIOBase, destination: Site) -> dict[str, Any]:
        unloader = Unloader(file, destination, self._shell.user_ns)
        manifest = unloader.manifest
        interpreter.restore_sources(manifest.extra["sources"], self._shell)
        unloader.load()
        changes = self._mentions_to_change(manifest, destination)
        for mention in changes:
            retarget.change(mention, destination)
        self._deliberate = manifest.extra["deliberate"]
        where = destination.name or "the host kernel"
        now = {
            name: f"it was left behind by the switch to {where} ({why})"
            for name, why in manifest.extra["left"].items()
        }
        self.left_behind = {**manifest.extra["left_earlier"], **now}
        return _report(manifest, unloader.berths, changes)

    def _mentions_to_change(self, manifest: Manifest, destination: Site) -> list[retarget.Mention]:
        found = retarget.mentions(self._shell.user_ns, manifest.names)
        return retarget.to_change(found, manifest.source, destination, manifest.extra["deliberate"])

    def clear(self) -> None:
        """Let go of the variables and of all else that pins memory."""
        shell = self._shell
        for name in self.variables():
            del shell.user_ns[name]
        shell.displayhook.flush()
        for name in [name for name in shell.user_ns_hidden if re.fullmatch(r"_\d+|_{1,3}", name)]:
            shell.user_ns.pop(name, None)
            del shell.user_ns_hidden[name]
        shell.last_execution_result = None
        for name in ("last_exc", "last_type", "last_value", "last_traceback"):
            vars(sys).pop(name, None)
        for formatter in (shell.InteractiveTB, shell.SyntaxTB):
            vars(formatter).update(
                {name: None for name in ("tb", "last_syntax_error") if name in vars(formatter)}
            )
        gc.collect()
        for adapter in frameworks.imported():
            adapter.free_memory()

    def explain(self, error: BaseException | None) -> None:
        """Add to a NameError why the name is gone."""
        if (
            isinstance(error, NameError)
            and error.name in self.left_behind
            and "left behind" not in str(error)
        ):
            error.args = (
                f"{error}: {self.left_behind[error.name or '']}. Run the code that makes it again.",
            )


def _rank(value: object) -> int:
    """Modules and definitions go first: loading an instance may run methods that use them."""
    kind = type(value)
    if kind is types.ModuleType or kind in (int, float, str, bool):
        return 0
    return 1 if kind is types.FunctionType or issubclass(kind, type) else 2


def _unreadable(value: object) -> bool:
    try:
        for array, carrier, facts in carriers.arrays_in(value, carriers.present()):
            if device_type(facts.device) != "cpu":
                carrier.touch(array)
    except RuntimeError:
        return True
    return False


def _report(
    manifest: Manifest, berths: Sequence[Berth], changes: Sequence[retarget.Mention]
) -> dict[str, Any]:
    moved: dict[str, dict[str, Any]] = {}
    narrower: dict[str, None] = {}
    devices_of_block: dict[int, set[str]] = {}
    for item, berth in zip(manifest.items, berths, strict=True):
        devices_of_block.setdefault(item.block, set()).add(berth.device)
        if berth.device != item.origin:
            entry = moved.setdefault(berth.device, {"names": {}, "nbytes": 0})
            entry["names"][item.variable] = None
            entry["nbytes"] += item.nbytes
        if berth.reason == placement.NARROWER:
            narrower[item.variable] = None
    parted = [item.variable for item in manifest.items if len(devices_of_block[item.block]) > 1]
    left: Mapping[str, str] = manifest.extra["left"]
    return {
        "variables": len(manifest.names),
        "nbytes": manifest.stream_bytes + sum(block.nbytes for block in manifest.blocks),
        "moved": {device: {**entry, "names": list(entry["names"])} for device, entry in moved.items()},
        "cut_graphs": manifest.extra["cut_graphs"],
        "narrower": list(narrower),
        "parted": list(dict.fromkeys(parted)),
        "retargeted": [mention.label for mention in changes],
        "left": dict(left),
    }
