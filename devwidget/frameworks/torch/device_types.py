"""The types of device that torch treats differently from a card."""

from . import tpu

NO_CARDS = ("cpu", "xla", "mps", tpu.KIND)
