"""Reducers for TorchScript. The code goes in torch's own archive, and the tensors beside it like others."""

import gc
import io
import warnings
from typing import Any

import torch

from ...carry.api import LOADING, Alive, Packing, Reducer, blank, rebuilder
from ...core.target import device_type
from ...frameworks.torch.script_tensors import TensorsByPath, tensors_in, with_tensors

_MADE_FROM = "_devwidget_made_from"


def reducer(kind: type) -> Reducer | None:
    if issubclass(kind, torch.jit.RecursiveScriptModule):
        return _reduce_module
    if issubclass(kind, torch.jit.ScriptModule):  # a traced one, which wraps one of the above
        return lambda module, _: (blank, (kind,), _without_methods(module), None, None, _update)
    return {torch.jit.ScriptFunction: _reduce_function, torch.ScriptMethod: _reduce_method}.get(kind)


def _without_methods(module: Any) -> dict[str, Any]:
    """Return a module's attributes without the methods that it has cached there."""
    return {name: value for name, value in vars(module).items() if type(value) is not torch.ScriptMethod}


@rebuilder("torch.update_script")
def _update(script: Any, attributes: dict[str, Any]) -> None:
    vars(script).update(attributes)


def _reduce_module(module: Any, packing: Packing) -> Any:
    tensors: TensorsByPath = []
    try:
        archive = with_tensors(module._c, lambda _: torch.empty(0, device="cpu"), tensors).save_to_buffer()
    except RuntimeError:  # as when it calls back into Python
        raise Alive("TorchScript module that torch cannot save") from None
    state = (dict(module._modules.items()), _without_methods(module))
    for name in ("_c", "_concrete_type", "_modules", "_parameters", "_buffers"):
        state[1].pop(name, None)
    for name in ("_forward_hooks", "_forward_pre_hooks"):  # compiled, and in the archive
        state[1].pop(name, None)
    return _module, (archive, tensors), state, None, None, _set_module_state


def _load(archive: bytes, device: object) -> Any:
    """Load an archive. The code's constant tensors go onto `device`, which torch cannot do for XLA."""
    place = "cpu" if device_type(str(device)) == "xla" else device
    with warnings.catch_warnings(action="ignore"):  # newer versions deprecate it, and then hide it
        return torch.jit._serialization.load(io.BytesIO(archive), place)


def _destination() -> str:
    loading = LOADING.get()
    return "cpu" if loading.to_host else loading.destination("torch")


@rebuilder("torch.script_module")
def _module(archive: bytes, tensors: TensorsByPath) -> Any:
    module = _load(archive, next((tensor.device for tensor in tensors_in(tensors)), _destination()))
    for (*path, name), tensor in tensors:
        owner = module._c
        for step in path:
            owner = owner.getattr(step)
        owner.setattr(name, tensor)
    return module


@rebuilder("torch.set_script_module_state")
def _set_module_state(module: Any, state: tuple[dict[str, Any], dict[str, Any]]) -> None:
    children, attributes = state
    vars(module).update(attributes)
    _bind(module, module._c, children)


def _bind(module: Any, native: Any, children: dict[str, Any]) -> None:
    """Make each submodule, which has loaded as a module of its own, a part of its parent again."""
    module._reconstruct(native)
    for name, child in children.items():
        inner = vars(child).get("_actual_script_module", child)
        _bind(inner, native.getattr(name), dict(inner._modules.items()))
        module._modules._python_modules[name] = child


def _reduce_method(method: Any, packing: Packing) -> Any:
    for candidate in gc.get_objects():
        if issubclass(type(candidate), torch.jit.ScriptModule) and vars(candidate).get(method.name) is method:
            return getattr, (candidate, method.name)
    raise Alive("method of a TorchScript module")


def _reduce_function(function: Any, packing: Packing) -> Any:
    has_defaults = any(argument.has_default_value() for argument in function.schema.arguments)
    try:
        header = function.code.partition(":\n")[0] if has_defaults else None
        made_from = (function.save_to_buffer(), function.name, header)
        _make_function(*made_from, "cpu")
    except RuntimeError:
        raise Alive("TorchScript function that torch cannot save") from None
    attributes = {name: value for name, value in vars(function).items() if name != _MADE_FROM}
    return _function, made_from, attributes, None, None, _update


@rebuilder("torch.script_function")
def _function(archive: bytes, name: str, header: str | None) -> Any:
    return _make_function(archive, name, header, _destination())


def _make_function(archive: bytes, name: str, header: str | None, device: str) -> Any:
    """Rebuild a function from an archive's `forward`. A graph has no defaults, so `header` adds them."""
    module = _load(archive, device)
    graph = module.forward.inlined_graph
    graph.eraseInput(0)
    function = body = torch._C._create_function_from_graph(name, graph)
    if header:
        names = ", ".join(argument.name for argument in module.forward.schema.arguments[1:])
        unit = torch._C.CompilationUnit()
        unit.define(f"{header}:\n  return _body({names})\n", {"_body": body}.get)
        function = unit.find_function(name)
        torch._C._jit_pass_inline(function.graph)  # or it could not be saved again
        torch._C._jit_pass_dce(function.graph)
    vars(function)[_MADE_FROM] = module  # which owns the types in its graph
    return function
