"""Telling from outside whether a thread computes in torch, and where. Nothing here runs the user's code."""

import dis
import functools
import inspect
import re
import sys
import types
from typing import Any, Literal

from ...core.modules import frames_outwards, module_of
from ...core.target import device_type

_NOT_COMPUTING = (
    *("torch.utils.data", "torch.serialization", "torch.storage", "torch.hub", "torch.cuda", "torch.nn.init"),
    *(
        "torch.distributed",
        "torch.multiprocessing",
        "torch._inductor.compile_fx",
        "torch._dynamo.convert_frame",
    ),
    *("torchvision.datasets", "torchvision.transforms", "torchvision.io", "safetensors", "importlib"),
)
_LOADING_METHODS = ("__getitem__", "__getitems__", "from_pretrained")
_CONVERSIONS = frozenset(
    (
        "tensor",
        "as_tensor",
        "from_numpy",
        "LongTensor",
        "FloatTensor",
        "Tensor",
        "numpy",
        "tolist",
        "stack",
        "cat",
    )
)
_WRAPPERS = ("devwidget.bridge", "devwidget.core.patches", "torch.utils._device")
_OPERATIONS = ("CALL", "PRECALL", "BINARY", "UNARY", "COMPARE", "STORE_SUBSCR")
# Copies and views, which end in `_copy` there, are also what fetches a batch for work on the CPU.
_XLA_COMPUTING = re.compile(r"xla::(?!.*copy|empty|index$|clone$|_propagate_xla_data)")


def counts_work(device: str) -> bool:
    kind = device_type(device)
    return kind == "xla" or hasattr(getattr(sys.modules["torch"], kind, None), "memory_stats")


def work_count(device: str) -> int:
    """A number that grows whenever the device computes, if it `counts_work`. This starts no runtime."""
    kind = device_type(device)
    if kind == "xla":
        runtime = getattr(sys.modules.get("torch_xla"), "_XLAC", None)
        return _xla_work_count(runtime) if runtime else 0
    backend: Any = getattr(sys.modules["torch"], kind, None)
    if not (counts_work(device) and backend.is_initialized()):
        return 0
    cards = range(backend.device_count())
    return sum(backend.memory_stats(card).get("allocation.all.allocated", 0) for card in cards)


def _xla_work_count(runtime: Any) -> int:
    operations = [name for name in runtime._xla_counter_names() if _XLA_COMPUTING.match(name)]
    compiled_runs, *_ = runtime._xla_metric_data("RunCachedGraphInputData") or [0]
    return int(compiled_runs + sum(map(runtime._xla_counter_value, operations)))


def graph_count() -> int:
    """A number that grows whenever this thread adds to an autograd graph."""
    return int(sys.modules["torch"]._C._autograd._get_sequence_nr())


def work_in(frame: types.FrameType) -> Literal["cpu", "device"] | None:
    """Where the torch operation runs that a thread's innermost frame is in, if it is in one."""
    torch, values = sys.modules["torch"], operands(frame)
    if values is None:
        return None
    with torch._C.DisableTorchFunction():
        is_on_device = any(
            issubclass(type(value), torch.Tensor) and not (value.is_cpu or value.is_meta) for value in values
        )
    return "device" if is_on_device else "cpu"


def operands(frame: types.FrameType) -> list[Any] | None:
    """Return the operands of the torch operation that a thread's innermost frame is in, or else None."""
    torch = sys.modules["torch"]
    stack = [outer for outer in frames_outwards(frame) if not module_of(outer).startswith(_WRAPPERS)]
    if not stack:
        return None
    if any(
        module_of(outer).startswith(_NOT_COMPUTING) or outer.f_code.co_name in _LOADING_METHODS
        for outer in stack
    ):
        return None
    frame = stack[0]
    if module_of(frame).partition(".")[0] == "torch":
        values = list(frame.f_locals.values())
    else:
        # A built-in operation has no frame, but the expression that is being evaluated names its operands.
        paths, is_call = _names_in_expression(frame.f_code, frame.f_lasti)
        deciding = paths[:1] if is_call else paths  # what a call does is up to its function
        is_conversion = any(_CONVERSIONS.intersection(path[1:]) for path in deciding)
        if is_conversion or not any(_is_torchs(value, torch) for value in _values(deciding, frame)):
            return None
        values = _values(paths, frame)
    return values + [part for value in values if type(value) in (list, tuple) for part in value[:4]]


def _is_torchs(value: Any, torch: Any) -> bool:
    kind = type(value)
    if kind is types.ModuleType:
        return bool(value.__name__.partition(".")[0] == "torch")
    if kind is types.BuiltinFunctionType:
        return str(value.__module__).partition(".")[0] == "torch"
    return issubclass(kind, torch.Tensor | torch.nn.Module)


def _values(paths: list[list[str]], frame: types.FrameType) -> list[Any]:
    scope, values = frame.f_locals, []
    for first, *attributes in paths:
        value = scope.get(first, frame.f_globals.get(first))
        values.append(value)
        for attribute in attributes:
            value = inspect.getattr_static(value, attribute, None)
            values.append(value)
    return values


@functools.lru_cache(maxsize=256)
def _names_in_expression(code: types.CodeType, offset: int) -> tuple[list[list[str]], bool]:
    """The dotted names within the source span of one instruction, and whether that is a call."""
    instructions = [instruction for instruction in dis.get_instructions(code) if instruction.offset <= offset]
    if not instructions or not instructions[-1].opname.startswith(_OPERATIONS):
        return [], False
    start, end = _span(instructions[-1])
    paths: list[list[str]] = []
    for instruction in instructions:
        if start <= _span(instruction)[0] and _span(instruction)[1] <= end:
            if instruction.opname.startswith(("LOAD_FAST", "LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF")):
                paths += [
                    [name]
                    for name in (
                        instruction.argval if type(instruction.argval) is tuple else [instruction.argval]
                    )
                ]
            elif instruction.opname == "STORE_FAST_LOAD_FAST":
                paths.append([instruction.argval[1]])
            elif instruction.opname in ("LOAD_ATTR", "LOAD_METHOD") and paths:
                paths[-1].append(instruction.argval)
    return paths, "CALL" in instructions[-1].opname


def _span(instruction: dis.Instruction) -> tuple[tuple[int, int], tuple[int, int]]:
    place = instruction.positions or dis.Positions()
    start = (place.lineno or 0, place.col_offset or 0)
    end = (place.end_lineno or 0, place.end_col_offset or sys.maxsize)
    return start, end
