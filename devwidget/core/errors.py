"""The errors and the warning that users see."""

import difflib
from collections.abc import Iterable, Mapping

from .text import size


class DeviceError(Exception):
    """A request could not be met. The message gives the cause and the next step."""

    @property
    def shown_name(self) -> str:
        return "DeviceError" if isinstance(self, Refused | ShortOfMemory) else type(self).__name__

    def _render_traceback_(self) -> list[str]:
        # IPython shows this instead of frames, which would only lead into devwidget.
        return [f"\x1b[31m{self.shown_name}\x1b[0m: {self}"]


class FrozenError(DeviceError):
    """A setting came after the runtime had already read it."""


class DeviceTimeout(DeviceError, TimeoutError):
    """A time limit ran out."""


class WorkerDied(DeviceError):
    """A worker process ended, or its connection was lost."""

    def __init__(self, what: str, last_output: str = "") -> None:
        super().__init__(what + (f". Its last output:\n{last_output}" if last_output else ""))
        self.what, self.last_output = what, last_output


class UnmovableVariables(DeviceError):
    """Some of the named objects cannot be saved or loaded."""

    def __init__(
        self, reasons: Mapping[str, str], too_large: Iterable[str] = (), versions: Iterable[str] = ()
    ) -> None:
        super().__init__("; ".join(f"{name}: {reason}" for name, reason in reasons.items()))
        self.reasons = dict(reasons)
        self.too_large = list(too_large)
        """The variables for which the device had no room, and which could stay on the CPU instead."""
        self.versions = list(versions)
        """Each library that has another version where the variables were to load, with both versions."""


class ShortOfMemory(DeviceError):
    """A move would take more memory than is free."""

    @classmethod
    def of(cls, work: str, needed: int, free: int) -> "ShortOfMemory":
        return cls(
            f"{work} needs {size(needed)} of memory, and {size(free)} is free. "
            "Delete large variables or leave them behind with --drop; %device where lists them"
        )


class VanishedName(DeviceError, AttributeError):
    """A library no longer has a name that devwidget would replace."""


class NoData(DeviceError):
    """A notebook with nothing but imports and definitions would take the place of real work."""


class DeviceWarning(UserWarning):
    """A notice about a device setting, outside a notebook."""


def closest(word: str, choices: Iterable[str]) -> str | None:
    """The choice that `word` is probably a misspelling of."""
    choices = list(choices)
    swapped = [choice for choice in choices if sorted(choice) == sorted(word)]
    return next(iter(swapped or difflib.get_close_matches(word, choices, n=1, cutoff=0.65)), None)


def describe(error: BaseException) -> str:
    """Describe any exception in one line."""
    text = str(error).strip()
    if isinstance(error, DeviceError):
        return text
    return f"{type(error).__name__}: {text.splitlines()[0][:300]}" if text else type(error).__name__


class Refused(DeviceError):
    """A switch has failed with the variables at hand, so a cell that catches this can go on."""


def as_device_error(error: BaseException) -> DeviceError:
    if isinstance(error, DeviceError):
        return error
    if isinstance(error, KeyboardInterrupt):
        return DeviceError("The command was interrupted.")
    return DeviceError(
        f"devwidget has failed with {describe(error)}. To see where the notebook is, run: %device status"
    )
