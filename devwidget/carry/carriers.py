"""The registry of carriers: the libraries' from `frameworks`, and those of the interpreter itself."""

import importlib
import sys
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

from .. import frameworks
from ..core.errors import DeviceError, DeviceWarning, describe
from ..core.import_hooks import when_imported
from ..core.walk import reachable
from ..frameworks.carrier import REBUILDERS, ArrayFacts, Carrier

_REGISTRY = {
    **{name: (f"frameworks.{module}", *signs) for name, (module, *signs) in frameworks.CARRIERS.items()},
    "python": ("carry.standard",),
    "logging": ("carry.loggers",),
    "atexit": ("carry.clean_up",),
    "multiprocessing": ("carry.resources.processes", "multiprocessing.context"),
    "sqlite3": ("carry.resources.sqlite", "sqlite3"),
    "io": ("carry.resources.carrier",),
    "IPython": ("carry.shell", "IPython.core"),
}


def named(name: str) -> Carrier:
    carrier: Carrier = importlib.import_module(f"devwidget.{_REGISTRY[name][0]}").CARRIER
    return carrier


def present() -> dict[str, Carrier]:
    """Those of the libraries that this process has imported."""
    in_use = [name for name, (_, *signs) in _REGISTRY.items() if all(one in sys.modules for one in signs)]
    return {name: named(name) for name in in_use}


def _rebuilder(name: str) -> Callable[..., Any]:
    """Snapshots call this as `devwidget._rebuilder`, and name nothing else in the package."""
    if (carrier := name.partition(".")[0]) in _REGISTRY:
        named(carrier)
    if name not in REBUILDERS:
        raise DeviceError(f"it needs {name}, which this version of devwidget does not have")
    return REBUILDERS[name]


_rebuilder.__module__ = "devwidget"


def capture(shell: Any, variables: Mapping[str, object]) -> dict[str, tuple[str, object]]:
    """Each piece of library state with its carrier's name. A carrier that fails gives its error."""
    pieces: dict[str, tuple[str, object]] = {}
    for name, carrier in present().items():
        try:
            pieces |= {label: (name, state) for label, state in carrier.capture(shell, variables).items()}
        except Exception as error:
            pieces[f"{name}'s state"] = (name, _Unreadable(error))
    return pieces


@dataclass
class _Unreadable:
    error: Exception

    def __reduce__(self) -> NoReturn:
        raise self.error


def restore(name: str, label: str, state: object, shell: Any) -> None:
    """Now, or else when the library is imported."""

    def later() -> None:
        try:
            named(name).restore(label, state, shell)
        except Exception as error:  # which must not break the user's import
            warnings.warn(f"Not carried: {label} ({describe(error)})", DeviceWarning, stacklevel=1)

    if name in present():
        named(name).restore(label, state, shell)
    elif name not in sys.modules:
        when_imported(name, later)


def arrays_in(value: object, carriers: Collection[Carrier]) -> Iterator[tuple[object, Carrier, ArrayFacts]]:
    for found in reachable(value):
        for carrier in carriers:
            if facts := carrier.facts(found):
                yield found, carrier, facts
