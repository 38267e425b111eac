"""The registry of carriers. A carrier says how one library's objects and global state move.

A new carrier is a module in `libraries/` and an entry in `_LIBRARIES`. It implements `Carrier` from
carry/api.py.
"""

import functools
import importlib
import sys
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any

from .. import frameworks
from ..carry.api import REBUILDERS, ArrayFacts, Carrier, Piece, Pieces, StateKey
from ..core.errors import DeviceError, DeviceWarning, describe
from ..core.import_hooks import when_imported
from ..core.unreadable import Unreadable
from ..core.walk import reachable
from . import plugins

_NOTEBOOK = {
    "IPython": ("carriers.ipython.shell", "IPython.core"),
    "front_end": ("carriers.ipython.front_end", "IPython.core"),
    "ipywidgets": ("carriers.ipython.widgets", "ipywidgets.widgets"),
}
_LIBRARIES = {
    "transformers": ("carriers.libraries.transformers", "transformers.utils", "torch._C"),
    "lightning": ("carriers.libraries.lightning", "lightning_utilities", "torch._C"),
    "accelerate": ("carriers.libraries.accelerate", "accelerate.state", "torch._C"),
    "keras": ("carriers.libraries.keras", "keras.src.backend.common.global_state", "keras.src.models"),
    "equinox": ("carriers.libraries.equinox", "equinox.nn"),
    "flax": ("carriers.libraries.flax", "flax.serialization"),
    "jax": ("carriers.jax.carrier", "jax._src"),
    "torch": ("carriers.torch.carrier", "torch._C"),
    "triton": ("carriers.libraries.triton", "triton.runtime.jit", "triton.runtime.autotuner"),
    "numpy": ("carriers.libraries.numpy", "numpy.lib"),
    "pandas": ("carriers.libraries.pandas", "pandas.core"),
    # Under their packages' names, these two would spare all other classes of those the check on arrival.
    "arrow_memory": ("carriers.libraries.pyarrow", "pyarrow.types"),
    "polars_columns": ("carriers.libraries.polars", "polars.dataframe"),
    "matplotlib": ("carriers.libraries.matplotlib", "matplotlib.rcsetup"),
    "sklearn": ("carriers.libraries.sklearn", "sklearn._config"),
    "joblib": ("carriers.libraries.joblib", "joblib.parallel"),
    "threadpoolctl": ("carriers.libraries.threadpoolctl", "threadpoolctl"),
    "duckdb": ("carriers.libraries.duckdb", "duckdb"),
    "h5py": ("carriers.libraries.h5py", "h5py._hl"),
    "tensorboard": ("carriers.libraries.tensorboard", "torch.utils.tensorboard"),
    "tensorboardX": ("carriers.libraries.tensorboard", "tensorboardX"),
    "PIL": ("carriers.libraries.pillow", "PIL.Image"),
    "sqlalchemy": ("carriers.libraries.sqlalchemy", "sqlalchemy.engine"),
    "nest_asyncio": ("carriers.libraries.nest_asyncio", "nest_asyncio"),
    "tqdm": ("carriers.libraries.tqdm", "tqdm.std"),
    "traitlets": ("carriers.libraries.traitlets", "traitlets"),
}
_INTERPRETER = {
    "changes": ("carry.modules.changes",),
    "process": ("carriers.python.process",),
    "python": ("carriers.python.objects",),
    "logging": ("carriers.python.loggers",),
    "atexit": ("carry.ownership.clean_up",),
    "multiprocessing": ("carriers.resources.processes", "multiprocessing.context"),
    "sqlite3": ("carriers.resources.sqlite", "sqlite3"),
    "io": ("carriers.resources.carrier",),
}
_REGISTRY = _NOTEBOOK | _LIBRARIES | _INTERPRETER
"""By a carrier's stored name: the module with its `CARRIER`, then the modules that show it is in use.

Of two carriers that reduce the same object, the earlier goes first.
"""
_SUPPLIED = "supplied by "


@functools.cache
def named(name: str) -> Carrier:
    if name.startswith(_SUPPLIED):
        return plugins.Supplied(name.removeprefix(_SUPPLIED))
    carrier: Carrier = importlib.import_module(f"devwidget.{_REGISTRY[name][0]}").CARRIER
    return carrier


def present() -> dict[str, Carrier]:
    """Return the carriers of the libraries that this process has imported, with plugins first."""
    supplied = [_SUPPLIED + library for library in plugins.installed() if library in sys.modules]
    in_use = [
        name for name, (_, *signs) in _REGISTRY.items() if all(module in sys.modules for module in signs)
    ]
    return {name: named(name) for name in (*supplied, *in_use)}


def knows(package: str) -> bool:
    """Whether devwidget has a built-in carrier for a package."""
    return package in (*_NOTEBOOK, *_LIBRARIES, *frameworks.PACKAGES)


def _rebuilder(name: str) -> Callable[..., Any]:
    """Return the rebuilder that has a name. Snapshots name only this function, as `devwidget._rebuilder`."""
    if (carrier := name.partition(".")[0]) in _REGISTRY:
        named(carrier)
    if name not in REBUILDERS:
        raise DeviceError(f"it needs {name}, which this version of devwidget does not have")
    return REBUILDERS[name]


_rebuilder.__module__ = "devwidget"


def capture(shell: Any, variables: Mapping[str, object], *, only: Collection[str] | None = None) -> Pieces:
    """Return the global state of all libraries. A carrier that fails gives its error as its state."""
    pieces: Pieces = {}
    for name, carrier in present().items():
        if only is not None and name not in only:
            continue
        try:
            states = carrier.capture(shell, variables)
        except Exception as error:
            states = {StateKey("unreadable", f"{name}'s state"): Unreadable(error)}
        pieces |= {key.label: Piece(name, key, state) for key, state in states.items()}
    return pieces


def restore(name: str, key: StateKey, state: object, shell: Any) -> None:
    """Restore a piece of a carrier's state now, or else when its library is imported."""

    def restore_after_import() -> None:
        try:
            named(name).restore(key, state, shell)
        except Exception as error:  # which must not break the user's import
            warnings.warn(f"Not carried: {key.label} ({describe(error)})", DeviceWarning, stacklevel=1)

    if name in present():
        named(name).restore(key, state, shell)
    elif (library := name.removeprefix(_SUPPLIED)) not in sys.modules:
        when_imported(library, restore_after_import)


def arrays_in(value: object, carriers: Collection[Carrier]) -> Iterator[tuple[object, Carrier, ArrayFacts]]:
    for part in reachable(value):
        for carrier in carriers:
            if facts := carrier.facts(part):
                yield part, carrier, facts


def arrays_among(objects: Iterable[object]) -> Iterator[tuple[object, Carrier, ArrayFacts]]:
    """Yield the arrays among very many objects. A class that is no array's is asked about only once."""
    in_use = list(present().values())
    other_classes: set[type] = set()
    for value in objects:
        if type(value) not in other_classes:
            matches = [(value, carrier, facts) for carrier in in_use if (facts := carrier.facts(value))]
            if matches:
                yield matches[0]
            else:
                other_classes.add(type(value))
