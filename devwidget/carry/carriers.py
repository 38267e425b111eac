"""The registry of carriers: the libraries' from `frameworks`, and those of the interpreter itself."""

import functools
import importlib
import sys
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any

from .. import frameworks
from ..core.errors import DeviceError, DeviceWarning, describe
from ..core.import_hooks import when_imported
from ..core.walk import reachable
from ..frameworks.carrier import REBUILDERS, ArrayFacts, Carrier, Unreadable
from . import plugins

_REGISTRY = {
    "IPython": ("carry.shell", "IPython.core"),
    "front_end": ("carry.front_end", "IPython.core"),
    "ipywidgets": ("carry.widgets", "ipywidgets.widgets"),
    **{name: (f"frameworks.{module}", *signs) for name, (module, *signs) in frameworks.CARRIERS.items()},
    "traitlets": ("frameworks.libraries.traitlets", "traitlets"),
    "changes": ("carry.modules.changes",),
    "process": ("carry.process",),
    "python": ("carry.standard",),
    "logging": ("carry.loggers",),
    "atexit": ("carry.clean_up",),
    "multiprocessing": ("carry.resources.processes", "multiprocessing.context"),
    "sqlite3": ("carry.resources.sqlite", "sqlite3"),
    "io": ("carry.resources.carrier",),
}
_SUPPLIED = "supplied by "


@functools.cache
def named(name: str) -> Carrier:
    if name.startswith(_SUPPLIED):
        return plugins.Supplied(name.removeprefix(_SUPPLIED))
    carrier: Carrier = importlib.import_module(f"devwidget.{_REGISTRY[name][0]}").CARRIER
    return carrier


def present() -> dict[str, Carrier]:
    """Those of the libraries that this process has imported. A library's own comes first."""
    supplied = [_SUPPLIED + library for library in plugins.installed() if library in sys.modules]
    in_use = [name for name, (_, *signs) in _REGISTRY.items() if all(one in sys.modules for one in signs)]
    return {name: named(name) for name in (*supplied, *in_use)}


def knows(package: str) -> bool:
    """Whether one of devwidget's own carriers is for it."""
    theirs = (*frameworks.CARRIERS, *frameworks.PACKAGES)
    return package in (*theirs, "IPython", "ipywidgets", "traitlets")


def _rebuilder(name: str) -> Callable[..., Any]:
    """Snapshots call this as `devwidget._rebuilder`, and name nothing else in the package."""
    if (carrier := name.partition(".")[0]) in _REGISTRY:
        named(carrier)
    if name not in REBUILDERS:
        raise DeviceError(f"it needs {name}, which this version of devwidget does not have")
    return REBUILDERS[name]


_rebuilder.__module__ = "devwidget"


def capture(
    shell: Any, variables: Mapping[str, object], *, only: Collection[str] | None = None
) -> dict[str, tuple[str, object]]:
    """Each piece of library state with its carrier's name. A carrier that fails gives its error."""
    pieces: dict[str, tuple[str, object]] = {}
    for name, carrier in present().items():
        if only is not None and name not in only:
            continue
        try:
            pieces |= {label: (name, state) for label, state in carrier.capture(shell, variables).items()}
        except Exception as error:
            pieces[f"{name}'s state"] = (name, Unreadable(error))
    return pieces


def restore(name: str, label: str, state: object, shell: Any) -> None:
    """Now, or else when the library is imported."""

    def later() -> None:
        try:
            named(name).restore(label, state, shell)
        except Exception as error:  # which must not break the user's import
            warnings.warn(f"Not carried: {label} ({describe(error)})", DeviceWarning, stacklevel=1)

    if name in present():
        named(name).restore(label, state, shell)
    elif (library := name.removeprefix(_SUPPLIED)) not in sys.modules:
        when_imported(library, later)


def arrays_in(value: object, carriers: Collection[Carrier]) -> Iterator[tuple[object, Carrier, ArrayFacts]]:
    for found in reachable(value):
        for carrier in carriers:
            if facts := carrier.facts(found):
                yield found, carrier, facts
                break


def arrays_among(objects: Iterable[object]) -> Iterator[tuple[object, Carrier, ArrayFacts]]:
    """The arrays among very many objects. Each class that is no array's is asked about once."""
    in_use, others = list(present().values()), set[type]()
    for found in objects:
        if type(found) not in others:
            known = [(found, carrier, facts) for carrier in in_use if (facts := carrier.facts(found))][:1]
            others.update(() if known else [type(found)])
            yield from known
