"""The carrier of what a front end sets up: names such as `__file__`, modules, and methods of the shell.

A front end's code is in no history, and may have run before devwidget was loaded, so only its effects show.
"""

import sys
import types
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

from ...carry import front_end_names
from ...carry.api import Carrier, StateKey
from ...carry.modules import by_hand
from ...carry.modules.users_objects import users_objects
from ...core.errors import DeviceError
from ...core.walk import is_plumbing, reachable

_LABELS = StateKey("labels", "the front end's names")
_METHODS = StateKey("methods", "the shell's replaced methods")


class FrontEndCarrier(Carrier):
    is_notebooks_own = True

    def capture(self, shell: Any, variables: Mapping[str, object]) -> dict[StateKey, object]:
        if shell is None:
            return {}
        methods = _replaced_methods(shell)
        tied = {name for name, method in methods.items() if _wraps_devwidget(method)}
        return {
            _LABELS: front_end_names.labels(shell),
            _METHODS: {name: method for name, method in methods.items() if name not in tied},
            **{StateKey("method", f"the shell's replaced {name}", name): _Tied() for name in tied},
            **{
                StateKey("module", f"the module {name}", name): (name, module)
                for name, module in by_hand.made_modules(variables).items()
            },
        }

    def restore(self, key: StateKey, state: Any, shell: Any) -> None:
        if key == _LABELS:
            shell.push(state, interactive=False)
        elif key == _METHODS:
            vars(shell).update(state)
        elif by_hand.is_by_hand(listed_module := sys.modules.setdefault(*state)):
            vars(listed_module).update(vars(state[1]))

    def release(self) -> list[str]:
        if shell := sys.modules["IPython"].get_ipython():  # a host would call them without their globals
            for name, method in _replaced_methods(shell).items():
                if not _wraps_devwidget(method):
                    del vars(shell)[name]
        return []


CARRIER = FrontEndCarrier()


@dataclass
class _Tied:
    """The state of a method that wraps one of devwidget's functions. It refuses to be pickled."""

    def __reduce__(self) -> NoReturn:
        raise DeviceError("it wraps a function of this process")


def _replaced_methods(shell: Any) -> dict[str, Any]:
    return {
        name: value
        for name, value in vars(shell).items()
        if type(getattr(type(shell), name, None)) is types.FunctionType
        if users_objects([value.__func__ if type(value) is types.MethodType else value])
    }


def _wraps_devwidget(method: object) -> bool:
    return any(
        type(part) is types.FunctionType and str(part.__globals__.get("__name__")).startswith("devwidget.")
        for part in reachable(method, skip=is_plumbing)
    )
