"""Packing the user's modules into a snapshot: by value, but for those that are compiled."""

from collections.abc import Callable

from ..api import Piece, Pieces, StateKey
from ..pickling.pickler import Rules
from ..snapshot.writer import Snapshot
from . import compiled, own_modules
from .own_modules import ModuleFile, Modules


def pack_with(modules: Modules, state: Pieces, rules: Rules, pack: Callable[..., Snapshot]) -> Snapshot:
    """Make a snapshot with `pack`, which takes the keywords of `Snapshot` for modules and state."""
    imported = compiled.among(modules)
    # What cannot move is the module's own, such as a table of its C functions, and its import makes that.
    values = {path: entry for path, entry in compiled.values_of(imported).items() if rules.can_move(entry)}
    steps: dict[str, object] = {
        **{f"the value of {path}": (compiled.restore_value, entry) for path, entry in values.items()},
        **{f"the names in {key}": (compiled.keep_only, (key, [*vars(imported[key])])) for key in imported},
        **{
            f"the module {name}": (own_modules.list_module, (name, value))
            for name, value in own_modules.replacements().items()
        },
    }
    return pack(
        modules={key: module for key, module in modules.items() if key not in imported},
        imported={key: ModuleFile.of(module) for key, module in imported.items()},
        state={label: Piece("python", StateKey("module_step", label), step) for label, step in steps.items()}
        | state,
    )
