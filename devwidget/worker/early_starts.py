"""Forking needs a process in which no runtime has started: what started one, and how to do without."""

import types
from collections.abc import Mapping

from .. import frameworks, hardware
from ..carry.devices.where import locate
from ..core.target import device_type
from ..guard.timeline import Timeline

_UNSAFE_TO_FORK = {f"{owner}:start": owner for owner in (*frameworks.ADAPTERS, hardware.USUAL.kind)}
"""The milestones after which a fork may hang, each with the framework or vendor that it belongs to."""
_EXPLAINED = "_devwidget_explained"


def fork_note(timeline: Timeline, variables: Mapping[str, object]) -> str | None:
    """Return the doctor's note that this process is unsafe to fork, if it is."""
    if not (passed := [milestone for milestone in _UNSAFE_TO_FORK if milestone in timeline.passed]):
        return None
    owners = ", ".join(_UNSAFE_TO_FORK[milestone] for milestone in passed)
    return (
        f"This process is no longer safe to fork: {owners} has started. A forked child may hang, so start "
        f'children with "spawn": in a DataLoader, multiprocessing_context="spawn". '
        + _cause_and_cure(passed, timeline, variables)
    )


def explain(error: RuntimeError, timeline: Timeline, variables: Mapping[str, object]) -> None:
    """Add to a library's complaint that a runtime has started too early."""
    if len(error.args) != 1 or _EXPLAINED in vars(error):  # as %tb shows an error again
        return
    for adapter in frameworks.imported():
        for words, milestone in adapter.too_early_errors.items():
            if words in str(error) and milestone in timeline.passed:
                error.args = (f"{error}\n{_cause_and_cure([milestone], timeline, variables)}",)
                vars(error)[_EXPLAINED] = True
                return


def _cause_and_cure(milestones: list[str], timeline: Timeline, variables: Mapping[str, object]) -> str:
    packages = sorted(
        {name for milestone in milestones for name in timeline.imports_behind.get(milestone, ())}
    )
    importers = [name for name, value in variables.items() if _package_of(value) in packages]
    keep, drop = dict[str, None](), dict.fromkeys(importers)
    for row in locate(variables):
        adapter = frameworks.ADAPTERS.get(row.framework)
        if adapter and adapter.has_arrays_without_runtime:
            keep |= {row.name: None} if device_type(row.device) != "cpu" else {}
        elif adapter and f"{adapter.name}:start" in milestones:
            drop[row.name] = None
    options = {"--keep": [name for name in keep if name not in drop], "--drop": list(drop)}
    line = "%device restart" + "".join(
        f" {flag} {','.join(names)}" for flag, names in options.items() if names
    )
    story = "; ".join(dict.fromkeys(map(timeline.story, milestones)))
    blame = f", by the import of {' or '.join(packages)}" if packages else ""
    return f"Why: {story}{blame}.\nFor a worker in which it has not, run: {line}"


def _package_of(value: object) -> str:
    is_module = type(value) is types.ModuleType
    module = getattr(value, "__name__", "") if is_module else type(value).__module__
    if issubclass(type(value), type) or type(value) is types.FunctionType:
        module = value.__module__
    return str(module).partition(".")[0]
