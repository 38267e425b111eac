"""The frameworks' global options, such as `jax.config` and torch's default dtype."""

import contextlib
import functools
import warnings
from collections.abc import Collection, Mapping
from typing import Any

from .. import frameworks
from ..core.patches import Patches
from ..core.preferences import PREFERENCES
from ..frameworks.adapter import Adapter
from ..frameworks.imports import when_imported

_VARIABLES = {"num_threads": ("OMP_NUM_THREADS", "MKL_NUM_THREADS")}
_at_import: dict[str, dict[str, Any]] = {}


def track(patches: Patches, *, untouched: bool) -> None:
    """Note each framework's options at its import. `untouched` vouches for those imported already."""

    def note(adapter: Adapter) -> None:
        if adapter.module:
            _at_import[adapter.name] = _read(adapter)

    for adapter in frameworks.ADAPTERS.values():
        if untouched or not adapter.module:
            patches.later(when_imported(adapter.name, functools.partial(note, adapter)))


def _read(adapter: Adapter) -> dict[str, Any]:
    try:
        return adapter.options()
    except (AttributeError, KeyError):
        return {}


def _variables(option: str) -> tuple[str, ...]:
    return _VARIABLES.get(option, (option.upper(),))


def changed() -> dict[str, dict[str, Any]]:
    """What the user has set. If the import was not seen, that is all but what the environment sets."""
    found, written = {}, PREFERENCES.user_env()
    for adapter in frameworks.imported():
        before = _at_import.get(adapter.name)
        found[adapter.name] = {
            name: value
            for name, value in _read(adapter).items()
            if (before.get(name) != value if before else not written.keys() & set(_variables(name)))
        }
    return found


def apply(options: Mapping[str, Mapping[str, Any]], overruled: Collection[str]) -> None:
    """`overruled` names the variables that were set for this very switch, and so have the last word."""

    def set_all(adapter: Adapter) -> None:
        current = _read(adapter) if adapter.module else {}
        for name, value in options[adapter.name].items():
            if name in current and current[name] != value and not set(_variables(name)) & set(overruled):
                # A host whose runtime has started keeps its own.
                with contextlib.suppress(RuntimeError), warnings.catch_warnings(action="ignore"):
                    adapter.set_option(name, value)

    for name in options:
        when_imported(name, functools.partial(set_all, frameworks.ADAPTERS[name]))
