"""Putting this process on a target."""

import functools
import os

from ..core import environment
from ..core.import_hooks import when_imported
from ..core.target import Target
from . import ADAPTERS, for_libraries, imported
from .adapter import Adapter


def select(target: Target) -> None:
    """Put this process on a target. No runtime may have started; frameworks may be imported any time."""
    environment.apply(target.env)
    environment.apply(for_libraries(target, os.environ))
    for adapter in ADAPTERS.values():
        adapter.before_import(target)
    for adapter in imported():
        adapter.reread(os.environ)
    for adapter in ADAPTERS.values():
        when_imported(adapter.name, functools.partial(_configure, adapter, target))


def _configure(adapter: Adapter, target: Target) -> None:
    if adapter.module:
        adapter.configure(target)
