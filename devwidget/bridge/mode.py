"""The torch function mode that brings an operation's tensors together before it runs.

Waiting for torch's error would not do: XLA accepts some mixtures and fails only in the backward pass, and
torch.compile, which traces this code, cannot catch one.
"""

import functools
import re
from collections.abc import Callable
from typing import Any, Literal, Protocol

import torch
from torch.compiler import is_compiling
from torch.overrides import TorchFunctionMode

from . import copies, repairs, rules
from .array_copies import ArrayCopy
from .operands import HOST, MIXED, Args, Kwargs, moved, replaced, sides, tensors

Copy = Literal["mixture", "host", "random"]

_LARGE_DRAW = 1 << 18  # numbers


class CopyListener(Protocol):
    def copied(self, why: Copy) -> None: ...
    def converted(self, array: Any, copy: ArrayCopy) -> None: ...


class Bridge(TorchFunctionMode):  # type: ignore[misc]
    """The bridge between the CPU and devices of one `kind`."""

    has_generators = True
    """Whether a draw that names the device can have the device's own numbers."""
    lacking = re.compile(
        r"Could not run '.*' backend|not currently implemented for the|support float64"
        r"""|" not implemented for '|does not have a deterministic implementation"""
    )
    """The errors of a call that the device cannot make, and the CPU may."""

    def __init__(self, kind: str, listener: CopyListener, is_default: bool, is_cpu_code: bool) -> None:
        """`is_cpu_code` says that the notebook was not written for this kind of device."""
        super().__init__()
        self.kind, self._listener, self.is_cpu_code = kind, listener, is_cpu_code
        self._repairs = self.repairs()
        self._cpu_draws = rules.INITIALIZERS | (rules.DRAWS_FROM_TENSORS if is_cpu_code else frozenset())
        if is_default or (is_cpu_code and not self.has_generators):
            self._cpu_draws |= rules.RANDOM_FACTORIES
        self.unusual = self._cpu_draws.union(
            rules.ONLY_ON_HOST, rules.NO_OP_ON_DEVICE, rules.WITH_HOST_ARGUMENT, self._repairs
        )
        """Functions that may need help even if all their tensors are on the device."""
        self.sides: Callable[[Any], int] = _sides_unheard if is_default else sides

    def repairs(self) -> repairs.Repairs:
        return repairs.for_device(self.kind)

    def __torch_function__(self, func: Any, types: Any, args: Args = (), kwargs: Kwargs | None = None) -> Any:
        try:
            name = func.__name__
            if name == "__get__":
                return func(*args)
            try:
                if kwargs:
                    operand_sides = self.sides((*args, *kwargs.values()))
                    if (
                        operand_sides != MIXED
                        and name not in self.unusual
                        and kwargs.get("generator") is None
                    ):
                        return func(*args, **kwargs)
                elif self.sides(args) != MIXED and name not in self.unusual:
                    return func(*args)
                return self._call(name, func, args, kwargs or {})
            except (RuntimeError, TypeError) as error:
                if not self._can_run_on_host_instead(name, error, args):
                    raise
            return self._on_host(name, func, args, kwargs or {})
        except BaseException as error:
            if not is_compiling():
                error.__traceback__ = _without_this_file(error.__traceback__)
            raise  # a bare raise does not add this frame again

    def _call(self, name: str, func: Any, args: Args, kwargs: Kwargs) -> Any:
        if (generator := kwargs.get("generator")) is not None:
            return self._draw(name, func, args, kwargs, generator.device)
        is_cpu_draw = name in self._cpu_draws and (kwargs.get("device") is None or not self.has_generators)
        if is_cpu_draw and rules.is_torchs_own(func) and not is_compiling():
            return self._draw(name, func, args, kwargs, torch.device("cpu"))
        device = self._device_among((args, kwargs))
        is_mixed = device is not None and self.sides((args, *kwargs.values())) == MIXED
        if not rules.is_torchs_own(func):
            return self._mixed(name, func, args, kwargs, device) if is_mixed else func(*args, **kwargs)
        if name in self._repairs:
            func = functools.partial(self._repairs[name], func)
        if name in rules.WITH_HOST_ARGUMENT and len(args) > 1 and rules.holds_integers(args[1]):
            return self._with_lengths(name, func, args, kwargs)
        if device is None or name in rules.TAKE_ANY_DEVICES:
            return func(*args, **kwargs)
        if name in rules.NO_OP_ON_DEVICE:
            return args[0]
        if name in rules.ONLY_ON_HOST:
            result = self._on_host(name, func, args, kwargs)
            if name in rules.TO_NUMPY and not is_compiling():
                self._watch_writes(result, args[0])
            return result
        if not is_mixed:
            return func(*args, **kwargs)
        lists = [argument for argument in args if isinstance(argument, (list, tuple))]
        if name.startswith("_foreach_") and self.sides(lists) == MIXED:
            return self._for_each(func, args, kwargs)
        if name in ("__getitem__", "__setitem__") and not args[0].is_cpu:  # host indices are welcome
            if self.sides(args[2:]) == HOST:
                args = (*args[:2], self._brought(args[2], device))
            return func(*args)
        return self._mixed(name, func, args, kwargs, device)

    def _watch_writes(self, array: Any, source: Any) -> None:
        if isinstance(array.base, torch.Tensor):  # with a new dtype, it is a copy on the CPU too
            self._listener.converted(array, ArrayCopy(array, source, self.layout(source), self))

    def layout(self, tensor: Any) -> tuple[Any, ...] | None:
        """Where a tensor lies in its memory, if that is known."""
        return tensor.shape, tensor.stride(), tensor.storage_offset()

    def _mixed(self, name: str, func: Any, args: Args, kwargs: Kwargs, device: Any) -> Any:
        """Run a call that has tensors on both sides: beside what it changes or indexes, or on the device."""
        target = args[0] if name == "__getitem__" else rules.written(name, func, args, kwargs)
        place = tensors(target)[0].device if tensors(target) else device
        if _may_take_mixture(name, func, args, kwargs, place):
            try:
                return func(*args, **kwargs)
            except RuntimeError:
                pass  # if the devices were not the cause, it is raised again below
        self._copied("mixture")
        return copies.call(name, func, args, kwargs, place)

    def _device_among(self, values: Any) -> Any:
        """Return the tensors' device, or None if none is on our kind or one is on a third, such as meta."""
        devices = [tensor.device for tensor in tensors(values) if not tensor.is_cpu]
        return devices[0] if devices and all(device.type == self.kind for device in devices) else None

    def _brought(self, values: Any, place: Any) -> Any:
        self._copied("mixture")
        return replaced(
            values, lambda tensor: tensor if tensor.device.type == place.type else tensor.to(place)
        )

    def _copied(self, why: Copy) -> None:
        if not is_compiling():
            self._listener.copied(why)

    def _for_each(self, func: Any, args: Args, kwargs: Kwargs) -> Any:
        """Run a `_foreach_` call position by position, each on the device of the first list's tensor."""
        results: list[Any] = []
        for position, leader in enumerate(args[0]):
            parts = [
                argument[position : position + 1] if isinstance(argument, (list, tuple)) else argument
                for argument in args
            ]
            results += func(*moved(parts, leader.device), **kwargs) or ()
        self._copied("mixture")
        return tuple(results)

    def _with_lengths(self, name: str, func: Any, args: Args, kwargs: Kwargs) -> Any:
        lengths, rest = args[1].cpu(), (args[0], *args[2:])
        device = self._device_among(rest)
        if device is not None and self.sides(rest) == MIXED:
            rest = self._brought(rest, device)
        return func(rest[0], lengths, *rest[1:], **kwargs)

    def _can_run_on_host_instead(self, name: str, error: Exception, args: Args) -> bool:
        explicit = name in rules.TAKE_ANY_DEVICES or name in rules.ONLY_ON_HOST
        return not explicit and bool(self._device_among(args) and self.lacking.search(str(error)))

    def _on_host(self, name: str, func: Any, args: Args, kwargs: Kwargs) -> Any:
        if any(tensor.dim() for tensor in tensors(args)):  # reading one number is everyday business
            self._copied("host")
        return copies.elsewhere(name, func, args, kwargs, torch.device("cpu"), self._device_among(args))

    def _draw(self, name: str, func: Any, args: Args, kwargs: Kwargs, source: Any) -> Any:
        """Draw where the generator is, so that a seed gives the numbers that it always gave."""
        operands = tensors((args, kwargs))
        if operands:
            place = torch.device(kwargs.get("device") or self._device_among(operands) or operands[0].device)
        else:
            place = torch.device(kwargs.get("device") or _default_device())
        if {place.type, source.type} != {"cpu", self.kind}:
            if self.sides(operands) == MIXED and (device := self._device_among(operands)):
                args, kwargs = self._brought((args, kwargs), device)
            return func(*args, **kwargs)
        if name in rules.INITIALIZERS and rules.is_torchs_own(func):
            drawn = copies.fill(func, args, kwargs, operands[0], source)
        elif operands and name not in rules.DRAWS_LIKE:
            source_kwargs = {**kwargs, "device": source} if "device" in kwargs else kwargs
            drawn = copies.elsewhere(name, func, args, source_kwargs, source, place)
        else:
            # Set before the move, requires_grad would leave the result no leaf.
            drawn = func(*args, **{**kwargs, "device": source, "requires_grad": False}).to(place)
            drawn = drawn.requires_grad_() if kwargs.get("requires_grad") else drawn
        if name not in rules.INITIALIZERS and sum(map(torch.numel, [*operands, drawn])) >= _LARGE_DRAW:
            self._copied("random")
        return drawn

    def call_beside(self, weight: Any, func: Any, args: Args, kwargs: Kwargs) -> Any:
        """Run what the mode cannot look into, with its arguments where its `weight` is."""
        if _sides_unheard((weight, *tensors((args, kwargs)))) != MIXED:
            return func(*args, **kwargs)
        self._copied("mixture")
        return copies.call("forward", func, args, kwargs, weight.device)


def _sides_unheard(values: Any) -> int:
    """Like `sides`, but hidden from torch's mode for a default device, which would handle every look."""
    if is_compiling():
        return sides(values)
    with torch._C.DisableTorchFunction():
        return sides(values)


def _default_device() -> Any:
    """Unlike torch.get_default_device, this works after set_default_device(None), and when compiled."""
    return torch.empty(0).device


def _may_take_mixture(name: str, func: Any, args: Args, kwargs: Kwargs, place: Any) -> bool:
    """Whether plain torch may accept a mixed call, which must then stay as it is. Only trying tells."""
    if is_compiling():
        return False
    if (name.startswith("_") and not name.startswith("__")) or rules.is_extension(func) or name == "__set__":
        return True
    on_host = [tensor for tensor in tensors((args, kwargs)) if tensor.is_cpu]
    return place.type != "cpu" and not any(tensor.dim() or tensor.requires_grad for tensor in on_host)


def _without_this_file(frames: Any) -> Any:
    while frames and frames.tb_frame.f_globals is globals():
        frames = frames.tb_next
    return frames
