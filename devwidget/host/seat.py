"""The process that runs the user's code, seen from a switch, and moving a snapshot out of and into one."""

from collections.abc import Callable
from typing import Any, Protocol

from ..carry.snapshot import Culprits
from ..carry.spool import Spool
from ..worker.agent import Agent
from ..worker.operations import Operations
from . import transfer
from .link import Json
from .process import WorkerProcess

Progress = Callable[[str], None]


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
        transfer.fetch(seat, spool, progress)


def load(seat: Seat, spool: Spool, setup: Json, progress: Progress) -> Json:
    if isinstance(seat, WorkerProcess) and not seat.shares_files:
        transfer.send(seat, spool, progress)
    progress("loading variables")
    facts = {name: setup[name] for name in ("uses_jax", "unselected_device")}
    result = seat.call("load", path=spool.path if seat.shares_files else None, **facts)
    report: Json = checked(result)["report"]
    return report
