"""What a move tells its progress display."""

from collections.abc import Callable
from typing import Protocol

from ...core.meter import Reading
from .link import Message


class Metered(Protocol):
    """A process that can tell how far it has come."""

    @property
    def alive(self) -> bool: ...
    def read_progress(self, then: Callable[[Reading | None], object]) -> None: ...


class Progress:
    """The progress display of a move. This base class shows nothing."""

    def step(self, name: str, figures: str = "", fraction: float | None = None) -> None:
        """Show the present step. With `fraction`, there is a bar."""

    def follow(self, process: Metered) -> None:
        """Take the figures from this process, which has the work in hand now."""

    def expect(self, nbytes: int) -> None:
        """Note how many bytes are to move."""

    def waiting(self, kernel: str, seconds: float) -> None:
        self.step(f"waiting for the kernel {kernel}", f"{seconds:.0f} s so far")

    def show(self, message: Message) -> None:
        """Show what a worker publishes during the move."""
