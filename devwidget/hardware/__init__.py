"""The registry of vendors. A new vendor is one `Vendor` and one entry here."""

from .nvidia import Nvidia
from .others import Amd, Apple, Ascend, Intel
from .tpu import Tpu
from .vendor import Vendor

USUAL, TPU = Nvidia(), Tpu()
"""A machine without accelerators is explained by what the usual vendor says."""
VENDORS: dict[str, Vendor] = {one.kind: one for one in (USUAL, Amd(), Intel(), Apple(), Ascend(), TPU)}
OTHER_MASKS = ("MUSA_VISIBLE_DEVICES",)
"""Those of vendors without an entry, which are no misspellings."""


def vendor_of(kind: str) -> Vendor:
    """A type that a backend has added to a framework works without an entry."""
    return VENDORS.get(kind) or Vendor(kind)
