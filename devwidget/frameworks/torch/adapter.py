"""The adapter for torch. On the CPU it has no runtime to freeze; on an accelerator it has."""

import functools
import importlib
import re
import sys
import types
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from typing import Any

from ...core.import_hooks import when_imported
from ...core.patches import Patches
from ...core.platform import machine
from ...core.status import Finding
from ...core.target import Target, device_type
from .. import builds, cuda_driver, cuda_wheels
from ..adapter import Adapter, check
from ..compiled_code import CompiledCode
from ..host_buffers import HostBufferSemantics
from . import buffers, cache, options, tpu
from .device_types import NO_CARDS
from .settings import ROWS, START

_IN_TREE = ("cuda", "rocm", "xpu", "mps")
_WIDE = {"float64", "complex128"}
_XLA_DTYPES = {
    *("bool", "uint8", "int8", "int16", "int32", "int64"),
    *("float16", "bfloat16", "float32", "float64", "complex64", "complex128"),
}
# torch.compile counts from 0 in each process, and fails if it finds one of its names taken.
_COMPILERS_GLOBAL = re.compile(
    r"__(import|compiled_fn|resume_at|builtins_dict|gen_rand_values)_\w+|___\w+_\d+|_\w*\d{9}_c\d+"
)
_CARDS_LIBRARIES = re.compile(r"(?i)(cu|hip|roc)(da|blas|dnn|solver|sparse|fft)|miopen|nccl|triton")
_TOOLKITS = {"hip": "rocm", "cuda": "cuda", "xpu": "xpu"}


def accelerator_type(torch: Any) -> str | None:
    """The type that this torch was built or extended for. Starts nothing."""
    device = torch.accelerator.current_accelerator()
    return device.type if device else None


def backend_of(torch: Any, kind: str | None) -> Any:
    """Return the counterpart of `torch.cuda` for a type of device, or None."""
    module = getattr(torch, kind or "", None)
    return tpu.backend(torch) if module and kind == tpu.KIND else module


def started_backend(torch: Any) -> tuple[str, Any] | None:
    """The accelerator's type and module, once torch has initialised it."""
    kind = accelerator_type(torch)
    backend = backend_of(torch, kind)
    # MPS has no such flag, and no setting that freezes either.
    if kind and hasattr(backend, "is_initialized") and backend.is_initialized():
        return kind, backend
    return None


def cards_here(torch: Any, kind: str) -> int:
    if kind == tpu.KIND:
        return tpu.backend(torch).device_count()
    return int(
        importlib.import_module("torch_xla").device_count()
        if kind == "xla"
        else torch.accelerator.device_count()
    )


def sees_cards(torch: Any, kind: str) -> bool:
    return kind == accelerator_type(torch) and cards_here(torch, kind) > 0


def vendor(torch: Any, kind: str) -> str:
    return "rocm" if kind == "cuda" and torch.version.hip else kind


def list_accelerators() -> list[dict[str, Any]]:
    """Describe torch's accelerators. This starts their driver, so it is for a probe process only."""
    torch = importlib.import_module("torch")
    kind = accelerator_type(torch)
    if kind in (None, tpu.KIND) or not torch.accelerator.is_available():  # a TPU is found on the bus
        return []
    backend = torch.get_device_module(kind)
    entries = []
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
        entries.append(entry)
    return entries


