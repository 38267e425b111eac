"""Functions under `functools.lru_cache`, with their entries: a cached model is state like any other."""

import functools
import gc
import re
from collections.abc import Callable
from typing import Any

from ..frameworks.carrier import Packing, rebuilder

KIND = type(functools.lru_cache(abs))
_ABOUT_THE_DEVICE = re.compile(r"(?i)device|gpu|tpu|cuda|accelerator|backend|available")

Entry = tuple[tuple[Any, ...], dict[str, Any], object]
"""The arguments, the keywords and the result."""


def reduce(wrapper: Any, packing: Packing, can_move: Callable[[object], bool]) -> Any:
    entries = _entries(wrapper)
    is_outdated = _ABOUT_THE_DEVICE.search(str(getattr(wrapper, "__name__", ""))) or any(
        type(result).__name__.lower() == "device" for *_, result in entries
    )
    if entries and (is_outdated or not can_move(entries)):
        entries = []
        packing.remark("With an empty cache")
    return (
        _cached_function,
        (wrapper.__wrapped__, wrapper.cache_parameters(), bool(entries)),
        entries or None,
        None,
        None,
        _fill,
    )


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


@rebuilder("python.fill_cache")
def _fill(wrapper: Any, entries: list[Entry]) -> None:
    (primed,) = (one for one in gc.get_referents(wrapper) if type(one) is _Primed)
    for arguments, keywords, result in entries:
        primed.known[:] = [result]
        wrapper(*arguments, **keywords)
    primed.known.clear()
