"""The operators in `torch.ops`, and those that the user has defined through `torch.library`."""

import functools
import re
import sys
from typing import Any

import torch
from torch._library.custom_ops import OPDEFS, CustomOpDef

from ...carry.api import Packing, Reducer, rebuilder
from ...core.errors import DeviceError
from ...core.modules import frames_outwards, is_users, module_of
from ...core.patches import Patches
from .. import library_singletons

_REGISTERED = ("_lib", "_opoverload")
_GO_BETWEENS = ("torch.library", "functools")
_by_user: dict[int, bool] = {}
"""By the id of each `Library` made since the watch began, whether the user's code asked for it."""


def reducer(kind: type) -> Reducer | None:
    if issubclass(kind, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
        return lambda operator, _: (_operator, (str(operator), _users_definition(str(operator))))
    if issubclass(kind, torch._ops.HigherOrderOperator):
        return library_singletons.by_name(kind)
    if kind is CustomOpDef:
        return library_singletons.by_name(kind, _reduce_definition)
    return library_singletons.alive("library of torch operators") if kind is torch.library.Library else None


class _Registrations(list[Any]):
    """A replacement for the list of `torch.library`'s registrations, which notes who makes each."""

    def __init__(self, original: list[Any]) -> None:
        super().__init__(original)
        self._original = original

    def append(self, library: Any) -> None:
        callers = map(module_of, frames_outwards(sys._getframe(1)))
        _by_user[id(library)] = is_users(next((name for name in callers if name not in _GO_BETWEENS), None))
        self._original.append(library)
        super().append(library)


def watch(patches: Patches) -> None:
    """Note from now on whose code registers each operator and kernel."""
    # An error here would break the user's import. Each switch reads the name again, and tells if it is gone.
    if type(getattr(torch.library, "_keep_alive", _Registrations([]))) is not _Registrations:
        patches.set(torch.library, "_keep_alive", _Registrations(torch.library._keep_alive))


def users_registrations() -> dict[str, str]:
    """Return the operator of each of the user's definitions and kernels, by torch's key for it.

    Only the dispatcher holds these. Of those from before devwidget was loaded, the kernels for a library's
    operators are missed.
    """
    operators = {
        key: (library, "::".join(re.split(r"::|[/.]", key)[:2]))
        for library in torch.library._keep_alive
        for key in (*library._op_defs, *library._op_impls)
    }
    defined = {operator for library, operator in operators.values() if library._op_defs}
    return {
        key: operator
        for key, (library, operator) in operators.items()
        if _by_user.get(id(library), operator in defined)
    }


def expect_registrations(registrations: dict[str, str]) -> None:
    """Raise unless a setup cell has made these registrations. The dispatcher never gives back a kernel."""
    present = torch.library._defs | torch.library._impls
    if missing := sorted({operator for key, operator in registrations.items() if key not in present}):
        raise DeviceError(f"register {', '.join(missing)} again, best in a `%%device setup` cell")


def _users_definition(path: str) -> object:
    definition = OPDEFS.get("::".join(path.split(".")[:2]))
    return definition if definition and library_singletons.is_users_function(definition._init_fn) else None


@rebuilder("torch.operator")
def _operator(path: str, definition: object) -> Any:
    """Look up an operator. `definition` is an argument only because loading it registers the operator."""
    return functools.reduce(getattr, path.split("."), torch.ops)


def _reduce_definition(definition: Any, packing: Packing) -> Any:
    state = {name: value for name, value in vars(definition).items() if name not in _REGISTERED}
    signature = (definition._namespace, definition._name, definition._schema, definition._tags)
    return _definition, signature, state, None, None, _set_definition_state


@rebuilder("torch.operator_definition")
def _definition(namespace: str, name: str, schema: str, tags: Any) -> Any:
    return CustomOpDef(namespace, name, schema, None, tags)


@rebuilder("torch.set_operator_state")
def _set_definition_state(definition: Any, state: dict[str, Any]) -> None:
    """Register an operator's functions again. The dispatcher looks them up in the definition at each call."""
    for kind, kernel in state["_backend_fns"].items():
        definition.register_kernel(kind, kernel)
    for kind in ("cpu", "cuda"):
        if dtype := state.get(f"_autocast_{kind}_dtype"):
            definition.register_autocast(kind, dtype)
    if state["_vmap_fn"]:
        definition.register_vmap(state["_vmap_fn"])
    for kind, rule in state["_torch_dispatch_fns"].items():
        definition.register_torch_dispatch(kind, rule)
    vars(definition).update(state)
