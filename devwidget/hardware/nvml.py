"""NVIDIA cards, through NVML, which does not start the CUDA driver."""

import contextlib
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from ..core import cache
from ..core.errors import DeviceError
from ..frameworks.probes import Probe
from . import masks
from .device import Device, Holder

T = TypeVar("T")
_DRIVER_SECONDS = 30


class NoCards(DeviceError):
    """No card can be used. The message is a clause that says why."""


class NoAnswer(NoCards):
    """The driver is there, but broken."""


class AllMasked(NoCards):
    """The cards are there, but hidden."""


@dataclass(frozen=True)
class Card:
    device: Device
    slices: list[Device] = field(default_factory=list)


def all_cards() -> list[Card]:
    """Every card of the machine, whatever the mask, in NVML's order."""
    with _nvml() as nvml:
        count = nvml.nvmlDeviceGetCount()
        cards = [card for index in range(count) if (card := _card(nvml, index))]
    if not cards:
        raise NoCards("this user may open no NVIDIA card" if count else "the NVIDIA driver reports no card")
    return cards


def visible(env: Mapping[str, str]) -> list[Device]:
    """The cards and MIG slices that the mask in `env` leaves, numbered as CUDA numbers them."""
    mask = env.get("CUDA_VISIBLE_DEVICES")
    cards = {card.device.uuid or "": card for card in all_cards()}
    slices = {mig_slice.uuid or "": mig_slice for card in cards.values() for mig_slice in card.slices}
    is_numeric = mask and re.match(r"\s*\d", mask)
    order = (is_numeric and driver_order(list(cards.values()), env)) or list(cards)
    devices: list[Device] = []
    for uuid in masks.cuda_visible(mask, order, list(slices)):
        devices += [slices[uuid]] if uuid in slices else cards[uuid].slices or [cards[uuid].device]
    if not devices:
        raise AllMasked(f"the kernel was started with CUDA_VISIBLE_DEVICES={mask!r}, which leaves no card")
    return [replace(device, spec=f"cuda:{index}") for index, device in enumerate(devices)]


def driver_version() -> str:
    with _nvml() as nvml:
        return _text(nvml.nvmlSystemGetDriverVersion())


def are_alike(cards: Sequence[Card]) -> bool:
    return len({card.device.name for card in cards}) == 1


def driver_order(cards: Sequence[Card], env: Mapping[str, str]) -> list[str] | None:
    """The UUIDs as a numeric mask counts them, if that is known. CUDA puts the fastest first, unlike NVML."""
    uuids = [card.device.uuid or "" for card in cards]
    if env.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID" or are_alike(cards):
        return uuids
    unmasked = {name: value for name, value in env.items() if name != "CUDA_VISIBLE_DEVICES"}
    question = {"ask": "cuda_order", "cards": uuids}
    key = cache.key(question, unmasked)
    if (answer := cache.recall(key)) is None:
        answer = Probe("The CUDA driver", question, unmasked).answer(_DRIVER_SECONDS)
        cache.remember(key, answer, on_disk=False)
    order: list[str] = answer.get("uuids", [])
    return order if sorted(order) == sorted(uuids) else None


@contextlib.contextmanager
def _nvml() -> Iterator[Any]:
    try:
        import pynvml
    except ImportError:
        raise NoCards("nvidia-ml-py is not installed (pip install nvidia-ml-py)") from None
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError as error:
        if error.value == pynvml.NVML_ERROR_LIBRARY_NOT_FOUND:
            raise NoCards("no NVIDIA driver was found") from None
        raise NoAnswer(f"the NVIDIA driver does not answer ({error})") from None
    try:
        yield pynvml
    except pynvml.NVMLError as error:
        raise NoAnswer(f"the NVIDIA driver does not answer ({error})") from None
    finally:
        pynvml.nvmlShutdown()


def _card(nvml: Any, index: int) -> Card | None:
    try:
        handle = nvml.nvmlDeviceGetHandleByIndex(index)
        device = _device(nvml, handle)
    except nvml.NVMLError as error:
        if error.value == nvml.NVML_ERROR_NO_PERMISSION:
            return None  # CUDA does not count a card that it cannot open
        # It keeps its place, so that the cards after it keep their numbers.
        return Card(
            Device("cuda", "NVIDIA card", f"unknown-{index}", reason=f"the card does not answer ({error})")
        )
    mode = _optional(nvml, lambda: nvml.nvmlDeviceGetComputeMode(handle))
    if mode == nvml.NVML_COMPUTEMODE_PROHIBITED:
        return Card(replace(device, reason="its compute mode is Prohibited"))
    device = replace(device, exclusive=mode == nvml.NVML_COMPUTEMODE_EXCLUSIVE_PROCESS)
    if _optional(nvml, lambda: nvml.nvmlDeviceGetMigMode(handle)[0]) != nvml.NVML_DEVICE_MIG_ENABLE:
        return Card(device)
    slices = []
    for number in range(nvml.nvmlDeviceGetMaxMigDeviceCount(handle)):
        with contextlib.suppress(nvml.NVMLError):  # an empty slot
            slices.append(_device(nvml, nvml.nvmlDeviceGetMigDeviceHandleByIndex(handle, number)))
    return Card(replace(device, reason="it is in MIG mode and has no instance"), slices)


def _device(nvml: Any, handle: Any) -> Device:
    try:
        memory, unified = nvml.nvmlDeviceGetMemoryInfo(handle), False
    except nvml.NVMLError as error:  # as on Jetson and DGX Spark, which have no memory of their own to report
        memory, unified = None, error.value == nvml.NVML_ERROR_NOT_SUPPORTED
    uuid = _text(nvml.nvmlDeviceGetUUID(handle))
    running = _optional(nvml, lambda: nvml.nvmlDeviceGetComputeRunningProcesses(handle)) or []
    return Device(
        spec="cuda",
        name=_text(nvml.nvmlDeviceGetName(handle)),
        # Jetson gives it bare, and a mask would read its first digits as a card's number.
        uuid=uuid if uuid.startswith(("GPU-", "MIG-")) else f"GPU-{uuid}",
        memory_free=memory.free if memory else None,
        memory_total=memory.total if memory else None,
        processes=[Holder(process.pid, process.usedGpuMemory) for process in running],
        unified=unified,
    )


def _optional(nvml: Any, query: Callable[[], T]) -> T | None:
    """Return a query's result, or None: many are unsupported or forbidden on some cards and containers."""
    try:
        return query()
    except nvml.NVMLError:
        return None


def _text(value: str | bytes) -> str:
    return value.decode() if isinstance(value, bytes) else value
