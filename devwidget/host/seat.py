"""The process that runs the user's code, seen from a switch, and moving a snapshot out of and into one."""

import time
from collections.abc import Callable
from typing import Any, Protocol

from ..carry.snapshot import Culprits
from ..carry.spool import Spool
from ..core.text import size
from ..worker.agent import Agent
from ..worker.operations import Operations
from .link import Json
from .process import WorkerProcess, result_of

Progress = Callable[[str], None]
_CHUNK, _IN_FLIGHT = 4 << 20, 4


class Seat(Protocol):
    shares_files: bool

    @property
    def alive(self) -> bool: ...
    def call(self, operation: str, **arguments: Any) -> Json: ...
    def interrupt(self) -> None: ...


class OwnSeat:
    """This very process."""

    shares_files = alive = True

    def __init__(self, agent: Agent) -> None:
        self._operations = Operations(agent)

    def call(self, operation: str, **arguments: Any) -> Json:
        result: Json = getattr(self._operations, operation)(**arguments)
        return result

    def interrupt(self) -> None:
        pass


def checked(result: Json) -> Json:
    if "culprits" in result:
        raise Culprits(result["culprits"])
    return result


def save(seat: Seat, spool: Spool, progress: Progress) -> None:
    """Write the snapshot that `seat` has packed."""
    checked(seat.call("write", path=spool.path if seat.shares_files else None))
    if isinstance(seat, WorkerProcess) and not seat.shares_files:
        _in_chunks(
            spool.nbytes,
            lambda offset: seat.submit("send", offset=offset, nbytes=_CHUNK),
            lambda result: spool.append(result["data"]),
            lambda state: progress(f"fetching variables, {state}"),
        )
        seat.call("close_spool")


def load(seat: Seat, spool: Spool, setup: Json, progress: Progress) -> Json:
    if isinstance(seat, WorkerProcess) and not seat.shares_files:
        seat.call("open_spool", nbytes=spool.nbytes)
        _in_chunks(
            spool.nbytes,
            lambda offset: seat.submit("receive", data=spool.read(offset, _CHUNK)),
            lambda result: None,
            lambda state: progress(f"sending variables, {state}"),
        )
    progress("loading variables")
    result = seat.call("load", path=spool.path if seat.shares_files else None, uses_jax=setup["uses_jax"])
    report: Json = checked(result)["report"]
    return report


def _in_chunks(
    total: int, ask: Callable[[int], Any], take: Callable[[Json], None], progress: Progress
) -> None:
    """A few chunks are under way at a time: enough to fill the link, and all that memory holds."""
    offsets, start = range(0, total, _CHUNK), time.monotonic()
    waiting = [ask(offset) for offset in offsets[:_IN_FLIGHT]]
    for number, offset in enumerate(offsets):
        take(result_of(waiting.pop(0)))
        waiting += [ask(later) for later in offsets[number + _IN_FLIGHT :][:1]]
        done = min(offset + _CHUNK, total)
        bar = "\u2588" * (10 * done // total)
        progress(
            f"{bar:\u2591<10} {size(done)} of {size(total)} at {size(done / (time.monotonic() - start))}/s"
        )
