"""What devwidget needs from a vendor of accelerators."""

from collections.abc import Mapping, Sequence

from .. import frameworks
from ..core.notices import Notice
from ..core.setting import Setting
from ..core.status import Finding
from . import masks, probed_devices
from .device import Device


class Vendor:
    """A vendor of accelerators. By default its devices are known through a framework's probe."""

    kind = ""
    driver = ""
    """The driver's name in messages."""
    mask: str | None = None
    """The environment variable that hides the vendor's devices."""
    settings: tuple[Setting, ...] = ()
    tool = "%device list"
    """A command that shows the state of the vendor's devices."""
    has_indices = True
    reserves_name = True
    """Whether `kind` is a spec even on a machine without it, so that no group or plugin can be named so."""

    def __init__(self, kind: str = "") -> None:
        self.kind = kind or self.kind

    def devices(self, env: Mapping[str, str], *, wait: bool) -> list[Device]:
        """Return the devices that the masks in `env` leave. With `wait`, a probe may be started."""
        return [device for device in probed_devices.visible(env, wait=wait) if device.kind == self.kind]

    def import_bindings(self) -> None:
        """Import what `devices` would, and ask the driver nothing."""

    def choose(
        self, chosen: Sequence[Device], indices: Sequence[int], env: Mapping[str, str]
    ) -> dict[str, str | None]:
        """The settings that leave only these devices in sight, of those that were listed under `env`."""
        return {self.mask: masks.narrowed(masks.at_launch(self.mask), indices)} if self.mask else {}

    def hide(self) -> dict[str, str | None]:
        """The settings for a process that is to run on other hardware."""
        return {}

    def why_absent(self) -> str | None:
        """Say what rules the vendor's devices out, without looking for them."""
        torch = frameworks.TORCH
        return (
            None if torch.built_for() == self.kind else f"no {self.kind} build of {torch.name} is installed"
        )

    def started(self) -> bool:
        """Whether the driver has started in this process, if that shows without a framework."""
        return False

    def judge_mask(self, value: str | None, shown: str) -> Notice | None:
        """Return a notice if a mask names a card that is not there, or not the kernel's to use."""
        return None

    def leaves(self, value: str | None, cards: Sequence[str]) -> bool:
        """Whether a mask is known to leave just these cards."""
        return False

    def mask_finding(self, fix: str) -> Finding | None:
        """Return a finding for the doctor if this process's mask leaves no card."""
        return None

    def versions(self) -> dict[str, str]:
        return {}
