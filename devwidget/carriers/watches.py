"""Watches on the calls that change a library's native state, which does not show later who changed it."""

import functools
import importlib
import sys

from ..core.import_hooks import when_imported
from ..core.patches import Patches
from ..frameworks import TORCH
from .libraries import threadpoolctl


def install(patches: Patches, *, untouched: bool) -> None:
    """Start each watch at its library's import. `untouched` vouches for those imported already."""
    is_late = "threadpoolctl" in sys.modules and not untouched
    watch_pools = functools.partial(threadpoolctl.watch, patches, is_late=is_late)
    patches.later(when_imported("threadpoolctl", watch_pools, is_package=False))
    patches.later(when_imported("torch", functools.partial(_watch_operators, patches)))


def _watch_operators(patches: Patches) -> None:
    if TORCH.module:  # not a folder of the user's with that name
        importlib.import_module(".torch.operators", __package__).watch(patches)
