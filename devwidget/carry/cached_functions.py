"""Functions under `functools.lru_cache`, with their entries: a cached model is state like any other."""

import functools
import gc
import re
from collections.abc import Callable
from typing import Any

from .. import frameworks
from ..core.target import device_type
from ..frameworks.carrier import LOADING, Packing, rebuilder, remark_on_arrival

KIND = type(functools.lru_cache(abs))
_SOUNDS_LIKE_A_DEVICE = re.compile(r"(?i)device|gpu|tpu|cuda|accelerator|backend|available")
_INCOMPLETE = "Without the cached results that name the old device or cannot move"
_PERHAPS_STALE = "With results cached on the old device, until you call cache_clear()"

Entry = tuple[tuple[Any, ...], dict[str, Any], object]
"""The arguments, the keywords and the result."""


def reduce(wrapper: Any, packing: Packing, can_move: Callable[[object], bool]) -> Any:
    cached = _entries(wrapper)
    entries = [entry for entry in cached if not _is_all(entry[2], _is_device_object)]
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


def _is_device_object(value: object) -> bool:
    package = str(type(value).__module__).partition(".")[0]
    return package in frameworks.PACKAGES and type(value).__name__.lower() == "device"


def _entries(wrapper: Any) -> list[Entry]:
    """The cache shows itself only to the garbage collector. A bounded one lists each result after its key."""
    count, held = wrapper.cache_info().currsize, gc.get_referents(wrapper)
    if not count:
        return []
    cache = [one for one in held if type(one) is dict and len(one) == count and one is not vars(wrapper)][-1]
    keywords_mark = [one for one in held if type(one) is object][-1]
    pairs = list(cache.items())
    if wrapper.cache_parameters()["maxsize"] is not None:
        waiting, pairs, rest = set(map(id, cache)), [], iter(held)
        for key in rest:
            if id(key) in waiting:
                waiting.remove(id(key))
                pairs.append((key, next(rest)))
    is_typed = wrapper.cache_parameters()["typed"]
    return [(*_call_of(key, keywords_mark, is_typed), result) for key, result in pairs]


def _call_of(key: Any, keywords_mark: object, is_typed: bool) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """A key has the arguments, then a mark and each keyword with its value, then the types of all values."""
    parts = key if type(key) is tuple else (key,)
    mark = next((place for place, one in enumerate(parts) if one is keywords_mark), None)
    if mark is None:
        return parts[: len(parts) // 2] if is_typed else parts, {}
    count = (len(parts) - 2 * mark - 1) // 3 if is_typed else (len(parts) - mark - 1) // 2
    named = parts[mark + 1 : mark + 1 + 2 * count]
    return parts[:mark], dict(zip(named[::2], named[1::2], strict=True))


class _Primed:
    """Gives a known result in the place of computing it, which is the only way into a cache."""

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
def _fill_for_this_device(wrapper: Any, saved: tuple[list[Entry], str]) -> None:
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
def _fill(wrapper: Any, entries: list[Entry]) -> None:
    (primed,) = (one for one in gc.get_referents(wrapper) if type(one) is _Primed)
    for arguments, keywords, result in entries:
        primed.known[:] = [result]
        wrapper(*arguments, **keywords)
    primed.known.clear()
