"""A notebook's variables, leaving one shell and arriving in another."""

import gc
import io
import re
import sys
import types
from collections.abc import Collection, Sequence
from typing import Any

from .. import frameworks
from ..core.errors import DeviceError, closest
from ..core.modules import users_modules
from ..frameworks.cargo import DeviceHolder, device_type
from . import carriers, handles, imports, interpreter, libraries, options, placement, retarget
from .mentions import Mention
from .placement import Site
from .report import moved_variables, report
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
        self.moved: list[str] = []
        """The variables whose tensors a switch, not the user's code, took off the CPU."""
        self.retargeted = False
        """Whether a switch has changed the name of a device."""
        self._deliberate: list[str] = []

    def variables(self) -> dict[str, Any]:
        hidden = self._shell.user_ns_hidden
        return {
            name: value
            for name, value in list(self._shell.user_ns.items())
            if isinstance(name, str) and not _is_plumbing(name) and hidden.get(name, _MISSING) is not value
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
        mentions = self._mentions(snapshot.manifest, snapshot.hold.device_holders)
        snapshot.manifest.extra = {
            "left": left,
            "cut_graphs": list(snapshot.hold.cut_graphs),
            "left_earlier": {name: why for name, why in self.left_behind.items() if name not in variables},
            "sources": interpreter.sources(snapshot.hold.files, self._shell),
            "deliberate": retarget.deliberately_on_cpu(mentions, snapshot.manifest.source, self._deliberate),
            "kept": retarget.inside(mentions, keep),
            "in_modules": retarget.in_modules(mentions),
            "moved_earlier": self.moved,
            "retargeted_earlier": self.retargeted,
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
        holders = snapshot.hold.device_holders
        return report(
            manifest, berths, _plan(manifest, self._mentions(manifest, holders), holders, destination)
        )

    def unpack(self, file: io.RawIOBase, destination: Site) -> dict[str, Any]:
        unloader = Unloader(file, destination, self._shell.user_ns)
        manifest = unloader.manifest
        interpreter.restore_sources(manifest.extra["sources"], self._shell)
        unloader.load()
        holders = unloader.device_holders
        mentions = retarget.restore_modules(self._mentions(manifest, holders), manifest.extra["in_modules"])
        plan = _plan(manifest, mentions, holders, destination)
        plan.carry_out()
        self._deliberate = _deliberate(manifest, destination)
        self.moved = moved_variables(manifest, unloader.berths)
        self.retargeted = manifest.extra["retargeted_earlier"] or bool(plan.changes)
        where = destination.name or "the host kernel"
        now = {
            name: f"it was left behind by the switch to {where} ({why})"
            for name, why in manifest.extra["left"].items()
        }
        self.left_behind = {**manifest.extra["left_earlier"], **now}
        return report(manifest, unloader.berths, plan)

    def _mentions(self, manifest: Manifest, holders: Sequence[DeviceHolder]) -> list[Mention]:
        return retarget.mentions(self._shell.user_ns, manifest.names, holders, users_modules())

    def clear(self) -> None:
        """Let go of the variables and of all else that pins memory."""
        shell = self._shell
        self.moved, self.retargeted = [], False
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


def _is_plumbing(name: str) -> bool:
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
        for array, carrier, facts in carriers.arrays_in(value, carriers.present()):
            if device_type(facts.device) != "cpu":
                carrier.touch(array)
    except RuntimeError:
        return True
    return False


def _deliberate(manifest: Manifest, destination: Site) -> list[str]:
    """The mentions that stay as they are."""
    on_cpu = [] if placement.gathers(manifest.source, destination) else manifest.extra["deliberate"]
    return [*on_cpu, *manifest.extra["kept"]]


def _plan(
    manifest: Manifest, mentions: list[Mention], holders: Sequence[DeviceHolder], destination: Site
) -> retarget.Plan:
    return retarget.plan(mentions, holders, manifest.source, destination, _deliberate(manifest, destination))
