"""The adapter for torch. On the CPU it has no runtime to freeze; on an accelerator it has."""

import functools
import importlib
import re
import sys
import warnings
from typing import TYPE_CHECKING, Any

from ..core.settings import TORCH_START
from ..core.target import Target
from . import cuda_driver
from .adapter import Adapter, check
from .imports import when_imported

if TYPE_CHECKING:
    from .cargo import Carrier

_FUNCTIONS = {
    "num_threads": ("get_num_threads", "set_num_threads"),
    "grad_enabled": ("is_grad_enabled", "set_grad_enabled"),
    "anomaly": ("is_anomaly_enabled", "set_anomaly_enabled"),
    "matmul_precision": ("get_float32_matmul_precision", "set_float32_matmul_precision"),
}
# torch.compile counts from 0 in each process, and fails if it finds one of its names taken.
_COMPILERS_GLOBAL = re.compile(
    r"__(import|compiled_fn|resume_at|builtins_dict|gen_rand_values)_\w+|___\w+_\d+|_\w*\d{9}_c\d+"
)
_CUDNN = ("enabled", "benchmark", "deterministic", "allow_tf32")


def accelerator_type(torch: Any) -> str | None:
    """The type that this torch was built or extended for. Starts nothing."""
    device = torch.accelerator.current_accelerator()
    return device.type if device else None


def make_usable(device: str) -> None:
    """torch knows the name of XLA's device only once torch_xla is imported. This starts no runtime."""
    if device.startswith("xla"):
        when_imported("torch", functools.partial(importlib.import_module, "torch_xla"))


def vendor(torch: Any, device_type: str) -> str:
    return "rocm" if device_type == "cuda" and torch.version.hip else device_type


def list_accelerators() -> list[dict[str, Any]]:
    """Starts the vendor's driver, so this is for a probe process only."""
    torch = importlib.import_module("torch")
    kind = accelerator_type(torch)
    if kind is None or not torch.accelerator.is_available():
        return []
    backend, found = torch.get_device_module(kind), []
    for index in range(torch.accelerator.device_count()):
        spec = kind if kind == "mps" else f"{vendor(torch, kind)}:{index}"
        entry: dict[str, Any] = {"spec": spec, "name": "Apple GPU" if kind == "mps" else f"{kind} device"}
        try:
            if kind == "mps":
                entry["memory_total"] = backend.recommended_max_memory()
            else:
                properties = backend.get_device_properties(index)
                entry.update(name=properties.name, memory_total=properties.total_memory)
                entry["uuid"] = str(properties.uuid) if hasattr(properties, "uuid") else None
                entry["memory_free"] = backend.mem_get_info(index)[0]
        except (AttributeError, RuntimeError):
            pass  # a backend need not offer any of these
        found.append(entry)
    return found


