"""The vendors whose devices are listed by a framework, and which differ only in their masks."""

import re
from collections.abc import Mapping, Sequence

from .. import frameworks
from ..core import values
from ..core.platform import machine
from ..core.setting import chooser
from . import masks
from .device import Device
from .vendor import Vendor


class Amd(Vendor):
    """AMD's cards. On ROCm the CUDA variable is an alias, and the two masks must not disagree."""

    kind, driver, mask = "rocm", "ROCm", "HIP_VISIBLE_DEVICES"
    settings = tuple(
        chooser(name, "rocm:start", values.MASK, "rocm") for name in (mask, "ROCR_VISIBLE_DEVICES")
    )
    _MASKS = (mask, "CUDA_VISIBLE_DEVICES")

    def choose(
        self, chosen: Sequence[Device], indices: Sequence[int], env: Mapping[str, str]
    ) -> dict[str, str | None]:
        return dict.fromkeys(self._MASKS, masks.narrowed(masks.at_launch(*self._MASKS), indices))

    def hide(self) -> dict[str, str | None]:
        return dict.fromkeys(self._MASKS, "-1") if frameworks.TORCH.built_for() == self.kind else {}


class Intel(Vendor):
    kind, driver, mask = "xpu", "Level Zero", "ZE_AFFINITY_MASK"
    settings = (chooser(mask, "xpu:start", values.TEXT, kind),)

    def choose(
        self, chosen: Sequence[Device], indices: Sequence[int], env: Mapping[str, str]
    ) -> dict[str, str | None]:
        # Level Zero keeps its own order, whatever the mask's.
        entries = sorted(
            masks.at_launch(self.mask), key=lambda entry: list(map(int, re.findall(r"\d+", entry)))
        )
        return {self.mask: masks.narrowed(entries, indices)}

    def hide(self) -> dict[str, str | None]:
        return {"ONEAPI_DEVICE_SELECTOR": "*:cpu"} if frameworks.TORCH.built_for() == self.kind else {}


class Apple(Vendor):
    kind, has_indices = "mps", False

    def why_absent(self) -> str | None:
        reason = super().why_absent()
        return "it needs a Mac with Apple silicon" if reason and not machine.is_apple_silicon() else reason


class Ascend(Vendor):
    kind, driver, mask = "npu", "the NPU driver", "ASCEND_RT_VISIBLE_DEVICES"
    settings = (chooser(mask, "npu:start", values.MASK, kind),)
    reserves_name = False
