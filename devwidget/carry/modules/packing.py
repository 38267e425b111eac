"""How each of the user's modules gets into a snapshot: by value if all of it can, else by import."""

from collections.abc import Callable, Collection
from typing import Any

from ...core.errors import UnmovableVariables
from ..pickler import Rules
from ..snapshot.writer import Snapshot
from . import own
from .own import ModuleFile, Modules

Pack = Callable[[Modules, dict[str, tuple[str, object]]], Snapshot]
"""Makes the snapshot from the modules that go by value, and more pieces of state."""


def pack_with(modules: Modules, pack: Pack, namespace: dict[str, Any] | None, *, by_value: bool) -> Snapshot:
    unfit = own.need_importing(modules) if by_value else set(modules)
    while True:
        imported = own.reached([modules[key] for key in unfit], modules)
        imported = {key: one for key, one in imported.items() if ModuleFile.of(one).is_listed}
        carried = {key: module for key, module in modules.items() if key not in imported}
        rules, values = Rules(namespace, modules=carried), own.values_of(imported)
        movable = {path: one for path, one in values.items() if rules.can_move(one)}
        state: dict[str, tuple[str, object]] = {
            f"the value of {path}": ("python", (own.restore_value, one)) for path, one in movable.items()
        }
        state |= {
            f"the names in {key}": ("python", (own.keep_only, (key, list(vars(one)))))
            for key, one in imported.items()
        }
        try:
            snapshot = pack(carried, state)
        except UnmovableVariables as error:
            if not (blamed := _holders(error.reasons, carried)):
                raise
        else:
            # An import can make again what is alive, where no cell could.
            if not (blamed := _holders(snapshot.packing.placeholders, carried)):
                break
        unfit |= blamed
    snapshot.manifest.imported = {key: ModuleFile.of(module) for key, module in imported.items()}
    if remade := [path for path in values if path not in movable]:
        snapshot.manifest.notes.remarks["Made anew by importing their module again"] = remade
    return snapshot


def _holders(paths: Collection[str], modules: Modules) -> set[str]:
    """The modules that have these in their globals, and could be imported instead."""
    files = {key: ModuleFile.of(module) for key, module in modules.items()}
    importable = [key for key, one in files.items() if one.is_listed and one.file]
    return {key for key in importable if any(path.startswith(f"{key}.") for path in paths)}
