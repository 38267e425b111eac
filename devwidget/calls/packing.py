"""A function with its arguments on the way to a worker, and what comes back."""

import contextlib
import importlib.machinery
import io
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import cloudpickle

from ..carry import carriers
from ..carry import shell as shell_state
from ..carry.placement import DeviceMap
from ..carry.snapshot.reader import SnapshotReader
from ..carry.snapshot.writer import Snapshot
from ..core.errors import DeviceError, UnmovableVariables
from ..core.modules import is_library
from ..frameworks.carrier import RANDOM_STATE
from ..worker.agent import current_agent


def pack_call(
    fn: object, args: tuple[Any, ...], kwargs: Mapping[str, Any], *, random_states: bool = False
) -> bytes:
    """The arguments are copied here, so the caller may change them at once."""
    if not callable(fn):
        raise DeviceError(
            f"Expected a function, got {type(fn).__name__}. Pass it uncalled: run(fn, x), not run(fn(x))."
        )
    objects = {"the function": fn, "the arguments": args, "the keywords": dict(kwargs)}
    state = carriers.capture(None, {}) if random_states else {}
    state = {label: piece for label, piece in state.items() if label.endswith(RANDOM_STATE)}
    try:
        with _by_value_unless_importable(getattr(fn, "__module__", None)):
            snapshot = Snapshot(objects, DeviceMap(name="cpu"), state=state, trims_views=True)
    except UnmovableVariables as error:
        raise DeviceError(f"Cannot send {error}. Make such an object inside the function instead.") from None
    for item in snapshot.manifest.items:  # to the worker's device go all tensors, wherever they are here
        item.home = None
    snapshot.manifest.notes.sources = shell_state.sources(snapshot.packing.files, current_agent().shell)
    return snapshot.to_bytes()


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
