"""The registry of carriers. A carrier says how one library's objects and global state move.

A new one is a module in this package and an entry in `_LIBRARIES`. `carry/api.py` has what it implements.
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
    "cupy": ("carriers.libraries.cupy", "cupy.cuda", "cupy.random"),
    "numpy": ("carriers.libraries.numpy", "numpy.lib"),
    "pandas": ("carriers.libraries.pandas", "pandas.core"),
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
"""By the name that snapshots store: our module with its `CARRIER`, and the modules that show it is in use.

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
    """Those of the libraries that this process has imported. A library's own comes first."""
    supplied = [_SUPPLIED + library for library in plugins.installed() if library in sys.modules]
    in_use = [name for name, (_, *signs) in _REGISTRY.items() if all(one in sys.modules for one in signs)]
    return {name: named(name) for name in (*supplied, *in_use)}


def knows(package: str) -> bool:
    """Whether one of devwidget's own carriers is for it."""
    return package in (*_NOTEBOOK, *_LIBRARIES, *frameworks.PACKAGES)


def _rebuilder(name: str) -> Callable[..., Any]:
    """Snapshots call this as `devwidget._rebuilder`, and name nothing else in the package."""
    if (carrier := name.partition(".")[0]) in _REGISTRY:
        named(carrier)
    if name not in REBUILDERS:
        raise DeviceError(f"it needs {name}, which this version of devwidget does not have")
    return REBUILDERS[name]


_rebuilder.__module__ = "devwidget"


def capture(shell: Any, variables: Mapping[str, object], *, only: Collection[str] | None = None) -> Pieces:
    """Each piece of library state with its carrier's name. A carrier that fails gives its error."""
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
    """Now, or else when the library is imported."""

    def later() -> None:
        try:
            named(name).restore(key, state, shell)
        except Exception as error:  # which must not break the user's import
            warnings.warn(f"Not carried: {key.label} ({describe(error)})", DeviceWarning, stacklevel=1)

    if name in present():
        named(name).restore(key, state, shell)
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
