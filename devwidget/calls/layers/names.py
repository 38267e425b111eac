"""What the user's code calls each module."""

import collections
import sys
from typing import Any

from ...core.modules import frames_outwards, is_users, module_of
from .torch_modules import Layers


def _is_users_code(module: str) -> bool:
    """Whether a module is the user's. A function that was sent to a worker may have come without its own."""
    return is_users(module) or module not in sys.modules


class Names:
    """A name for each module, such as `model.encoder.0`, which is the same in each process."""

    def __init__(self, layers: Layers) -> None:
        self._layers = layers
        self._named: dict[int, tuple[str, Any]] = {}
        """Each module's name by its id, with the module, which is held so that the id stays its own."""
        self._unheld: dict[int, dict[str | None, str]] = {}
        """For a module that no variable holds, its name under each caller."""
        self._uses = collections.Counter[str]()

    def of(self, module: Any, caller: str | None) -> str:
        """A module's name. If no variable holds it, that is its caller's name and its class."""
        if id(module) not in self._named and (variable := self._variable_with(module)):
            self._learn(*variable)
        if id(module) in self._named and id(module) not in self._unheld:
            return self._named[id(module)][0]
        names = self._unheld.setdefault(id(module), {})
        if caller not in names:
            names[caller] = self._learn("/".join(filter(None, [caller, type(module).__name__])), module)
        return names[caller]

    def _learn(self, name: str, model: Any) -> str:
        """Name a model and its parts. Returns the name, with a number if another model has had it."""
        self._uses[name] += 1
        name += f"#{self._uses[name]}" if self._uses[name] > 1 else ""
        for path, part in self._layers.parts(model):
            self._named.setdefault(id(part), (f"{name}.{path}" if path else name, part))
        return name

    def _variable_with(self, module: Any) -> tuple[str, Any] | None:
        """The variable of the running code that holds the largest model with this module in it."""
        frames = [frame for frame in frames_outwards(sys._getframe()) if _is_users_code(module_of(frame))]
        variables = [
            (name, value)
            for frame in frames
            for scope in (frame.f_locals, frame.f_globals)
            for name, value in list(scope.items())
            if self._layers.is_module(value) and name != "self" and not name.startswith("_")
        ]
        holders = []
        for name, model in variables:
            parts = self._layers.parts(model)
            if any(part is module for _, part in parts):
                holders.append((len(parts), name, model))
        return min(holders, key=lambda holder: (-holder[0], holder[1]))[1:] if holders else None
