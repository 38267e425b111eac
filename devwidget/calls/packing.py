"""A function with its arguments on the way to a worker, and what comes back."""

import contextlib
import functools
import importlib.machinery
import io
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import cloudpickle

from ..carry import carriers
from ..carry import shell as shell_state
from ..carry.modules import own
from ..carry.modules.packing import pack_with
from ..carry.placement import DeviceMap
from ..carry.snapshot.reader import SnapshotReader
from ..carry.snapshot.writer import Snapshot
from ..core.errors import DeviceError, UnmovableVariables
from ..core.modules import is_library
from ..frameworks.carrier import RANDOM_STATE
from ..worker.agent import current_agent


def pack_call(
    fn: object,
    args: tuple[Any, ...],
    kwargs: Mapping[str, Any],
    *,
    random_states: bool = False,
    settings: bool = True,
    same_installation: bool = True,
) -> bytes:
    """The arguments are copied here, so the caller may change them at once.

    With `settings`, what a notebook's cells have changed in libraries and in the process goes along.
    """
    if not callable(fn):
        raise DeviceError(
            f"Expected a function, got {type(fn).__name__}. Pass it uncalled: run(fn, x), not run(fn(x))."
        )
    objects = {"the function": fn, "the arguments": args, "the keywords": dict(kwargs)}
    shell = current_agent().shell
    state = _state(shell if settings else None, random_states)
    save = functools.partial(Snapshot, objects, DeviceMap(name="cpu"), is_call=True)
    try:
        with _by_value_unless_importable(getattr(fn, "__module__", None)):
            modules = own.find(())
            modules = own.reached([objects, state], modules) if modules else {}
            # A script's or a test's own module is imported there, as by multiprocessing.
            snapshot = pack_with(
                {
                    key: one
                    for key, one in modules.items()
                    if key not in cloudpickle.list_registry_pickle_by_value()
                },
                lambda carried, values: save(modules=carried, state=values | state),
                None,
                by_value=same_installation and shell is not None,
            )
    except UnmovableVariables as error:
        raise DeviceError(f"Cannot send {error}. Make such an object inside the function instead.") from None
    for item in snapshot.manifest.items:  # to the worker's device go all tensors, wherever they are here
        item.home = None
    snapshot.manifest.notes.sources = shell_state.cell_sources(snapshot.packing.files, shell)
    return snapshot.to_bytes()


def _state(shell: Any, random_states: bool) -> dict[str, tuple[str, object]]:
    """Without a shell, no settings."""
    if not (shell or random_states):
        return {}
    shared = [name for name, carrier in carriers.present().items() if not carrier.is_notebooks_own]
    pieces = carriers.capture(shell, {}, only=shared).items()
    return {label: one for label, one in pieces if (random_states if label.endswith(RANDOM_STATE) else shell)}


@contextlib.contextmanager
def _by_value_unless_importable(name: str | None) -> Iterator[None]:
    """pytest can load a test file from a folder that is not on the path."""
    module = sys.modules.get(name or "")
    top = (name or "").partition(".")[0]
    findable = name == "__main__" or top in sys.stdlib_module_names or _is_findable(top, tuple(sys.path))
    if module is None or findable or name in cloudpickle.list_registry_pickle_by_value():
        yield
        return
    cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        cloudpickle.unregister_pickle_by_value(module)


def _is_findable(package: str, path: tuple[str, ...]) -> bool:
    spec = getattr(sys.modules.get(package), "__spec__", None)
    found = importlib.machinery.PathFinder.find_spec(package, path) if package else None
    return bool(found and spec and found.origin == spec.origin) or is_library(package)


def unpack_result(data: memoryview | None) -> Any:
    if data is None:
        return None
    reader = SnapshotReader(io.BytesIO(data), {}, to_host=True)
    reader.load(DeviceMap(name="cpu"))
    reader.take_over()
    return next(iter(reader.namespace.values()))
