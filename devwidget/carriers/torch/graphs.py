"""Reducers for the graphs of torch.fx and torch.export, whose own pickling would trace their code again."""

import io
import warnings
from typing import Any

import torch
from torch._subclasses import FakeTensor

from ...carry.api import Alive, Packing, Reducer, rebuilder
from ...core.modules import library_names


def reducer(kind: type) -> Reducer | None:
    if issubclass(kind, torch.fx.GraphModule):
        return _reduce_graph_module
    if kind is torch.fx.Node:
        return _reduce_node
    return _reduce_program if "torch.ExportedProgram" in library_names(kind) else None


def _reduce_graph_module(module: Any, packing: Packing) -> Any:
    """Reduce a `GraphModule`. Each has a class of its own, with the code generated from its graph."""
    kind = type(module)
    base = next(cls for cls in kind.__mro__ if not cls.__qualname__.endswith("GraphModuleImpl"))
    packing.after_load(_recompile, module)
    return _graph_module, (base, kind.__name__), dict(vars(module))


@rebuilder("torch.graph_module")
def _graph_module(base: Any, name: str) -> Any:
    module = base.__new__(base)
    type(module).__name__ = name
    return module


@rebuilder("torch.recompile")
def _recompile(module: Any) -> None:
    module.recompile()


def _reduce_node(node: Any, packing: Packing) -> Any:
    """Reduce a node without an export's example values, which belong to the tracer that made them."""
    state = node.__getstate__() | {"type": node.type}  # torch 2.9 gives its target instead
    symbolic = FakeTensor | torch.SymInt | torch.SymFloat | torch.SymBool
    state["meta"] = {
        name: value
        for name, value in state["meta"].items()
        if not any(isinstance(leaf, symbolic) for leaf in torch.utils._pytree.tree_leaves(value))
    }
    return _node, (), state


@rebuilder("torch.node")
def _node() -> Any:
    return torch.fx.Node.__new__(torch.fx.Node)


def _reduce_program(program: Any, packing: Packing) -> Any:
    archive = io.BytesIO()
    try:
        torch.export.save(program, archive)
    except Exception:
        raise Alive("exported program that torch cannot save") from None
    return _program, (archive.getvalue(), program.state_dict, program.constants)


@rebuilder("torch.exported_program")
def _program(archive: bytes, parameters: dict[str, Any], constants: dict[str, Any]) -> Any:
    with warnings.catch_warnings(action="ignore"):  # of how torch reads the tensors that are replaced here
        program = torch.export.load(io.BytesIO(archive))
    program._state_dict, program._constants = parameters, constants
    return program
