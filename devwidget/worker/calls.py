"""Running a function for `devwidget.run` and `compare`."""

import ast
import contextlib
import io
import linecache
import statistics
import sys
import time
import traceback
from collections.abc import Callable
from typing import Any

from .. import frameworks
from ..carry import carriers, interpreter, retarget
from ..carry.placement import Site, left_on_cpu
from ..carry.snapshot import Culprits, Snapshot
from ..carry.unloading import Unloader
from ..core.errors import DeviceError, describe
from ..core.target import Target
from ..frameworks.cargo import device_type
from .agent import Agent


def call(data: memoryview, agent: Agent, repeats: int | None) -> dict[str, Any]:
    """With `repeats`, also time the function, and say where its results were computed."""
    target = agent.target
    assert target
    loaded: dict[str, Any] = {}
    unloader = Unloader(io.BytesIO(data), Site.of(target), loaded)
    try:
        unloader.load()
    except Culprits as error:
        raise DeviceError(f"Cannot load on {target.label}: {error}") from None
    interpreter.restore_sources(unloader.manifest.extra["sources"], agent.shell)
    _settle(unloader, agent)
    function, arguments, keywords = loaded["the function"], loaded["the arguments"], loaded["the keywords"]
    reply: dict[str, Any] = {}
    try:
        if repeats is None:
            result = function(*arguments, **keywords)
        else:
            result, reply["first"] = _timed(lambda: function(*arguments, **keywords))
            reply["strays"] = _strays(result, target)
        reply["data"] = _pack("the result", result, target)
    except Culprits as error:
        raise DeviceError(f"Cannot bring back from {target.label}: {error}") from None
    except BaseException as error:
        agent.torch_helpers.explain(error)
        return _failure(error, target)
    if repeats is not None:
        reply["steady"] = _steady_time(lambda: function(*arguments, **keywords), repeats)
        reply["runtimes"] = {one.name: one.devices() for one in frameworks.imported() if one.started()}
    return reply


def _settle(unloader: Unloader, agent: Agent) -> None:
    """What was sent is set up for the device, and bridged, as after a switch."""
    holders = unloader.device_holders
    retarget.plan(
        retarget.of_holders(holders), holders, unloader.manifest.source, unloader.site, ()
    ).carry_out()
    pairs = zip(unloader.items, unloader.berths, strict=True)
    moved = list(dict.fromkeys(item.variable for item, berth in pairs if left_on_cpu(item, berth)))
    if moved and not agent.torch_helpers.bridging:
        agent.torch_helpers.arrive(agent.target, moved=moved)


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


def _pack(name: str, value: object, target: Target) -> bytes:
    return Snapshot({name: value}, Site.of(target)).to_bytes()


def _failure(error: BaseException, target: Target) -> dict[str, Any]:
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals is globals():
        frames = frames.tb_next
    reply: dict[str, Any] = {"traceback": "".join(traceback.format_exception(type(error), error, frames))}
    reply["error"] = describe(error)
    with contextlib.suppress(Culprits):
        reply["data"] = _pack("the error", error, target)
    return reply


def _timed(work: Callable[[], object]) -> tuple[object, float]:
    start = time.perf_counter()
    result = work()
    arrays = [array for array, _, _ in carriers.arrays_in(result, carriers.present())]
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
    """The ways in which a result was not computed on the target."""
    site = Site.of(target)
    found = {
        (facts.framework, device_type(facts.device))
        for _, _, facts in carriers.arrays_in(result, carriers.present())
    }
    found -= {("numpy", "cpu")}
    on_plain_cpu = target.on_cpu and not target.is_xla
    strays = [
        f"{framework} computed on {device}"
        for framework, device in sorted(found)
        if device != device_type(site.device(framework)) or (device == "cpu" and not on_plain_cpu)
    ]
    relevant = ["torch_xla"] if target.is_xla else target.frameworks
    if (
        not found
        and not on_plain_cpu
        and not any(one.name in relevant and one.started() for one in frameworks.imported())
    ):
        strays.append("no runtime was started on it")
    return strays
