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
from ..bridge.operands import replaced, tensors
from . import kernels

_AMBIGUOUS = 3
"""The fewest operands that can repeat in more than one way."""
_LAST_USES = re.compile(r"ROOT=(\d+)")


def keep_apart(patches: Patches) -> None:
    kernels.wrap(dict.fromkeys(_operators(), _without_repeats), patches)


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
    operands = tensors(args)
    if repeats := _repeats(operands):
        distinct = (tensor * True if at in repeats else tensor for at, tensor in enumerate(operands))
        args = replaced(args, lambda _: next(distinct))
    return kernel(*args, **kwargs)


def _repeats(operands: list[Any]) -> set[int]:
    """The positions of the operands that need a copy. A clone is the same input to XLA, so XLA is asked."""
    on_xla = {position: tensor for position, tensor in enumerate(operands) if tensor.is_xla}
    if len(on_xla) - len({tensor.shape for tensor in on_xla.values()}) < 2:
        return set()  # they can repeat in one way at most
    graph = sys.modules["torch_xla"]._XLAC._get_xla_tensors_text(list(on_xla.values()))
    positions = list(on_xla)
    repeats = on_xla.keys() - {positions[int(root)] for root in _LAST_USES.findall(graph)}
    # One way to repeat can stay, and this is the one in each step of Adam.
    return set() if repeats == {len(operands) - 2} and operands[-2] is operands[-1] else repeats
