"""Autosave: when a checkpoint is due, and writing it."""

import contextlib
import enum
import threading
import time
from collections.abc import Callable
from pathlib import Path

from ...carry.snapshot.file.format import Index
from ...carry.snapshot.file.writer import SaveWriter
from ...core.errors import DeviceError, NoData, WorkerDied, describe
from ...core.platform import files
from ...core.protocol import Json
from ...core.text import some
from ..processes.progress import Progress
from ..session.destinations import Context
from ..session.move import Arrived, Failed, Move, Origin
from ..session.states import Running
from .destinations import NotNow, Stamp, ToCheckpoint
from .offers import Offer
from .series import Journal, Series, SeriesWriter, expire

_QUIET_SECONDS = 1.0
_REST_FOR_EACH_SECOND = 9  # so that checkpoints take a tenth of the time at most
LONG_CELL_SECONDS = 30
_SHORTEST_TURN_SECONDS = 2  # between two cells
_AT_ONCE_SECONDS, _WORTH_A_TURN_SECONDS = 0.25, 5
WITHOUT_LIMIT = 1e9  # JSON has no infinity
_SHARE_OF_DISK = 4
_WAIT_SECONDS = 30


class Skipped(enum.Enum):
    """A reason for writing no checkpoint that is no fault, and so gets no banner."""

    NO_DATA = "the notebook has no data"
    RUNTIME_FAILED = "the runtime has failed"

    def __str__(self) -> str:
        return self.value


class _CancellableProgress(Progress):
    """A progress that shows nothing. Its steps come only while pieces are fetched from another machine."""

    is_cancelled = False

    def step(self, name: str, figures: str = "", fraction: float | None = None) -> None:
        if self.is_cancelled:
            raise NotNow


