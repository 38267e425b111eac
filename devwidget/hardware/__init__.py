"""The registry of vendors. A new vendor is one `Vendor` and one entry here."""

from .nvidia import Nvidia
from .other_vendors import Amd, Apple, Ascend, Intel
from .tpu import Tpu
from .vendor import Vendor

USUAL, TPU = Nvidia(), Tpu()
"""A machine without accelerators is explained by what the usual vendor says."""
VENDORS: dict[str, Vendor] = {
    vendor.kind: vendor for vendor in (USUAL, Amd(), Intel(), Apple(), Ascend(), TPU)
}
OTHER_MASKS = ("MUSA_VISIBLE_DEVICES",)
"""The masks of vendors without an entry, which must not be taken for misspellings."""


def vendor_of(kind: str) -> Vendor:
    """Return the vendor of a device type. A type that a backend has added works without an entry."""
    return VENDORS.get(kind) or Vendor(kind)
