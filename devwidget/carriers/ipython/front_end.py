"""What a front end sets up besides variables: its labels, modules made by hand, and the shell's methods.

Its code is in no history, and may have run before devwidget came, so only what it has left can tell.
"""

import sys
import types
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

from ...carry import front_end_names
from ...carry.api import Carrier, StateKey
from ...carry.modules import by_hand
from ...carry.modules.patches import users_objects
from ...core.errors import DeviceError
from ...core.walk import is_plumbing, reachable

_LABELS, _METHODS = (
    StateKey("labels", "the front end's names"),
    StateKey("methods", "the shell's replaced methods"),
)


class FrontEndCarrier(Carrier):
    is_notebooks_own = True

    def capture(self, shell: Any, variables: Mapping[str, object]) -> dict[StateKey, object]:
        if shell is None:
            return {}
        methods = _replaced_methods(shell)
        tied = {name for name, method in methods.items() if _wraps_ours(method)}
        return {
            _LABELS: front_end_names.labels(shell),
            _METHODS: {name: method for name, method in methods.items() if name not in tied},
            **{StateKey("method", f"the shell's replaced {name}", name): _Tied() for name in tied},
            **{
                StateKey("module", f"the module {name}", name): (name, one)
                for name, one in by_hand.made_modules(variables).items()
            },
        }

    def restore(self, key: StateKey, state: Any, shell: Any) -> None:
        if key == _LABELS:
            shell.push(state, interactive=False)
        elif key == _METHODS:
            vars(shell).update(state)
        elif by_hand.is_by_hand(there := sys.modules.setdefault(*state)):
            vars(there).update(vars(state[1]))

    def release(self) -> list[str]:
        if shell := sys.modules["IPython"].get_ipython():  # a host would call them without their globals
            for name, method in _replaced_methods(shell).items():
                if not _wraps_ours(method):
                    del vars(shell)[name]
        return []


CARRIER = FrontEndCarrier()


@dataclass
class _Tied:
    def __reduce__(self) -> NoReturn:
        raise DeviceError("it wraps a function of this process")


def _replaced_methods(shell: Any) -> dict[str, Any]:
    return {
        name: value
        for name, value in vars(shell).items()
        if type(getattr(type(shell), name, None)) is types.FunctionType
        if users_objects([value.__func__ if type(value) is types.MethodType else value])
    }


def _wraps_ours(method: object) -> bool:
    return any(
        type(one) is types.FunctionType and str(one.__globals__.get("__name__")).startswith("devwidget.")
        for one in reachable(method, skip=is_plumbing)
    )
