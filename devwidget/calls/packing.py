"""A function with its arguments on the way to a worker, and what comes back."""

import functools
import io
import warnings
from collections.abc import Mapping
from typing import Any

from .. import carriers
from ..carry import source_texts
from ..carry.api import RANDOM_STATE, Pieces
from ..carry.devices.placement import DeviceMap
from ..carry.modules import own_modules, sources
from ..carry.modules.module_packing import pack_with
from ..carry.pickling.pickler import Rules, StandIns
from ..carry.snapshot.format import read_manifest
from ..carry.snapshot.reader import SnapshotReader
from ..carry.snapshot.writer import Snapshot
from ..core.errors import DeviceError, DeviceWarning, UnmovableVariables
from ..core.modules import current_shell
from ..core.text import some
from ..worker.agent import current_agent


def pack_call(
    fn: object,
    args: tuple[Any, ...],
    kwargs: Mapping[str, Any],
    *,
    random_states: bool = False,
    settings: bool = True,
) -> bytes:
    """Pack a call. The arguments are copied here, so the caller may change them at once.

    With `settings`, what the user's code has changed in libraries and in the process goes along.
    """
    if not callable(fn):
        raise DeviceError(
            f"Expected a function, got {type(fn).__name__}. Pass it uncalled: run(fn, x), not run(fn(x))."
        )
    objects = {"the function": fn, "the arguments": args, "the keywords": dict(kwargs)}
    shell = current_agent().shell or current_shell()  # a notebook need not have loaded the extension
    state = _state(shell if settings else None, random_states)
    modules = own_modules.find(())
    modules = own_modules.reached([objects, state], modules) if modules else {}
    if settings and modules and shell is None:  # their import, which made such changes, does not run there
        state |= carriers.capture(None, modules, only=["changes"])
    try:
        snapshot = _pack(objects, modules, state)
    except UnmovableVariables as error:
        raise DeviceError(f"Cannot send {error}. Make such an object inside the function instead.") from None
    if shell and (unsent := some(sorted(snapshot.manifest.unsaved.keys() & state.keys()))):
        advice = "If the function needs that, make it inside the function."
        warnings.warn(
            f"The call goes without {unsent}, which cannot move. {advice}", DeviceWarning, stacklevel=1
        )
    for item in snapshot.manifest.items:  # to the worker's device go all tensors, wherever they are here
        item.home = None
    snapshot.manifest.notes.sources = source_texts.cell_sources(snapshot.packing.files, shell)
    snapshot.manifest.notes.sets_environment = bool(snapshot.packing.environment_setters)
    if snapshot.manifest.items:
        codes = sources.of_notebook(shell, modules.values())
        snapshot.manifest.notes.ends_steps = sources.is_written_for_xla(codes)
    return snapshot.to_bytes()


def _pack(objects: Mapping[str, object], modules: own_modules.Modules, state: Pieces) -> Snapshot:
    """Make the snapshot of a call.

    A module's global that cannot be sent becomes a placeholder, since the call may never use it.
    """
    pack = functools.partial(Snapshot, objects, DeviceMap(name="cpu"), is_call=True)
    try:
        return pack_with(modules, state, Rules(modules=modules), pack)
    except UnmovableVariables as error:
        if own_faults := {name: why for name, why in error.reasons.items() if name in objects}:
            raise UnmovableVariables(own_faults) from None
    tolerant = functools.partial(pack, stand_ins=StandIns.FOR_ALL)
    return pack_with(modules, state, Rules(modules=modules), tolerant)


def _state(shell: Any, random_states: bool) -> Pieces:
    """Capture the random states if asked, and the settings if there is a shell."""
    if not (shell or random_states):
        return {}
    shared = [name for name, carrier in carriers.present().items() if not carrier.is_notebooks_own]
    pieces = carriers.capture(shell, {}, only=shared).items()
    return {
        label: piece
        for label, piece in pieces
        if (random_states if piece.key.kind == RANDOM_STATE else shell)
    }


def sets_environment(call: bytes) -> bool:
    return read_manifest(io.BytesIO(call))[0].notes.sets_environment


def unpack_result(data: memoryview | None) -> Any:
    if data is None:
        return None
    reader = SnapshotReader(io.BytesIO(data), {}, to_host=True)
    reader.load(DeviceMap(name="cpu"))
    reader.take_over()
    return next(iter(reader.namespace.values()))
