"""torch's stack of function modes, which each thread has to itself."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch.overrides import _get_current_function_mode_stack as modes
from torch.utils._device import DeviceContext

push, pop = torch._C._push_on_torch_function_stack, torch._C._pop_torch_function_stack


def is_on_top(mode: Any) -> bool:
    height = torch._C._len_torch_function_stack()
    return bool(height and torch._C._get_function_stack_at(height - 1) is mode)


def set_modes(wanted: list[Any]) -> None:
    while torch._C._len_torch_function_stack():
        pop()
    for mode in wanted:
        push(mode)


def add(mode: Any) -> None:
    """Insert a mode below those that `with` blocks will pop. A default device must stay the lowest."""
    current = modes()
    default = getattr(torch._GLOBAL_DEVICE_CONTEXT, "device_context", None)
    position = 1 if current and isinstance(current[0], DeviceContext) and current[0] is default else 0
    set_modes([*current[:position], mode, *current[position:]])


def remove(mode: Any) -> None:
    set_modes([entry for entry in modes() if entry is not mode])


@contextlib.contextmanager
def only(wanted: list[Any]) -> Iterator[None]:
    before = modes()
    try:
        set_modes(wanted)
        yield
    finally:
        set_modes(before)
