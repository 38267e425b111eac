"""Requests around the load of a save: what must be known before the move, and done after it."""

import sys
import types

from msgspec import Struct

from ...carriers.ipython import widgets
from ...carry.checks.old_copies import ReplacedParts
from ...carry.garbage_collector import without_collections
from ...carry.modules import own_modules
from ...carry.ownership import clean_up
from ...core.text import some
from .base import WorkerRequest, Workspace

_DEFINITIONS = (type, types.FunctionType, types.ModuleType)


class OldCopies(Struct, frozen=True):
    holders: dict[str, str]
    """For each variable that stays and holds a part of a replaced variable, the latter's name."""
    widgets: list[str]
    """The comm ids of the controls that are such a part, or hold one."""


class FindOldCopies(WorkerRequest[OldCopies], frozen=True):
    replaced: list[str]
    replaced_globals: list[str]
    """The paths of the globals of the user's modules that the save has."""
    drop: list[str]

    def perform(self, workspace: Workspace) -> OldCopies:
        variables, controls = workspace.agent.notebook.variables(), widgets.controls()
        in_modules = {
            path: value
            for path, (_, value) in own_modules.globals_of(own_modules.find(variables.values())).items()
        }
        going = {name: variables.pop(name) for name in self.replaced if name in variables}
        going |= {path: in_modules.pop(path) for path in self.replaced_globals if path in in_modules}
        data = {
            path: value for path, value in in_modules.items() if not issubclass(type(value), _DEFINITIONS)
        }
        kept = {name: value for name, value in (variables | data).items() if name not in self.drop}
        if not (kept or controls):
            return OldCopies({}, [])
        with without_collections():
            replaced = ReplacedParts({name: value for name, value in going.items() if ".__" not in name})
            return OldCopies(
                {name: owner for name, value in kept.items() if (owner := replaced.owner_of_part(value))},
                [comm_id for comm_id, widget in controls.items() if replaced.owner_of_part(widget)],
            )


class FinishLoad(WorkerRequest[list[str]], frozen=True):
    """Settles the clean-up of what the save has brought, and disables old widgets. Replies with remarks."""

    variables: list[str]
    modules: list[str]
    other_owner: str | None
    widgets: list[str]

    def perform(self, workspace: Workspace) -> list[str]:
        namespace, remarks = workspace.agent.shell.user_ns, []
        in_modules = own_modules.globals_of(
            {name: sys.modules[name] for name in self.modules if name in sys.modules}
        )
        values = [namespace.get(name) for name in self.variables]
        values += [
            value for path, (module, value) in in_modules.items() if not path.startswith(f"{module}.__")
        ]
        if clean_up.settle_save(values, is_owner=not self.other_owner) and self.other_owner:
            remarks.append(
                f"the save's temporary files and exit handlers stay with {self.other_owner}, "
                "which cleans up when it ends"
            )
        if disabled := widgets.disable(self.widgets):
            remarks.append(
                f"disabled on screen, since they belong to the variables from before: {some(disabled)}. "
                "Display the loaded ones, or run their cells again"
            )
        return remarks
