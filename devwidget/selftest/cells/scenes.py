"""The cells with which `devwidget selftest` tries a framework.

They run in a real notebook, and fail by raising. There `expected` gives the type of device on which each
framework should now be, and `TOLERANCE` how far a number from the device may be from the CPU's.
"""

from collections.abc import Callable
from dataclasses import dataclass

from ...core.target import Target

TRAINING, RESTART = "training", "restart on the device"
LAYERS, RANDOM = "convolution and LSTM", "random state"
BALLAST_BYTES = 256 << 20


@dataclass(frozen=True)
class Scene:
    """A part of one check, with a cell for each stop of a tour that all scenes make together."""

    check: str
    before: str = ""
    """The cell for the first stop, on the CPU."""
    there: str = ""
    restarted: str = ""
    back: str = ""
    """The cell for when the tour is back on the CPU."""
    again: str = ""
    """The cell for when the tour is on the device again."""
    why_not: Callable[[Target], str | None] = lambda _: None


@dataclass(frozen=True)
class FrameworkCells:
    """All the cells with which the selftest tries one framework."""

    imports: str
    make: str
    """A cell that makes an array on the expected device."""
    verify: str
    """A cell that computes with that array, and checks its place and its values."""
    ballast: str
    """A cell that takes BALLAST_BYTES of the device, in the variable `ballast`."""
    late_setting: tuple[str, str]
    """A setting that has been read by then, and a value for it that nobody uses."""
    scenes: tuple[Scene, ...]
    poison: str = ""
    """A cell that fails an assert on a card. It leaves `lost` there, and `safe`, two ones, on the CPU."""