class Torch(Adapter):
    name = "torch"
    marker = "torch._C"
    device_setting = "CUDA_VISIBLE_DEVICES"
    fatal_errors = ("device-side assert triggered", "an illegal memory access", "unspecified launch failure")

    def __init__(self) -> None:
        self._arrived_with: dict[str, Any] = {}
        """Holds the generators of devices that the notebook is away from, until it returns."""

    def _backend(self) -> tuple[str, Any] | None:
        """The accelerator's type and module, once torch has initialised it."""
        torch = self.module
        kind = accelerator_type(torch)
        backend: Any = getattr(torch, kind, None) if kind else None
        # MPS has no such flag, and no setting that freezes either.
        if kind and hasattr(backend, "is_initialized") and backend.is_initialized():
            return kind, backend
        return None

    def started(self) -> bool:
        return self._backend() is not None or cuda_driver.device_count() is not None

    def devices(self) -> list[str]:
        if found := self._backend():
            return [f"{found[0]}:{index}" for index in range(found[1].device_count())]
        return [f"cuda:{index}" for index in range(cuda_driver.device_count() or 0)] or ["cpu"]

    def hardware(self) -> str:
        return vendor(self.module, self.devices()[0].partition(":")[0])

    def milestones(self) -> list[str]:
        found = self._backend()
        return [TORCH_START, f"{vendor(self.module, found[0])}:start"] if found else ["cuda:start"]

    def configure(self, target: Target) -> None:
        if target.is_xla or target.default_device:
            make_usable(target.torch_device)
        # Even "cpu" as a default slows every call, so it stays unset there.
        if target.default_device and target.torch_device != "cpu":
            self.module.set_default_device(target.torch_device)

    def verify(self, target: Target) -> list[str]:
        torch = importlib.import_module("torch")
        kind, _, first = target.torch_device.partition(":")
        on_cpu = kind in ("cpu", "xla")
        names = ["cpu"] if on_cpu else [f"{kind}:{int(first) + step}" for step in range(len(target.cards))]
        for name in names:
            ones = torch.ones(4, 4, device=name)
            product = ones @ ones
            check(product.device == torch.device(name), f"torch computed on {product.device} instead")
            check(product.sum().item() == 64, "torch computed a wrong result")
        return names

    def owns_global(self, name: str) -> bool:
        return "torch._dynamo" in sys.modules and _COMPILERS_GLOBAL.fullmatch(name) is not None

    def options(self) -> dict[str, Any]:
        torch = self.module
        found: dict[str, Any] = {
            "default_dtype": str(torch.get_default_dtype()).removeprefix("torch."),
            "deterministic": [
                torch.are_deterministic_algorithms_enabled(),
                torch.is_deterministic_algorithms_warn_only_enabled(),
            ],
            "print": dict(vars(sys.modules["torch._tensor_str"].PRINT_OPTS)),
        }
        readers = {name: getattr(torch, getter) for name, (getter, _) in _FUNCTIONS.items()}
        readers |= {f"cudnn.{name}": lambda name=name: getattr(torch.backends.cudnn, name) for name in _CUDNN}
        for name, read in readers.items():
            try:
                with warnings.catch_warnings(action="ignore"):  # 2.9 warns of the old precision getters
                    found[name] = read()
            except RuntimeError:
                continue  # torch refuses the old precision getters once the new setters were used
        return found

    def set_option(self, name: str, value: Any) -> None:
        torch = self.module
        if name == "default_dtype":
            torch.set_default_dtype(getattr(torch, value))
        elif name == "deterministic":
            torch.use_deterministic_algorithms(value[0], warn_only=value[1])
        elif name == "print":
            torch.set_printoptions(**value)
        elif name.startswith("cudnn."):
            setattr(torch.backends.cudnn, name.removeprefix("cudnn."), value)
        else:
            getattr(torch, _FUNCTIONS[name][1])(value)

    def random_state(self) -> Any:
        torch = self.module
        state = {"seed": torch.initial_seed(), "cpu": bytes(torch.get_rng_state().tolist())}
        if self._arrived_with.get("seed") == state["seed"]:
            state = {**self._arrived_with, **state}
        if (found := self._backend()) and hasattr(found[1], "get_rng_state"):
            try:
                state[found[0]] = bytes(found[1].get_rng_state().tolist())
            except RuntimeError:
                return state  # the runtime is broken
        return state

    def set_random_state(self, state: Any) -> None:
        torch = self.module

        def tensor(name: str) -> Any:
            return torch.tensor(list(state[name]), dtype=torch.uint8, device="cpu")

        # This reaches the generators of devices that the notebook has not been on yet.
        torch.manual_seed(state["seed"])
        self._arrived_with = state
        torch.set_rng_state(tensor("cpu"))
        if (found := self._backend()) and found[0] in state:
            found[1].set_rng_state(tensor(found[0]))

    def synchronize(self, arrays: list[object]) -> None:
        torch = self.module
        for device in {array.device for array in arrays if isinstance(array, torch.Tensor)}:
            if device.type == accelerator_type(torch):
                torch.accelerator.synchronize(device)

    def free_memory(self) -> None:
        if (found := self._backend()) and hasattr(found[1], "empty_cache"):
            found[1].empty_cache()

    def carrier(self) -> "Carrier":
        from .torch_carrier import TorchCarrier

        return TorchCarrier()
