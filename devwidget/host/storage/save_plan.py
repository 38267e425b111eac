"""The plan of `%device save`."""

from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import ClassVar

from ...carry.snapshot.file.format import MAGIC
from ...carry.snapshot.file.reader import index_of
from ...carry.snapshot.file.writer import SaveWriter
from ...core.errors import DeviceError, NoData
from ...core.platform import files
from ..session import summary
from ..session.destinations import Context, Destination
from ..session.move import Arrived, Move, Origin
from ..session.plan import Outcome, Plan
from ..view import Activity
from .destinations import Stamp, ToFile
from .notebook_place import make_private


@dataclass(frozen=True)
class SavePlan(Plan):
    """Writes a copy of the notebook to a file. The notebook stays where it is."""

    _: KW_ONLY
    path: Path
    stamp: Stamp
    remarks: list[str]
    replaces_caveats: ClassVar[bool] = False

    @property
    def activity(self) -> Activity:
        return Activity.SAVE

    @property
    def attempt(self) -> str:
        return f"save to {self.path}"

    def destination(self, origin: Origin, context: Context) -> Destination:
        earlier = index_of(self.path)
        return ToFile(self.request, context, origin, self._begin, self.stamp, needs_data=bool(earlier))

    def _begin(self) -> tuple[SaveWriter, int | None]:
        if self.path.exists() and not _is_save_or_empty(self.path):
            raise DeviceError("that file exists, and is not a save. Delete it, or choose another name")
        make_private(self.path.parent)
        return SaveWriter(self.path), files.free_bytes(self.path.parent)

    def carry_out(self, origin: Origin, destination: Destination) -> Outcome:
        outcome = Move(origin, destination, as_copy=True).run()
        if isinstance(outcome, Arrived) and isinstance(destination, ToFile):
            outcome.reports[0].remarks |= {
                "Left out, since they look like secrets": destination.secrets_left_out,
                "In it all the same, since a variable or your code has the value": destination.secrets_stored,
            }
        return outcome

    def failure(self, error: BaseException, afterwards: str) -> str:
        if isinstance(error, NoData):
            return (
                f"Cannot {self.attempt}: {error}, and that file holds an earlier save.\n"
                "To bring that back, use %device load. To replace it all the same, delete it first."
            )
        return super().failure(error, afterwards)

    def conclusion(self, origin: Origin, arrived: Arrived, seconds: float, *, bridging: bool) -> str:
        return summary.sentences(
            f"Saved {summary.amount(arrived.reports)} to {self.path} ({seconds:.1f} s)",
            *summary.details(arrived.reports, summary.SAVED),
            *self.remarks,
        )


def _is_save_or_empty(path: Path) -> bool:
    if not path.is_file():
        return False
    with open(path, "rb") as file:
        return MAGIC.startswith(file.read(len(MAGIC)))
