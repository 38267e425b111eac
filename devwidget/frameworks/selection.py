"""Putting this process on a target."""

import functools
import importlib.util
import os

from ..core import environment
from ..core.target import Target
from . import ADAPTERS, imported
from .adapter import Adapter
from .imports import when_imported
from .torch_xla import preload_libpython


def select(target: Target) -> None:
    """No runtime may have started yet. Frameworks may be imported already, or later."""
    environment.apply(target.env)
    if target.torch_device.startswith("xla"):
        preload_libpython()
    if target.is_selected and importlib.util.find_spec("torch_xla"):
        _tell_libraries_about_xla(target)
    for adapter in imported():
        adapter.reread(os.environ)
    for adapter in ADAPTERS.values():
        when_imported(adapter.name, functools.partial(_configure, adapter, target))


def _tell_libraries_about_xla(target: Target) -> None:
    """Wherever torch_xla is installed, they take it for the device, whichever was selected."""
    if target.torch_device.startswith("xla"):
        os.environ["USE_TORCH_XLA"] = "1"  # transformers cannot save an XLA model without it
        os.environ.setdefault("USE_HUB_KERNELS", "0")  # there are none for XLA, and looking for them raises
    else:
        os.environ.setdefault("USE_TORCH_XLA", "0")
    if target.env.get("TPU_SKIP_MDS_QUERY"):
        # Lightning multiplies the number of chips, here none, by the cores of this type.
        os.environ.setdefault("TPU_ACCELERATOR_TYPE", "v4-8")


def _configure(adapter: Adapter, target: Target) -> None:
    if adapter.module:
        adapter.configure(target)
