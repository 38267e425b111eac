"""Device specs: `cpu`, `cuda:0,2`, `xla:cpu` and so on."""

import re
from dataclasses import dataclass

from ..core.errors import DeviceError
from ..core.text import QUOTES
from ..hardware import VENDORS

_VIRTUAL = ("cpu", "xla", "interpreter", "auto")
KINDS = (*(kind for kind, vendor in VENDORS.items() if vendor.reserves_name), "gpu", *_VIRTUAL)
SINGLE_KINDS = (*(kind for kind, vendor in VENDORS.items() if not vendor.has_indices), *_VIRTUAL)
NAME = re.compile(r"[a-z][a-z0-9_-]*", re.ASCII)
_CARD_ID = re.compile(r"(gpu|mig)-([0-9a-z/-]+)", re.ASCII)


@dataclass(frozen=True)
class Spec:
    """A kind of device, and which ones of it. No selectors means all."""

    kind: str
    selectors: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{self.kind}:{','.join(self.selectors)}" if self.selectors else self.kind


def parse_spec(text: str) -> Spec:
    """Read a spec. Whether such a device exists is not checked here."""
    cleaned = text.partition("#")[0].strip().strip(QUOTES).strip().lower()
    kind, colon, rest = (part.strip() for part in cleaned.partition(":"))
    if not NAME.fullmatch(kind):
        hint = "Is that variable defined? " if kind[:1] in ("$", "{") else ""
        raise DeviceError(f"{text.strip()!r} is not a device. {hint}Try cpu, cuda, cuda:1 or xla.")
    if not colon:
        return Spec(kind)
    if (kind, rest) == ("xla", "cpu"):
        return Spec(kind, ("cpu",))
    if kind in SINGLE_KINDS:
        if rest == "0":
            return Spec(kind)
        advice = f"For several devices, use: {kind} --count N" if kind in ("cpu", "xla") else f"Use: {kind}"
        raise DeviceError(f"{cleaned!r} is not a device: {kind} takes no index. {advice}")
    selectors = tuple(_selector(kind, part.strip()) for part in rest.split(","))
    if len(set(selectors)) < len(selectors):
        raise DeviceError(f"{cleaned!r} names a card twice. List each once, as in {kind}:0,1.")
    return Spec(kind, selectors)


def _selector(kind: str, text: str) -> str:
    if re.fullmatch(r"[0-9]{1,6}", text):
        return str(int(text))
    if match := _CARD_ID.fullmatch(text):
        return f"{match[1].upper()}-{match[2]}"
    raise DeviceError(
        f"{text!r} is not a card's index or UUID. Count from 0, as in {kind}:0 or {kind}:0,1. "
        "To see the cards, run: %device list"
    )
