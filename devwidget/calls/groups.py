"""Named devices with an explicit default."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from ..selection.preferences import find_group
from ..worker.agent import current_agent
from .workers import run

T = TypeVar("T")


class Placement:
    """Names for devices. Work without a group runs on `default`, whatever the names or their order."""

    def __init__(self, groups: Mapping[str, object], default: str | None = None) -> None:
        self._groups, self._default = current_agent().preferences.checked_groups(groups, default)

    def __repr__(self) -> str:
        return f"Placement({self._groups!r}, default={self._default!r})"

    def resolve(self, group: str | None = None) -> str:
        """The spec that a group stands for."""
        return self._groups[self._default if group is None else find_group(group, self._groups)]

    def run(self, fn: Callable[..., T], /, *args: Any, group: str | None = None, **kwargs: Any) -> T:
        """As `devwidget.run`, on a group's device."""
        return run(fn, *args, on=self.resolve(group), **kwargs)
