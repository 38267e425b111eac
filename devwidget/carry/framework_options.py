"""The frameworks' global options, such as a default dtype, which must be set before anything is imported."""

import contextlib
import functools
import os
import warnings
from collections.abc import Callable, Collection, Mapping
from typing import Any

from msgspec import Struct

from .. import frameworks
from ..core.errors import describe
from ..core.import_hooks import when_imported
from ..core.patches import Patches
from ..core.unreadable import Unreadable
from ..frameworks.adapter import Adapter

_at_import: dict[str, dict[str, Any]] = {}


class Options(Struct, frozen=True):
    """One framework's options, as a snapshot stores them."""

    values: dict[str, Any]
    """All options but those that are as the environment has set them, which each process reads itself."""
    changed: list[str]
    """The options that the user has set. If the import was not seen, that may be any."""
    unreadable: dict[str, str] = {}
    """Why an option cannot follow, by its label for a message."""


def track(patches: Patches, *, untouched: bool) -> None:
    """Note each framework's options at its import. `untouched` vouches for those imported already."""

    def note(adapter: Adapter) -> None:
        if adapter.module:  # a template has noted them before its other libraries came
            _at_import.setdefault(adapter.name, _read(adapter)[0])

    for adapter in frameworks.ADAPTERS.values():
        if untouched or not adapter.module:
            patches.later(when_imported(adapter.name, functools.partial(note, adapter)))


def _read(adapter: Adapter) -> tuple[dict[str, Any], dict[str, str]]:
    """Return a framework's options, and by label why any other is unreadable in this version."""
    try:
        options = adapter.options()
    except (AttributeError, KeyError) as error:
        return {}, {f"{adapter.name}'s options": describe(error)}
    return {name: value for name, value in options.items() if type(value) is not Unreadable}, {
        f"{adapter.name}'s option {name}": describe(value.error)
        for name, value in options.items()
        if type(value) is Unreadable
    }


def _is_changed(adapter: Adapter, name: str, value: object) -> bool:
    before = _at_import.get(adapter.name)
    return not before or before.get(name) != value


def capture() -> dict[str, Options]:
    options = {}
    for adapter in frameworks.imported():
        values, (readable, unreadable) = {}, _read(adapter)
        for name, value in readable.items():
            is_from_environment = any(variable in os.environ for variable in adapter.option_variables(name))
            if not is_from_environment or (adapter.name in _at_import and _is_changed(adapter, name, value)):
                values[name] = value
        changed = [name for name in values if _is_changed(adapter, name, values[name])]
        options[adapter.name] = Options(values, changed, unreadable)
    return options


def losses(options: Mapping[str, Options]) -> dict[str, str]:
    return {label: why for of_framework in options.values() for label, why in of_framework.unreadable.items()}


def apply(
    options: Mapping[str, Options], overruled: Collection[str], say: Callable[[str], object]
) -> Callable[[], None]:
    """Set each framework's options at its import. Return a function that undoes that.

    `overruled` names the environment variables that were set for this very switch, and so have the last word.
    `say` gets a remark on each option that only the other process could read.
    """

    def set_all(adapter: Adapter) -> None:
        (current, unreadable), theirs = _read(adapter) if adapter.module else ({}, {}), options[adapter.name]
        for label in sorted(unreadable.keys() - theirs.unreadable.keys()):
            say(f"not carried: {label} ({unreadable[label]})")
        for name, value in theirs.values.items():
            if current.get(name, value) == value or set(adapter.option_variables(name)) & set(overruled):
                continue
            # Another version has other defaults. But a host may hold a change that has been undone since.
            if name in theirs.changed or _is_changed(adapter, name, current[name]):
                _set(adapter, name, value)
                patches.later(functools.partial(set_back, adapter, name, value, current[name]))

    def set_back(adapter: Adapter, name: str, value: object, before: object) -> None:
        if _read(adapter)[0].get(name) == value:  # or a library has chosen its own since
            _set(adapter, name, before)

    patches = Patches()
    for name in options:
        patches.later(when_imported(name, functools.partial(set_all, frameworks.ADAPTERS[name])))
    return patches.undo


def _set(adapter: Adapter, name: str, value: object) -> None:
    # A host whose runtime has started keeps its own.
    with contextlib.suppress(RuntimeError), warnings.catch_warnings(action="ignore"):
        adapter.set_option(name, value)
