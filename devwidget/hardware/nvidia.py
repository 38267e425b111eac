"""NVIDIA as a vendor."""

import contextlib
import importlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace

from ..core import environment, values
from ..core.environment import LAUNCH
from ..core.errors import DeviceError
from ..core.notices import Notice
from ..core.platform import machine
from ..core.setting import Setting, chooser
from ..core.status import Finding
from ..frameworks import cuda_driver
from . import masks, nvml
from .device import Device
from .vendor import Vendor

_START = "cuda:start"
_ORDER = values.Values(
    "PCI_BUS_ID or FASTEST_FIRST", "PCI_BUS_ID|FASTEST_FIRST", lambda value: value or "FASTEST_FIRST"
)
_GUESSES = (
    *("CUDA_VISIBLE_GPUS", "CUDA_VISIBLE_GPU", "CUDA_DEVICES_VISIBLE"),
    *("CUDA_AVAILABLE_DEVICES", "VISIBLE_CUDA_DEVICES"),
)
_PCI_VENDOR, _DISPLAY_CLASS = "0x10de", "0x03"
_MPS_FOLDER = "/tmp/nvidia-mps"


class Nvidia(Vendor):
    kind, driver, mask = "cuda", "the CUDA driver", "CUDA_VISIBLE_DEVICES"
    order, tool = "CUDA_DEVICE_ORDER", "nvidia-smi"
    settings = (
        replace(chooser(mask, _START, values.MASK, kind), guesses=_GUESSES),
        Setting(order, (_START,), _ORDER, warm=True),
        Setting("CUDA_LAUNCH_BLOCKING", (_START,), values.FLAG),
        # Read at the first cuBLAS call, which cannot be seen; listed for its spelling and its value.
        Setting("CUBLAS_WORKSPACE_CONFIG", ()),
    )

    def devices(self, env: Mapping[str, str], *, wait: bool) -> list[Device]:
        """Return the visible cards, or else one unusable entry that says why there are none."""
        try:
            return nvml.visible(env)
        except DeviceError as reason:
            # Older Jetsons have no NVML.
            probed = super().devices(env, wait=wait) if machine.is_tegra() else []
            return [replace(device, unified=True) for device in probed] or [
                Device(self.kind, "NVIDIA GPU", reason=str(reason))
            ]

    def import_bindings(self) -> None:
        with contextlib.suppress(ImportError):
            importlib.import_module("pynvml")

    def choose(
        self, chosen: Sequence[Device], indices: Sequence[int], env: Mapping[str, str]
    ) -> dict[str, str | None]:
        """Return the settings that choose cards, by number where that is certain: much code calls `int`."""
        try:
            cards = nvml.all_cards()
        except DeviceError:
            return super().choose(chosen, indices, env)
        uuids = [device.uuid or "" for device in chosen]
        order = nvml.driver_order(cards, env) if self._has_plain_numbers(cards, env) else None
        if order is None:
            return {self.mask: ",".join(uuids)}
        numbers = [order.index(uuid) for uuid in uuids]
        given_order = str(_ORDER.meaning(env.get(self.order)))
        as_on_the_bus = [cards[number].device.uuid for number in numbers] == uuids
        is_either_order = nvml.are_alike(cards) or (as_on_the_bus and given_order != "PCI_BUS_ID")
        return {
            self.mask: ",".join(map(str, numbers)),
            **({} if is_either_order else {self.order: given_order}),
        }

    def _has_plain_numbers(self, cards: Sequence[nvml.Card], env: Mapping[str, str]) -> bool:
        """Whether a mask may use numbers.

        MIG, a lost card and the Multi-Process Service renumber cards. A launcher's UUIDs stay too.
        """
        return not (
            any(card.slices or card.device.reason for card in cards)
            or os.path.exists(os.path.join(env.get("CUDA_MPS_PIPE_DIRECTORY", _MPS_FOLDER), "control"))
            or "GPU-" in env.get(self.mask, "")
        )

    def hide(self) -> dict[str, str | None]:
        return {self.mask: "" if machine.KEEPS_EMPTY_VARIABLES else "-1"}

    def started(self) -> bool:
        return cuda_driver.device_count() is not None

    def judge_mask(self, value: str | None, shown: str) -> Notice | None:
        if value == "" and not machine.KEEPS_EMPTY_VARIABLES:
            message = f"{shown} will not hide the cards: Windows removes a variable that is set to nothing."
            return Notice("malformed", self.mask, message, "Set it to -1, or run: %device cpu")
        if values.MASK.meaning(value) == "":
            return None
        try:
            all_cards = nvml.all_cards()
        except DeviceError:
            all_cards = []
        cards = [card.device.uuid or "" for card in all_cards]
        slices = [mig_slice.uuid or "" for card in all_cards for mig_slice in card.slices]
        wanted = masks.cuda_visible(value, cards, slices)
        entries = (value or "").rstrip(", ").partition(",-1")[0].split(",")
        # "0" is everyone's way of saying "the first card, if there is one".
        if value is not None and len(wanted) < len(entries) and (cards or value.strip() != "0"):
            twice = len(set(map(str.strip, entries))) < len(entries)
            why = (
                "it names a card twice"
                if twice
                else f"it names a card that is not there (this machine has {len(cards)})"
            )
            message = f"{shown} will not work: {why}."
            return Notice("malformed", self.mask, message, "To see the cards, run: %device list")
        allowed = set(masks.cuda_visible(LAUNCH.get(self.mask), cards, slices))
        if self.mask not in LAUNCH:
            allowed.update(slices)
        if not set(wanted) <= allowed:
            message = (
                f"{shown} leaves the cards that this kernel was given "
                f"({self.mask}={LAUNCH[self.mask]}); the others may be someone else's."
            )
            return Notice("conflict", self.mask, message, "To see your own cards, run: %device list")
        return None

    def leaves(self, value: str | None, cards: Sequence[str]) -> bool:
        visible = self.devices(environment.changed(os.environ, {self.mask: value}), wait=False)
        return [device.uuid for device in visible] == list(cards)

    def mask_finding(self, fix: str) -> Finding | None:
        if self.devices(os.environ, wait=False)[0].spec != self.kind:
            return None
        return Finding("mask", f"{self.mask}={os.environ.get(self.mask)!r} leaves no card", fix)

    def absence_finding(self, env: Mapping[str, str]) -> Finding | None:
        """Tell the doctor why this machine has no usable accelerator."""
        try:
            nvml.visible(env)
        except nvml.AllMasked as error:
            fault = values.MASK.fault(LAUNCH.get(self.mask, ""))
            fix = f"ask your scheduler for a GPU, or start Jupyter after: unset {self.mask}"
            return Finding("mask", str(error) + (f" ({fault})" if fault else ""), fix)
        except nvml.NoAnswer as error:
            return Finding("driver", str(error), "nvidia-smi (after a driver update, reboot)")
        except DeviceError as error:
            if any(
                pci_class.startswith(_DISPLAY_CLASS)
                for pci_class in machine.pci_devices(_PCI_VENDOR, "class")
            ):
                fix = "install the driver; for a container: docker run --gpus all"
                return Finding("driver", f"an NVIDIA card is there, but {error}", fix)
            message = f"no accelerator was found on this machine ({error}), so it runs on the CPU"
            return Finding("hardware", message)
        return None

    def versions(self) -> dict[str, str]:
        try:
            return {"NVIDIA driver": nvml.driver_version()}
        except DeviceError:
            return {}
