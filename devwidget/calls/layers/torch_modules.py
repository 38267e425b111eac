"""What a comparison by layer needs from torch: its modules' calls, its tensors' bytes and its generators."""

import contextlib
import functools
import importlib
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from ...core.import_hooks import when_imported
from ...core.patches import Patches

Named = list[tuple[str, Any]]
Around = Callable[[Callable[[], Any], Any, tuple[Any, ...], dict[str, Any]], Any]
"""A function that gets the call to make, the module, and the call's arguments and keywords."""


@dataclass(frozen=True)
class Contents:
    """A tensor's elements in order, in the host's memory."""

    dtype: str
    shape: tuple[int, ...]
    data: memoryview


class Layers:
    """Access to torch's modules and tensors. Making one imports torch."""

    def __init__(self) -> None:
        self._torch: Any = importlib.import_module("torch")
        from ...carriers.torch.random_states import RandomStates

        self._random_states = RandomStates()

    @contextlib.contextmanager
    def intercepted(self, around: Around) -> Iterator[None]:
        """Have each call of a module go through `around`.

        Hooks would not do: a global one sees no keywords, and some modules take another path if they have
        one of their own.
        """

        def call(original: Callable[..., Any], module: Any, /, *args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            proceed = functools.partial(original, module, *args, **kwargs)
            # A checkpoint calls its modules again in the backward pass, on a thread of the device's choice.
            is_recomputing = self._torch._C._current_graph_task_id() != -1
            return proceed() if is_recomputing else around(proceed, module, args, kwargs)

        patches = Patches()
        try:
            patches.wrap(self._torch.nn.Module, "__call__", call)
            patches.later(when_imported("torch._dynamo", functools.partial(_stop_compiling, patches)))
            yield
        finally:
            patches.undo()

    def is_module(self, value: object) -> bool:
        return issubclass(type(value), self._torch.nn.Module)

    def is_tensor(self, value: object) -> bool:
        return issubclass(type(value), self._torch.Tensor)

    def parts(self, module: Any) -> Named:
        """The module and all modules within it, each with its path."""
        return list(module.named_modules())

    def weights(self, module: Any) -> Named:
        """The parameters and buffers of the module and of all within it."""
        return [*module.named_parameters(), *module.named_buffers()]

    def own_buffers(self, module: Any) -> Named:
        return list(module.named_buffers(recurse=False))

    def device_type(self, tensor: Any) -> str:
        return str(tensor.device.type)

    def read(self, tensor: Any) -> Contents | None:
        """A tensor's contents, or None if it has no plain elements, as with a nested tensor."""
        torch = self._torch
        with torch._C.DisableTorchFunction(), contextlib.suppress(RuntimeError):
            if tensor.is_nested or torch.nn.parameter.is_lazy(tensor):
                return None
            dense = tensor.detach()
            if dense.layout != torch.strided:
                dense = dense.to_sparse_coo().coalesce().values()
            dense = (dense.dequantize() if dense.is_quantized else dense).cpu().resolve_conj().resolve_neg()
            flat = dense.contiguous().as_strided([dense.numel()], [1])  # one element may have any stride
            data = memoryview(flat.view(torch.uint8).numpy())
            return Contents(str(dense.dtype).removeprefix("torch."), tuple(dense.shape), data)
        return None

    def elements(self, dtype: str, data: memoryview) -> Any:
        """A flat tensor over these bytes."""
        with self._torch._C.DisableTorchFunction():
            return self._torch.frombuffer(data, dtype=getattr(self._torch, dtype))

    def overwrite(self, tensor: Any, contents: Contents) -> None:
        """Change a tensor's elements where that is possible, and keep its identity, views and graph."""
        torch = self._torch
        with torch._C.DisableTorchFunction(), contextlib.suppress(RuntimeError):
            # Through `data`, autograd does not count it as a write.
            place, values = tensor.data, self.elements(contents.dtype, contents.data).view(contents.shape)
            with torch.inference_mode(tensor.is_inference()), torch.no_grad():
                for dimension, stride in enumerate(place.stride()):
                    if stride == 0:  # torch refuses to write to an expanded tensor
                        place, values = place.narrow(dimension, 0, 1), values.narrow(dimension, 0, 1)
                place.copy_(values.to(place.device))

    def random_states(self) -> tuple[bytes, object]:
        """The state of the CPU's generator, and that of the devices' generators."""
        with self._torch._C.DisableTorchFunction():
            states = self._random_states.read()
        return states.pop("cpu"), states

    def set_cpu_random_state(self, state: memoryview) -> None:
        self._torch.set_rng_state(self.elements("uint8", state))


def _stop_compiling(patches: Patches) -> None:
    """Turn torch.compile off, since within a compiled graph no module is called."""
    stance = contextlib.ExitStack()
    stance.enter_context(sys.modules["torch"].compiler.set_stance("force_eager"))
    patches.later(stance.close)
