"""What all commands that move the notebook share: a destination, the wording, and a way to try again."""

import abc
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import msgspec

from ...core.errors import UnmovableVariables
from ...core.notices import Notice
from ...core.text import some
from ...selection.commands import Moving, Off
from ...selection.request import Request
from ..view import Activity
from . import summary
from .destinations import Context, Destination
from .move import Arrived, Failed, Move, Origin


@dataclass(frozen=True)
class Stayed:
    """The outcome of a plan that had nothing to move, such as a dry run."""

    text: str
    notice: Notice | None = None
    """The same text as a notice, if the user can do something about it."""


Outcome = Arrived | Failed | Stayed


@dataclass(frozen=True)
class Retry:
    """A button that goes on without what was refused."""

    label: str
    refused: Moving
    names: list[str]
    command: Moving
    cell: int
    """The number of the next cell, at the refusal."""


@dataclass(frozen=True)
class Plan(abc.ABC):
    """One command's move. `Session.go` carries it out, and shows its progress and its outcome."""

    command: Moving
    request: Request
    """The command's request, completed from where the notebook is."""
    is_visit: bool = False
    """Whether the command heads a `%%device` cell."""
    gives_up_on_loss: ClassVar[bool] = True
    """Whether cells run in the host if the plan fails after a crash. Trying again at each would be a loop."""
    replaces_caveats: ClassVar[bool] = True
    """Whether the caveats of the previous move leave the screen."""

    @property
    def is_unasked(self) -> bool:
        """Whether the plan runs by itself, and so shows neither progress nor an error."""
        return False

    @property
    def is_to_host(self) -> bool:
        return isinstance(self.command, Off)

    @property
    def verb(self) -> str:
        """The first word of `attempt`, and of the button that tries again."""
        return self.command.word

    @property
    def attempt(self) -> str:
        """The words that follow "Cannot" in an error."""
        return self.verb

    @property
    def activity(self) -> Activity:
        return Activity.SWITCH

    @property
    def goal(self) -> str:
        """What messages call the place that a switch leads to."""
        return self.request.spec or ""

    @abc.abstractmethod
    def destination(self, origin: Origin, context: Context) -> Destination: ...

    def carry_out(self, origin: Origin, destination: Destination) -> Outcome:
        return Move(origin, destination).run()

    @abc.abstractmethod
    def conclusion(self, origin: Origin, arrived: Arrived, seconds: float, *, bridging: bool) -> str:
        """Return the summary of a move that has succeeded."""

    def failure(self, error: BaseException, afterwards: str) -> str:
        return summary.failure(self.attempt, error, afterwards, self.retry_line)

    def retry_line(self, drop: Sequence[str], keep: Sequence[str] = ()) -> str:
        return f"{'%%device' if self.is_visit else '%device'} {self._command_with(drop, keep).line()}"

    def retry(self, error: BaseException, cell: int) -> Retry | None:
        """Return the way on that loses least, or None where only the cell can try again."""
        if not isinstance(error, UnmovableVariables) or self.is_visit or self.request.dry_run:
            return None
        names, keep = list(error.reasons), error.too_large
        drop = [name for name in names if name not in keep]
        ways = [
            f"with {some(keep, 3)} on the CPU" if keep else "",
            f"without {some(drop, 3)}" if drop else "",
        ]
        label = f"{self.verb.capitalize()} {' and '.join(filter(None, ways))}"
        return Retry(label, self.command, names, self._command_with(drop, keep), cell)

    def _command_with(self, drop: Sequence[str], keep: Sequence[str]) -> Moving:
        typed = self.command.request
        request = replace(
            typed,
            drop=[*typed.drop, *drop],
            keep=[name for name in dict.fromkeys([*typed.keep, *keep]) if name not in drop],
            retarget=[name for name in typed.retarget if name not in (*drop, *keep)],
        )
        return msgspec.structs.replace(self.command, request=request)
