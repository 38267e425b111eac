"""What devwidget needs from a framework."""

import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Protocol

from ..core.patches import Patches
from ..core.target import Target

if TYPE_CHECKING:
    from .cargo import Carrier


class Listener(Protocol):
    def poll(self) -> None: ...
    def option_written(self, name: str, old: str | None, new: str | None) -> None: ...
    def plugin_registered(self, deadline: str, name: str) -> None: ...


class Adapter:
    """Only `verify` imports the framework. Only it and `carrier` may start a runtime."""

    name: str
    marker: str
    """A submodule whose presence tells the framework from a user's file of the same name."""
    device_setting: str
    """The setting to name when the runtime comes up on other hardware than was asked for."""
    starts_silently = False
    """True if no hook tells of the runtime's start, which must then be watched for."""
    fatal_errors: tuple[str, ...] = ()
    """Parts of error messages after which the runtime never works again in this process."""

    @property
    def module(self) -> Any:
        """The framework, if it is imported."""
        return sys.modules.get(self.name) if self.marker in sys.modules else None

    def started(self) -> bool:
        """Raises AttributeError or KeyError if this version lacks the private API that tells."""
        raise NotImplementedError

    def devices(self) -> list[str]:
        """The devices really in use. Ask only after the start."""
        raise NotImplementedError

    def hardware(self) -> str:
        """The kind of hardware really in use. Ask only after the start."""
        raise NotImplementedError

    def milestones(self) -> list[str]:
        """The deadlines that have passed, besides the import. Ask only after the start."""
        return [f"{self.name}:start", f"{self.hardware()}:start"]

    def in_force(self, setting: str) -> str | None:
        """The value of a setting that describes what the runtime does now, if that can be seen."""
        return None

    def asked_for(self) -> str | None:
        """The hardware that the framework's own settings put first."""
        return None

    def watch(self, listener: Listener, patches: Patches) -> None:
        """Report the routes to a setting other than the environment."""

    def configure(self, target: Target) -> None:
        """Do for `target` what the environment cannot. Runs once the framework is imported."""

    def reread(self, env: Mapping[str, str]) -> None:
        """Take the warm settings from `env`, although the framework is already imported."""

    def verify(self, target: Target) -> list[str]:
        """Compute on the target, and return the devices that did."""
        raise NotImplementedError

    def owns_global(self, name: str) -> bool:
        """Whether the framework has put this name among the user's variables."""
        return False

    def options(self) -> dict[str, Any]:
        """The global options that a switch carries, as JSON values."""
        return {}

    def set_option(self, name: str, value: Any) -> None:
        raise NotImplementedError

    def random_state(self) -> Any:
        """Plain data, so that loading it imports nothing."""
        return None

    def set_random_state(self, state: Any) -> None:
        pass

    def synchronize(self, arrays: list[object]) -> None:
        """Wait for the work that produces `arrays`."""

    def free_memory(self) -> None:
        """Give cached device memory back."""

    def carrier(self) -> "Carrier | None":
        return None


def check(condition: object, problem: str) -> None:
    if not condition:
        raise RuntimeError(problem)