class Checkpoints:
    """The schedule and the writer of a kernel's checkpoints."""

    def __init__(self, on_news: Callable[[], None]) -> None:
        """`on_news` is called from another thread, after each try."""
        self._on_news = on_news
        self.is_on = False
        self.last: Json | None = None
        self.why_none: Skipped | str | None = None
        """Why the last try wrote no checkpoint. A text describes a fault."""
        self._writer: SeriesWriter | None = None
        self._recovered: Journal | None = None
        """The journal of the checkpoint that the notebook has come from, until it has a newer one."""
        self._changes, self._changes_saved = 1, 0
        """The count of the notebook's changes, now and at the last checkpoint."""
        self._quiet_at = self._rested_at = 0.0
        self._thread: threading.Thread | None = None
        self._progress = _CancellableProgress()
        self._has_let_go = threading.Event()
        """Set once the checkpoint needs nothing more of the process that runs the cells."""
        self._names: set[str] = set()
        self.about_secrets = ""
        """What the last checkpoint has done with the notebook's secrets."""
        self._cell_began: float | None = time.monotonic()  # the first may be running already
        self._cell_ended, self._follows_at_once = 0.0, False
        self._unsaved_seconds = self._last_try_seconds = 0.0

    @property
    def series(self) -> Series | None:
        return self._writer.series if self._writer else None

    @property
    def is_writing(self) -> bool:
        return self._thread is not None and self._thread.is_alive()

    @property
    def is_behind(self) -> bool:
        return self.is_on and self._changes != self._changes_saved

    def turn(self, *, on: bool) -> None:
        self.is_on = on

    def note_change(self, cell: int | None = None) -> None:
        self._changes += 1
        for journal in (self._writer and self._writer.journal, self._recovered):
            if journal and cell is not None:
                journal.note(cell)

    def note_recovery(self, series: Series, index: Index) -> None:
        if self.last is None:
            with contextlib.suppress(OSError):
                self._recovered, self.last = Journal(series), _described(index, [])

    def note_idle(self) -> None:
        self._cell_ended = time.monotonic()
        self._quiet_at = self._cell_ended + _QUIET_SECONDS

    def note_cell_start(self, *, is_work: bool) -> None:
        now = time.monotonic()
        self._cell_began = now if is_work else None
        self._follows_at_once = now - self._cell_ended < _AT_ONCE_SECONDS

    def turn_after_cell(self, is_next_queued: Callable[[], bool]) -> float | None:
        """Return how long a checkpoint may hold up what follows this cell, or None if it must not."""
        now, began, self._cell_began = time.monotonic(), self._cell_began, None
        seconds = 0 if began is None else now - began
        self._unsaved_seconds += seconds
        if not self.is_behind:
            return None
        if seconds >= LONG_CELL_SECONDS:
            return WITHOUT_LIMIT
        if now < self._rested_at or self.is_writing:
            return None
        # Some front ends queue nothing, but send each cell as soon as the last has ended.
        is_in_run = self._follows_at_once and self._unsaved_seconds >= _WORTH_A_TURN_SECONDS
        if not (is_in_run or is_next_queued()):
            return None
        # A try that is cut short makes the next turn longer, and the rest before it too.
        earned = self._unsaved_seconds / _REST_FOR_EACH_SECOND
        return max(_SHORTEST_TURN_SECONDS, 2 * self._last_try_seconds, earned)

    def due_in(self) -> float | None:
        return max(self._quiet_at, self._rested_at) - time.monotonic() if self.is_behind else None

    def skip(self, why: Skipped | str | None) -> None:
        """Write no checkpoint until the next change."""
        self.why_none, self._changes_saved = why, self._changes

    def write(
        self, origin: Origin, parent: Path, stamp: Stamp, names: set[str], seconds: float | None = None
    ) -> None:
        """Write a checkpoint that gives way to any request, and return once this thread is needed no more.

        With `seconds`, wait for it instead, and give it up after that long. That raises if it is interrupted.
        """
        # Most variables are gone, as after %reset. The checkpoint of the old work must stay.
        if 2 * len(names & self._names) < len(self._names):
            self._end_series()
        self._names = names
        self._has_let_go = threading.Event()
        self._progress = _CancellableProgress()
        started, changes = time.monotonic(), self._changes
        context = Context(origin.process.preferences, origin.process.folder, self._progress)
        destination = ToCheckpoint(context, origin, lambda: self._next_file(parent), stamp, seconds)
        move = Move(origin, destination, as_copy=True)
        outcome = None if isinstance(origin.state, Running) and seconds is None else move.run()

        def go_on() -> None:
            try:
                moved = outcome or move.run()
                self._has_let_go.set()
                self._finish(moved, destination, changes)
            finally:
                self._has_let_go.set()
                ended = time.monotonic()
                self._last_try_seconds = 0 if self.why_none is Skipped.NO_DATA else ended - started
                self._rested_at = ended + _REST_FOR_EACH_SECOND * self._last_try_seconds
                self._on_news()

        self._thread = threading.Thread(target=go_on, name="devwidget checkpoint", daemon=True)
        self._thread.start()
        if seconds is not None:
            self.join()
            if isinstance(outcome, Failed) and isinstance(outcome.error, KeyboardInterrupt):
                raise KeyboardInterrupt

    def _next_file(self, parent: Path) -> tuple[SaveWriter, int | None]:
        if not (
            self._writer
            and self._writer.series.folder.parent == parent
            and self._writer.series.folder.is_dir()
        ):
            self._end_series()
            self._writer = SeriesWriter(parent)
        free = files.free_bytes(parent)
        room = None if free is None else (free + self._writer.series.nbytes()) // _SHARE_OF_DISK
        return self._writer.next_file(), room

    def _finish(self, outcome: Arrived | Failed, destination: ToCheckpoint, changes: int) -> None:
        try:
            if isinstance(outcome, Failed):
                raise outcome.error
            index, report, writer = destination.finish(), outcome.reports[0], self._writer
        except (NotNow, WorkerDied, KeyboardInterrupt):
            return
        except Exception as error:
            self.why_none = Skipped.NO_DATA if isinstance(error, NoData) else describe(error)
            self._changes_saved = changes
            return
        left = report.left | report.lost_state
        self.last = _described(index, list(dict.fromkeys([*left, *index.about.settings.secrets])))
        self.about_secrets = _about_secrets(destination.secrets_left_out, destination.secrets_stored)
        self._unsaved_seconds = 0
        self._forget_recovered()
        self.why_none, self._changes_saved = None, changes
        if writer:
            writer.remove_unused(index)
            if len(writer.series.files()) == 1:
                with contextlib.suppress(OSError, DeviceError):
                    expire(writer.series.folder.parents[2])

    def join(self) -> None:
        """Wait for the end of the checkpoint that is being written."""
        if self._thread:
            self._thread.join()

    def wait_for_process(self) -> None:
        """Wait until no checkpoint needs the process that runs the cells. The disk may take much longer."""
        self._progress.is_cancelled = True
        if self.is_writing:
            self._has_let_go.wait()

    def wait(self, seconds: float | None = None) -> None:
        """Wait for the checkpoint that is being written.

        What has yet to come from another machine is given up.
        """
        self._progress.is_cancelled = True
        if self._thread and self._thread is not threading.current_thread():
            self._thread.join(seconds)

    def set_aside(self) -> Offer | None:
        """End the series and return its offer, so that later checkpoints do not take its place."""
        self.wait(_WAIT_SECONDS)
        offers = (Offer.of(holder.series) for holder in (self._writer, self._recovered) if holder)
        offer = next(filter(None, offers), None)
        self._end_series()
        self._forget_recovered()
        self.last = None
        return offer

    def _forget_recovered(self) -> None:
        recovered, self._recovered = self._recovered, None
        if recovered:
            recovered.close()

    def _end_series(self) -> None:
        if self._writer:
            self._writer.close()
        self._writer = None


def _about_secrets(left_out: list[str], stored: list[str]) -> str:
    lines = []
    if left_out:
        lines.append(
            f"Checkpoints leave out these secrets, so set them again after a recovery: {some(left_out, 20)}."
        )
    if stored:
        lines.append(
            "Checkpoints hold these, which may be secrets, since your code or data has them: "
            f"{some(stored, 20)}. To stop that, run: %device autosave off"
        )
    return "\n".join(lines)


def _described(index: Index, without: list[str]) -> Json:
    return {"cell": index.about.cell, "time": index.about.time, "size": index.nbytes, "without": without}
