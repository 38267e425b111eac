"""The errors and the warning that users see."""

import difflib
from collections.abc import Iterable


class DeviceError(Exception):
    """A request could not be met. The message gives the cause and the next step."""

    def _render_traceback_(self) -> list[str]:
        # IPython shows this instead of frames, which would only lead into devwidget.
        return [f"\x1b[31m{type(self).__name__}\x1b[0m: {self}"]


class FrozenError(DeviceError):
    """A setting came after the runtime had already read it."""


class DeviceTimeout(DeviceError, TimeoutError):
    """A time limit ran out."""


class WorkerDied(DeviceError):
    """A worker process ended, or its connection was lost."""


class DeviceWarning(UserWarning):
    """A notice about a device setting, outside a notebook."""


def closest(word: str, choices: Iterable[str]) -> str | None:
    """The choice that `word` is probably a misspelling of."""
    choices = list(choices)
    swapped = [choice for choice in choices if sorted(choice) == sorted(word)]
    return next(iter(swapped or difflib.get_close_matches(word, choices, n=1, cutoff=0.65)), None)


def describe(error: BaseException) -> str:
    """One line about any exception."""
    text = str(error).strip()
    if isinstance(error, DeviceError):
        return text
    return f"{type(error).__name__}: {text.splitlines()[0][:300]}" if text else type(error).__name__
