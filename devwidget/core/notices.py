"""Notices about settings, and code, that will not do what was meant."""

from dataclasses import asdict, dataclass
from typing import Any, Literal

from .status import Place
from .target import Target
from .text import MimeBundle, escape

Kind = Literal["late", "conflict", "ineffective", "misspelt", "malformed", "fallback", "copying", "unused"]

TITLES = {
    "late": "Too late",
    "conflict": "Conflict",
    "ineffective": "No effect",
    "misspelt": "Misspelt",
    "malformed": "Bad value",
    "fallback": "Other hardware",
    "copying": "Copying",
    "unused": "Device unused",
}


@dataclass(frozen=True)
class Cure:
    """A remedy for a notice: its button's label, and the words after `%device` that do the same."""

    label: str
    spec: str


WHOLE_NOTEBOOK = Cure("Put the whole notebook on the device", "restart --default-device")


@dataclass(frozen=True)
class Notice:
    kind: Kind
    setting: str
    message: str
    advice: str
    frozen_by: Place | None = None
    cure: Cure | None = None
    leads_to: str | None = None
    """The device that the advice names, which this machine may lack."""
    is_dead_end: bool = False
    """Whether this machine does lack that device."""

    def __str__(self) -> str:
        return f"{self.message}\n{self.advice}"

    def metadata(self) -> dict[str, Any]:
        position = self.frozen_by.position() if self.frozen_by else None
        return {"kind": self.kind, "setting": self.setting, "frozen_by": position}

    def to_dict(self) -> dict[str, Any]:
        return {
            **self.metadata(),
            "title": TITLES[self.kind],
            "message": self.message,
            "advice": self.advice,
            "is_dead_end": self.is_dead_end,
            "cure": asdict(self.cure) if self.cure else None,
            "cell_id": self.frozen_by.cell_id if self.frozen_by else None,
        }

    def bundle(self) -> MimeBundle:
        return {"text/plain": str(self), "text/html": banner(TITLES[self.kind], str(self))}


def unused_device(target: Target, message: str, advice: str) -> Notice:
    """Build the notice `unused`. `advice` is completed by the command that moves what is on the CPU."""
    spec = WHOLE_NOTEBOOK.spec if target.flags else f"{target.label} --default-device"
    return Notice(
        "unused", "--default-device", message, f"{advice}, run: %device {spec}", cure=WHOLE_NOTEBOOK
    )


def banner(title: str, text: str) -> str:
    style = (
        "border-left:4px solid var(--jp-warn-color1,#f57c00);background:rgba(255,152,0,.12);"
        "padding:6px 10px;margin:4px 0;white-space:pre-wrap;line-height:1.5;overflow-wrap:anywhere"
    )
    return f'<div class="devwidget-notice" style="{style}"><b>{escape(title)}.</b> {escape(text)}</div>'
