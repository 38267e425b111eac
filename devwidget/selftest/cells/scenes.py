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
    """On the CPU."""
    there: str = ""
    restarted: str = ""
    back: str = ""
    """On the CPU again."""
    again: str = ""
    """On the device again."""
    why_not: Callable[[Target], str | None] = lambda _: None


@dataclass(frozen=True)
class Rehearsal:
    imports: str
    make: str
    """Makes an array on the expected device."""
    verify: str
    """Computes with that array, and checks its place and its values."""
    ballast: str
    """Takes BALLAST_BYTES of the device, in the variable `ballast`."""
    late_setting: tuple[str, str]
    """One that has been read by then, and a value that nobody has."""
    scenes: tuple[Scene, ...]
    poison: str = ""
    """Fails an assert on a card. It leaves `lost` there, and `safe`, a sequence of two ones, on the CPU."""
