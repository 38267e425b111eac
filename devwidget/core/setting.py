"""A setting: when it is read, and which values it takes.

A deadline is a milestone of the process, written `owner:moment`. After it, the owner ignores changes.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from . import values
from .values import Values

NUMPY_IMPORT, PROCESS_START = "numpy:import", "process:start"


@dataclass(frozen=True)
class Setting:
    name: str
    deadlines: tuple[str, ...]
    values: Values = values.TEXT
    chooses_device: bool = False
    """Whether a spec decides the value, whatever the user wrote."""
    sets_count: bool = False
    """Whether `--count` decides the value, when given."""
    live_route: str = ""
    """Code that still has the effect after the deadline; `{}` stands for the value."""
    early_key: tuple[str, str] | None = None
    """A part of the value that is read at an earlier deadline, and that deadline."""
    warm: bool = False
    """Whether a process that has imported the frameworks, but started none, can still take the setting."""
    masks: str = ""
    """The kind of card that the setting hides."""
    specs: Mapping[str, str] = field(default_factory=dict)
    """The spec that a value asks for, where the two differ."""
    read_in_python_by: str = ""
    """Who reads the setting through os.environ, which a bare os.putenv passes by."""
    guesses: tuple[str, ...] = ()
    """Plausible names for the setting that are too far off to count as typing slips."""
    route: str = "%env {name}={value}"
    """Code that writes the setting."""
    pitfalls: Mapping[str, str] = field(default_factory=dict)
    """Why certain entries of the value fail, although their meaning is clear."""
    in_force: Callable[[], str | None] = lambda: None
    """A function that returns the value which the setting's reader has taken, if that is no framework."""
    caution: str = ""
    """What else a notebook's late write leads to; `{}` stands for the value in force."""

    def pitfall(self, value: str | None) -> str | None:
        return next(filter(None, map(self.pitfalls.get, (value or "").split(","))), None)

    @property
    def in_environment(self) -> bool:
        return self.name.isupper()

    @property
    def owner(self) -> str:
        return self.deadlines[0].partition(":")[0] if self.deadlines else ""


def chooser(
    name: str, deadline: str, kind: Values, masks: str = "", specs: Mapping[str, str] | None = None
) -> Setting:
    """Return a setting that chooses the device."""
    return Setting(name, (deadline,), kind, chooses_device=True, warm=True, masks=masks, specs=specs or {})
