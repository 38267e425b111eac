"""Putting this process on a target."""

import functools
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
    for adapter in imported():
        adapter.reread(os.environ)
    for adapter in ADAPTERS.values():
        when_imported(adapter.name, functools.partial(_configure, adapter, target))


def _configure(adapter: Adapter, target: Target) -> None:
    if adapter.module:
        adapter.configure(target)
