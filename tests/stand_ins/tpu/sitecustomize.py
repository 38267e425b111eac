"""Shows devwidget a PCI bus with two chips. There is no libtpu, so no real runtime can try them."""

from pathlib import Path

from devwidget.core.platform import machine

machine.PCI_DEVICES = Path(__file__).with_name("bus")
