"""Running a function for `devwidget.run` and `compare`."""

import ast
import contextlib
import functools
import io
import linecache
import statistics
import sys
import time
import traceback
import warnings
from collections.abc import Callable
from typing import Any

from msgspec import Struct

from ... import carriers, frameworks
from ...bridge.control import SwitchEffects
from ...carry import source_texts
from ...carry.api import RANDOM_STATE
from ...carry.devices import retarget
from ...carry.devices.placement import DeviceMap
from ...carry.report import moved_variables
from ...carry.snapshot.reader import SnapshotReader
from ...carry.snapshot.writer import Snapshot
from ...core.errors import DeviceError, DeviceWarning, UnmovableVariables, describe
from ...core.target import Target, device_type
from .base import WorkerRequest, Workspace


class Measurements(Struct):
    first_seconds: float
    strays: list[str]
    steady_seconds: float | None = None
    runtimes: dict[str, list[str]] = {}


class Returned(Struct):
    data: memoryview | None = None
    """A snapshot of the result, or of the error if there is a `traceback`."""
    measurements: Measurements | None = None
    traceback: str | None = None
    error: str = ""


class Call(WorkerRequest[Returned], frozen=True):
    data: memoryview
    repeats: int | None
    """If set, also time the function, and say where its results were computed."""

    def perform(self, workspace: Workspace) -> Returned:
        agent, target = workspace.agent, workspace.agent.target
        assert target
        loaded = _load(self.data, workspace, target)
        arguments = (*self.first_arguments(workspace), *loaded["the arguments"])
        work = functools.partial(loaded["the function"], *arguments, **loaded["the keywords"])
        try:
            result, seconds = (work(), 0.0) if self.repeats is None else _timed(work)
            measured = None if self.repeats is None else Measurements(seconds, _strays(result, target))
            data = _pack("the result", result, target)
        except UnmovableVariables as error:
            raise DeviceError(f"Cannot bring back from {target.label}: {error}") from None
        except BaseException as error:
            agent.bridging.explain(error)
            return _failure(error, target)
        if measured:
            measured.steady_seconds = _steady_time(work, self.repeats or 0)
            measured.runtimes = {
                adapter.name: adapter.devices() for adapter in frameworks.imported() if adapter.started()
            }
        return Returned(data, measured)

    def first_arguments(self, workspace: Workspace) -> tuple[object, ...]:
        return ()


class CallWithSpool(Call, frozen=True):
    """A call whose function first takes the path of a file, for data that is too large for a message."""

    path: str | None
    """The file, or None for a worker that shares no files, whose own spool the host fills or fetches."""

    def first_arguments(self, workspace: Workspace) -> tuple[object, ...]:
        return (self.path or (workspace.spool or workspace.open_spool()).path,)


def _load(data: memoryview, workspace: Workspace, target: Target) -> dict[str, Any]:
    """Load the function and its arguments, set up for the device and bridged as after a switch."""
    agent, reader = workspace.agent, SnapshotReader(io.BytesIO(data), {})
    manifest, with_arrays = reader.manifest, {item.variable for item in reader.items}
    # What the caller has not changed since the last call stays as calls have left it, such as a cache.
    sent = {
        entry.name: manifest.records[entry.record].checksum
        for entry in manifest.entries
        if (entry.module or entry.carrier) and entry.name not in with_arrays and entry.kind != RANDOM_STATE
    }
    needed = {
        entry.record
        for entry in manifest.entries
        if workspace.sent.get(entry.name, "") != sent.get(entry.name)
    }
    try:
        reader.load(
            DeviceMap.of(target),
            drop={entry.name: "here already" for entry in manifest.entries if entry.record not in needed},
            shell=agent.shell,
        )
    except UnmovableVariables as error:
        raise DeviceError(f"Cannot load on {target.label}: {error}") from None
    reader.disown()
    for name in manifest.owners:
        if why := target.why_left_on_cpu(name):
            warning = f"{name} cannot use {target.label} ({why}), so its arrays are on the CPU in this call"
            warnings.warn(warning, DeviceWarning, stacklevel=1)
    workspace.sent |= sent
    source_texts.restore_sources(reader.manifest.notes.sources, agent.shell)
    modules = [*manifest.modules, *manifest.imported]
    retarget.for_call(modules, reader.device_holders, manifest.source, reader.devices)
    if not agent.bridging.is_on and (moved := moved_variables(reader.manifest, reader.landings)):
        agent.bridging.start(target, effects=SwitchEffects(moved, ends_steps=manifest.notes.ends_steps))
    return reader.namespace


def _pack(name: str, value: object, target: Target) -> memoryview:
    """Pickle what the function has made, which is the caller's from now on."""
    snapshot = Snapshot({name: value}, DeviceMap.of(target), is_call=True)
    data = snapshot.to_bytes()
    snapshot.give_up()
    return memoryview(data)


def _failure(error: BaseException, target: Target) -> Returned:
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals is globals():
        frames = frames.tb_next
    reply = Returned(
        traceback="".join(traceback.format_exception(type(error), error, frames)), error=describe(error)
    )
    with contextlib.suppress(UnmovableVariables):
        reply.data = _pack("the error", error, target)
    return reply


def evaluate_cell(text: str) -> object:
    """Run a cell in this worker's namespace, and return its last expression."""
    shell = sys.modules["IPython"].get_ipython()
    source = shell.transform_cell(text)
    name = "<compared cell>"
    linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
    *statements, last = ast.parse(source, name).body
    assert isinstance(last, ast.Expr)
    exec(compile(ast.Module(statements, []), name, "exec"), shell.user_ns)
    return eval(compile(ast.Expression(last.value), name, "eval"), shell.user_ns)


def _timed(work: Callable[[], object]) -> tuple[object, float]:
    start = time.perf_counter()
    result = work()
    arrays = [array for array, _, _ in carriers.arrays_in(result, carriers.present().values())]
    for adapter in frameworks.imported():
        adapter.synchronize(arrays)
    return result, time.perf_counter() - start


def _steady_time(work: Callable[[], object], repeats: int) -> float | None:
    quiet = io.StringIO()
    # Code that cannot run twice has no steady state, and its first result still stands.
    with contextlib.redirect_stdout(quiet), contextlib.redirect_stderr(quiet), contextlib.suppress(Exception):
        return statistics.median(_timed(work)[1] for _ in range(repeats))
    return None


def _strays(result: object, target: Target) -> list[str]:
    """Return the ways in which a result was not computed on the target."""
    placements = {
        (facts.framework, device_type(facts.device))
        for _, _, facts in carriers.arrays_in(result, carriers.present().values())
    }
    placements -= {("numpy", "cpu")}
    on_plain_cpu = target.on_cpu and not target.is_xla
    strays = [
        f"{framework} computed on {device}"
        for framework, device in sorted(placements)
        if device != device_type(target.device(framework)) or (device == "cpu" and not on_plain_cpu)
    ]
    relevant = [frameworks.XLA.name] if target.is_xla else target.frameworks
    if (
        not placements
        and not on_plain_cpu
        and not any(adapter.name in relevant and adapter.started() for adapter in frameworks.imported())
    ):
        strays.append("no runtime was started on it")
    return strays
