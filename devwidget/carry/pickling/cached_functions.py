"""Functions under `functools.lru_cache`, with their entries: a cached model is state like any other."""

import functools
import gc
import re
from collections.abc import Callable
from typing import Any

from ... import frameworks
from ...compat import referents
from ...compat.referents import CacheEntry
from ...core.target import device_type
from ..api import LOADING, Packing, rebuilder, remark_on_arrival

KIND = type(functools.lru_cache(abs))
_SOUNDS_LIKE_A_DEVICE = re.compile(r"(?i)device|gpu|tpu|cuda|accelerator|backend|available")
_INCOMPLETE = "Without the cached results that name the old device or cannot move"
_UNREADABLE = "Without its cached results, which this version of Python does not show"
_PERHAPS_STALE = "With results cached on the old device, until you call cache_clear()"


def reduce(wrapper: Any, packing: Packing, can_move: Callable[[object], bool]) -> Any:
    cached = []
    if wrapper.cache_info().currsize and referents.CACHES.works():
        cached = referents.cache_entries(wrapper)
    elif wrapper.cache_info().currsize:
        packing.remark(_UNREADABLE)
    entries = [entry for entry in cached if not _is_all(entry[2], is_device_object)]
    if entries and not can_move(entries):
        entries = list(filter(can_move, entries))
    if len(entries) < len(cached):
        packing.remark(_INCOMPLETE)
    return (
        _cached_function,
        (wrapper.__wrapped__, wrapper.cache_parameters(), bool(entries)),
        (entries, packing.variable) if entries else None,
        None,
        None,
        _fill_for_this_device,
    )


def _is_all(result: Any, is_such: Callable[[object], bool]) -> bool:
    """Whether a result is such a thing, or a list of nothing else."""
    return bool(result) and all(map(is_such, result)) if type(result) in (list, tuple) else is_such(result)


def is_device_object(value: object) -> bool:
    package = str(type(value).__module__).partition(".")[0]
    return package in frameworks.PACKAGES and type(value).__name__.lower() == "device"


class _Primed:
    """A wrapper that gives a known result instead of computing it, which is the only way into a cache."""

    __slots__ = ("function", "known")

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function, self.known = function, list[object]()

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        __tracebackhide__ = True
        return self.known.pop() if self.known else self.function(*arguments, **keywords)


@rebuilder("python.cached_function")
def _cached_function(function: Callable[..., Any], parameters: dict[str, Any], is_primed: bool) -> Any:
    wrapper = functools.lru_cache(**parameters)(_Primed(function) if is_primed else function)
    return functools.update_wrapper(wrapper, function)


@rebuilder("python.fill_cache_for_this_device")
def _fill_for_this_device(wrapper: Any, saved: tuple[list[CacheEntry], str]) -> None:
    """Fill a cache, but for the results that are the name of a device which the notebook has left."""
    (entries, variable), loading = saved, LOADING.get()
    moves = ((loading.source(name), loading.destination(name)) for name in frameworks.ADAPTERS)
    left = {device_type(old) for old, new in moves if old != new}

    def names_old_device(value: object) -> bool:
        return type(value) is str and bool(re.fullmatch(r"\w+(:\d+)?", value)) and device_type(value) in left

    kept = [entry for entry in entries if not _is_all(entry[2], names_old_device)]
    if len(kept) < len(entries):
        remark_on_arrival(_INCOMPLETE, variable)
    # Nothing in a flag or a count shows what it is about, so the function's name prompts a reminder.
    if kept and left and _SOUNDS_LIKE_A_DEVICE.search(str(getattr(wrapper, "__name__", ""))):
        remark_on_arrival(_PERHAPS_STALE, variable)
    _fill(wrapper, kept)


@rebuilder("python.fill_cache")
def _fill(wrapper: Any, entries: list[CacheEntry]) -> None:
    (primed,) = (part for part in gc.get_referents(wrapper) if type(part) is _Primed)
    for arguments, keywords, result in entries:
        primed.known[:] = [result]
        wrapper(*arguments, **keywords)
    primed.known.clear()
