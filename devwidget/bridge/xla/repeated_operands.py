"""Operations that get one tensor twice, which torch_xla confuses even in eager mode.

Its cache knows a graph by its operations and the number of distinct inputs, so `cat([a, b, b])` runs the
program of `cat([a, b, a])`. With copies in the place of repeats, no two programs look alike.
"""

import re
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch

from ...core.patches import Patches
from ..operands import replaced, tensors
from ..repairs import Repairs
from . import kernels

_AMBIGUOUS = 3
"""The fewest operands that can repeat in more than one way."""
_IN_EACH_STEP = ("addcmul", "addcdiv", "addmm")
"""The operators that the bridge sees to instead, which spares torch's optimizers and linear layers the cost.

Those callers repeat an operand in one way only, and one way is harmless.
"""
_LAST_USES = re.compile(r"ROOT=(\d+)")


def keep_apart(patches: Patches) -> None:
    operators = (name for name in _operators() if name not in _IN_EACH_STEP)
    kernels.wrap(dict.fromkeys(operators, _without_repeats), patches)


def repairs() -> Repairs:
    return {name + ending: _without_repeats for name in _IN_EACH_STEP for ending in ("", "_")}


def _operators() -> Iterator[str]:
    """The operators with enough operands. Those that write never arrive, as XLA gets a functional form."""
    for name in torch._C._dispatch_get_registrations_for_dispatch_key("XLA"):
        if not name.startswith("aten::") or name == "aten::_to_cpu":  # which compiles nothing
            continue
        base, _, overload = name.partition(".")
        schema = torch._C._get_schema(base, overload)
        kinds = [str(argument.type) for argument in schema.arguments]
        count = sum(_AMBIGUOUS if "List" in kind else 1 for kind in kinds if "Tensor" in kind)
        if count >= _AMBIGUOUS and not schema.is_mutable:
            yield name.removeprefix("aten::")


def _without_repeats(kernel: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True
    operands = tensors((args, kwargs))
    if not torch.compiler.is_compiling() and (repeats := _repeats(operands)):
        distinct = (
            tensor * True if position in repeats else tensor for position, tensor in enumerate(operands)
        )
        args, kwargs = replaced((args, kwargs), lambda _: next(distinct))
    return kernel(*args, **kwargs)


def _repeats(operands: list[Any]) -> set[int]:
    """The positions of the operands that need a copy. A clone is the same input to XLA, so XLA is asked."""
    on_xla = {position: tensor for position, tensor in enumerate(operands) if tensor.is_xla}
    if len(on_xla) - len({tensor.shape for tensor in on_xla.values()}) < 2:
        return set()  # they can repeat in one way at most
    # XLA lists each input at its last place. In reverse, the first operand, which may be written to, stays.
    positions = list(reversed(on_xla))
    graph = sys.modules["torch_xla"]._XLAC._get_xla_tensors_text([on_xla[position] for position in positions])
    return on_xla.keys() - {positions[int(root)] for root in _LAST_USES.findall(graph)}