class Torch(Adapter):
    name = "torch"
    marker = "torch._C"
    device_setting = "CUDA_VISIBLE_DEVICES"
    fatal_errors = (
        *("device-side assert triggered", "an illegal memory access", "unspecified launch failure"),
        *("an illegal instruction", "CUDA error: misaligned address", "uncorrectable ECC error"),
    )
    too_early_errors = types.MappingProxyType(
        dict.fromkeys(
            ("Cannot re-initialize CUDA", "has been initialized before the `notebook_l"), "cuda:start"
        )
    )
    hands_off_env = types.MappingProxyType({"PYTORCH_NVML_BASED_CUDA_CHECK": "1"})
    has_arrays_without_runtime = True

    marker_file = "version.py"
    packages = (tpu.PACKAGE,)
    distributions = ("torch", tpu.PACKAGE)
    install_command = "pip install torch"
    settings = ROWS
    handles = types.MappingProxyType({"torch.SummaryWriter": "file"})

    def __init__(self) -> None:
        self._failed_its_check = False
        self._why_no_cards = ""
        self._hidden_chips = Patches()
        self.own_default: object = None
        """torch's context for the default device that --default-device has set."""

    def built_for(self) -> str | None:
        """The vendor of the installed build."""
        if self.folder() and machine.is_apple_silicon():
            return "mps"
        build = builds.torch_build()
        return next((kind for name, kind in _TOOLKITS.items() if name in build), None)

    def asks_at_import(self) -> bool:
        hip = builds.torch_build().get("hip", "")
        return list(map(int, re.findall(r"\d+", hip))) >= [7, 14]  # its profiler reads the masks

    def cards_in(self, target: Target) -> int | None:
        """How many devices torch has on a target, if that is known beforehand."""
        if device_type(target.device(self.name)) == "xla":
            return target.count
        return len(target.cards) if self.name in target.frameworks and target.cards else None

    def has_card(self, target: Target) -> bool:
        """Whether torch's device on a target works as CUDA's does, with streams and pinned memory."""
        return device_type(target.device(self.name)) not in NO_CARDS

    def cannot_use(self, kind: str) -> str | None:
        if kind == tpu.KIND:
            return None if tpu.is_installed() else "it needs TorchTPU or torch_xla"
        build = self.built_for()
        return None if build == kind or kind not in _IN_TREE else f"it is a {build or 'CPU-only'} build"

    def aim(self, target: Target) -> Target:
        kind = self.device_type_for(target.hardware)
        on_card = target.cards and self.name in target.frameworks
        env = {"TORCH_COMPILE_DISABLE": "1"} if target.name == "interpreter" else {}
        return target.using(env, torch=f"{kind}:{target.first_card}" if on_card else "cpu")

    def checks_on_cpu(self, target: Target, in_use: Collection[str]) -> bool:
        return not target.is_xla

    def hardware_findings(self, kind: str, check: Callable[[str], Iterator[Finding]]) -> Iterator[Finding]:
        if kind == tpu.KIND and not tpu.is_installed() and builds.folder("torch_xla"):
            yield Finding("ok", "it reaches the TPU through torch_xla")

    def wheel_findings(self) -> Iterator[Finding]:
        return cuda_wheels.mixture()

    def mend_runtime(self, versions: Mapping[str, str | None]) -> str:
        major, driver = cuda_wheels.major_of_torch(), versions.get("NVIDIA driver")
        oldest = cuda_wheels.OLDEST_DRIVERS.get(major or 0, 0)
        if driver and int(driver.partition(".")[0]) < oldest:
            return (
                f"this torch is for CUDA {major}, so update the driver from {driver} to {oldest} or later, "
                "or install a torch for an earlier CUDA from pytorch.org's index"
            )
        return super().mend_runtime(versions)

    def mend_build(self, kind: str, message: str) -> Finding:
        if kind == tpu.KIND:
            return Finding("plugin", message, tpu.INSTALL_COMMAND)
        index = "" if kind == "cuda" and not machine.IS_WINDOWS else f", from pytorch.org's index for {kind}"
        return Finding("wheel", message, f"pip install --force-reinstall torch{index}")

    def expected_hardware(self, target: Target) -> str | None:
        return None if device_type(target.device(self.name)) == "xla" else target.hardware

    def make_usable(self, device: str) -> None:
        """Have torch_xla imported along with torch, which otherwise lacks XLA's device. Starts no runtime."""
        if device_type(device) == "xla":
            when_imported("torch", functools.partial(importlib.import_module, "torch_xla"))

    def with_backend(self, modules: list[str], target: Target) -> list[str]:
        """Add to a list of modules what `configure` imports on this target."""
        if not (target.is_xla and self.name in modules) or "torch_xla" in modules:
            return modules
        after = modules.index(self.name) + 1
        return [*modules[:after], "torch_xla", *modules[after:]]

    def makes_on_device(self, target: Target) -> bool:
        return target.default_device and target.device(self.name) != "cpu"

    def is_among(self, objects: Iterable[object]) -> bool:
        """Whether any of the objects is a tensor."""
        return bool(self.module) and any(
            issubclass(kind, self.module.Tensor) for kind in set(map(type, objects))
        )

    def starters(self, *, has_accelerator: bool) -> list[tuple[Any, str]]:
        torch, kind = self.module, accelerator_type(self.module)
        candidates = [(getattr(torch, kind or "", None), "_lazy_init"), (torch._C, f"_{kind}_getDeviceCount")]
        return [(owner, name) for owner, name in candidates if has_accelerator and hasattr(owner, name)]

    def classes(self) -> tuple[Any, Any]:
        """Return torch's classes of a device and a model. Without torch, nothing is an instance of them."""
        torch = self.module
        return (torch.device, torch.nn.Module) if torch else ((), ())

    def accelerators(self) -> tuple[str, int] | None:
        """Return the accelerators' type and number, or None if that would import torch or start a driver."""
        if not (torch := self.module):
            return None
        if (kind := accelerator_type(torch)) is None:
            return "cpu", 0
        if kind in ("cuda", "xpu") and cuda_driver.device_count() is None:
            return None
        return kind, torch.accelerator.device_count() if torch.accelerator.is_available() else 0

    def device_type_for(self, kind: str) -> str:
        return "cuda" if kind == "rocm" else kind

    def started(self) -> bool:
        return started_backend(self.module) is not None or cuda_driver.device_count() is not None

    def devices(self) -> list[str]:
        if started := started_backend(self.module):
            kind, backend = started
            return [f"{kind}:{index}" for index in range(backend.device_count())]
        return [f"cuda:{index}" for index in range(self._cards_within_reach())] or ["cpu"]

    def _cards_within_reach(self) -> int:
        """Count the cards that torch's own runtime finds, once something else has started the driver."""
        if accelerator_type(self.module) != "cuda" or self._failed_its_check:
            return 0
        # This takes no card, and the driver has already fixed the answer. torch gives its reason only once.
        with warnings.catch_warnings(record=True, action="always") as reasons:
            count: int = self.module._C._cuda_getDeviceCount()
        for reason in reasons or ():
            self._why_no_cards = str(reason.message).partition(" (Triggered internally")[0].rstrip(".")
        return count

    def backend_packages(self) -> list[str]:
        backend = getattr(self.module, self.module._C._get_privateuse1_backend_name(), None)
        return [backend.__name__.partition(".")[0]] if isinstance(backend, types.ModuleType) else []

    def note(self) -> str:
        return self._why_no_cards

    def holds_accelerator(self) -> bool:
        return started_backend(self.module) is not None

    def fatal_cause(self, error: BaseException) -> BaseException | None:
        cause = super().fatal_cause(error)
        if cause is None and isinstance(error, RuntimeError) and _CARDS_LIBRARIES.search(str(error)):
            return self._lasting_error()  # an assert on the card first shows in whichever library comes next
        return cause

    def has_ruined(self, device: str) -> bool:
        kind, _, card = device.partition(":")
        number = int(card) if card.isdigit() else None
        return kind == accelerator_type(self.module) and self._lasting_error(number) is not None

    def _lasting_error(self, card: int | None = None) -> BaseException | None:
        """The fatal error that a card gives at any use. Without a number, the current card is asked."""
        if started := started_backend(self.module):
            _, backend = started
            try:
                backend.synchronize(card)
            except RuntimeError as error:
                return super().fatal_cause(error)
        return None

    def hardware(self) -> str:
        return vendor(self.module, self.devices()[0].partition(":")[0])

    def milestones(self) -> list[str]:
        started = started_backend(self.module)
        return [START, f"{vendor(self.module, started[0])}:start"] if started else ["cuda:start"]

    def configure(self, target: Target) -> None:
        self._failed_its_check = self.name in target.unable
        self._hidden_chips.undo()
        if target.is_selected and device_type(target.device(self.name)) != tpu.KIND:
            tpu.hide(self.module, self._hidden_chips)
        if target.is_xla or target.default_device:
            self.make_usable(target.device("torch"))
        # Even "cpu" as a default slows every call, so it stays unset there.
        if self.makes_on_device(target):
            self.module.set_default_device(target.device("torch"))
            self.own_default = self.module._GLOBAL_DEVICE_CONTEXT.device_context

    def keep_compiled_code(
        self, kept: CompiledCode, patches: Patches, muted: Callable[[], AbstractContextManager[None]]
    ) -> None:
        cache.install(kept, patches, muted)

    def verify(self, target: Target) -> list[str]:
        torch = importlib.import_module("torch")
        kind, _, first = target.device("torch").partition(":")
        on_cpu = kind in ("cpu", "xla")
        check(kind != tpu.KIND or hasattr(torch, kind), "TorchTPU has not loaded: it needs a TPU v5 or later")
        names = ["cpu"] if on_cpu else [f"{kind}:{int(first) + step}" for step in range(len(target.cards))]
        for name in names:
            ones = torch.ones(4, 4, device=name)
            product = ones @ ones
            check(product.device == torch.device(name), f"torch computed on {product.device} instead")
            check(product.sum().item() == 64, "torch computed a wrong result")
        return names

    def owns_global(self, name: str) -> bool:
        return "torch._dynamo" in sys.modules and _COMPILERS_GLOBAL.fullmatch(name) is not None

    def after_fork(self) -> None:
        # torch replaces its thread pool on first use, without a lock, and a second thread then finds none.
        self.module.init_num_threads()

    def options(self) -> dict[str, Any]:
        return options.read(self.module)

    def set_option(self, name: str, value: Any) -> None:
        options.write(self.module, name, value)

    def synchronize(self, arrays: list[object]) -> None:
        torch = self.module
        for device in {array.device for array in arrays if isinstance(array, torch.Tensor)}:
            if device.type == accelerator_type(torch):
                torch.accelerator.synchronize(device)

    def option_variables(self, option: str) -> tuple[str, ...]:
        return ("OMP_NUM_THREADS", "MKL_NUM_THREADS") if option == "num_threads" else ()

    def lacks_dtype(self, dtypes: set[str], device: str, hardware: str) -> bool:
        kind = device_type(device)
        narrows = bool(dtypes & _WIDE) and (kind == "mps" or hardware == "tpu")
        return narrows or (kind == "xla" and not dtypes <= _XLA_DTYPES)

    def to_device(self, array: Any, device: str, semantics: HostBufferSemantics) -> Any:
        return buffers.to_device(importlib.import_module("torch"), array, device, semantics)

    def to_numpy(self, value: Any) -> tuple[Any, str] | None:
        if not isinstance(value, self.module.Tensor):
            return None
        dense = value.detach().to_dense().resolve_conj().resolve_neg()
        widened = dense.double() if dense.is_floating_point() else dense
        return widened.numpy(), str(value.dtype).removeprefix("torch.")
