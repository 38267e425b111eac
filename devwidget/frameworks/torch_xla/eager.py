"""Eager mode, for code that was not written for XLA.

Lazy tracing needs somebody to end each step, and its cache takes one graph for another of the same shape
(pytorch/xla issue 8353), which is silently wrong arithmetic.
"""

import importlib
import sys
from collections.abc import Mapping

from ...core.patches import Patches

_STEP_ENDINGS = frozenset(("sync", "mark_step", "optimizer_step"))
_is_ours = False


def ends_steps(calls: Mapping[str, str]) -> bool:
    """Whether code is written for XLA, given the names that it calls in each library."""
    return not _STEP_ENDINGS.isdisjoint(calls.get("torch_xla", "").split())


def is_ours() -> bool:
    """Whether the mode is devwidget's choice for this process, and so no setting of the notebook's."""
    return _is_ours


def is_on() -> bool:
    experimental = sys.modules.get("torch_xla.experimental")
    return bool(experimental and experimental.is_eager_mode())


def run_pending_work(**options: bool) -> None:
    """Call `torch_xla.sync` on devwidget's behalf. It ends a step, which would change the random numbers."""
    torch_xla = sys.modules["torch_xla"]
    native = torch_xla._XLAC
    seed = native._xla_get_rng_seed("")
    torch_xla.sync(**options)
    native._xla_set_rng_seed(seed, "")


def turn_on(patches: Patches) -> None:
    torch_xla = importlib.import_module("torch_xla")
    experimental = torch_xla.experimental
    if torch_xla._XLAC._xla_runtime_is_initialized():
        run_pending_work(reset_scope=False)  # views that have arrived are still graphs

    def set_mode(is_eager: bool) -> None:
        global _is_ours
        _is_ours = is_eager
        experimental.eager_mode(is_eager)

    if not is_on():
        set_mode(True)
        patches.later(lambda: set_mode(False))
