"""The self-test that each trick passes before its first use."""

from collections.abc import Callable
from dataclasses import dataclass

from ..core.errors import DeviceError


@dataclass
class Trick:
    """A use of CPython's or a library's internals, with the self-test that must pass first."""

    subject: str
    otherwise: str
    """What the user can expect where the self-test fails."""
    check: Callable[[], bool]
    has_passed: bool | None = None

    def works(self) -> bool:
        if self.has_passed is None:
            try:
                self.has_passed = bool(self.check())
            except (RecursionError, MemoryError):  # these may pass, and say nothing of the layout
                raise
            except Exception:
                self.has_passed = False
        return self.has_passed

    def require(self) -> None:
        """Refuse by name, unless the trick works."""
        if not self.works():
            raise DeviceError(f"devwidget cannot reach {self.subject} in this version. See: %device doctor")


TRICKS: list[Trick] = []
"""The tricks of the modules that have been imported."""


def self_test(subject: str, *, otherwise: str) -> Callable[[Callable[[], bool]], Trick]:
    """Turn a check into a trick. The check must not follow a pointer, or write, before it has validated."""

    def register(check: Callable[[], bool]) -> Trick:
        TRICKS.append(Trick(subject, otherwise, check))
        return TRICKS[-1]

    return register
