"""The contents that some built-in objects show only to the garbage collector, in an order of their own."""

import functools
import gc
import io
import queue
import sys
import threading
from typing import Any

from .tricks import self_test

CacheEntry = tuple[tuple[Any, ...], dict[str, Any], object]
"""A cached call's arguments, keywords and result."""


def cache_entries(wrapper: Any) -> list[CacheEntry]:
    """The entries of an `lru_cache`, oldest first. A bounded one lists each result after its key."""
    count = wrapper.cache_info().currsize
    referents = gc.get_referents(wrapper)
    if not count:
        return []
    tables = [
        part for part in referents if type(part) is dict and len(part) == count and part is not vars(wrapper)
    ]
    keywords_mark = [part for part in referents if type(part) is object][-1]
    pairs = list(tables[-1].items())
    if wrapper.cache_parameters()["maxsize"] is not None:
        unseen_keys = set(map(id, tables[-1]))
        pairs = []
        rest = iter(referents)
        for key in rest:
            if id(key) in unseen_keys:
                unseen_keys.remove(id(key))
                pairs.append((key, next(rest)))
    is_typed = wrapper.cache_parameters()["typed"]
    return [(*_call_of(key, keywords_mark, is_typed), result) for key, result in pairs]


def _call_of(key: Any, keywords_mark: object, is_typed: bool) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Split a cache key into the arguments and keywords of its call.

    A key has the arguments, then a mark and each keyword with its value, then the types of all values.
    """
    parts = key if type(key) is tuple else (key,)
    mark = next((place for place, part in enumerate(parts) if part is keywords_mark), None)
    if mark is None:
        return parts[: len(parts) // 2] if is_typed else parts, {}
    count = (len(parts) - 2 * mark - 1) // 3 if is_typed else (len(parts) - mark - 1) // 2
    named = parts[mark + 1 : mark + 1 + 2 * count]
    return parts[:mark], dict(zip(named[::2], named[1::2], strict=True))


@self_test("the entries of an lru_cache", otherwise="the cache arrives empty, and is named")
def CACHES() -> bool:
    calls: list[tuple[tuple[Any, ...], dict[str, Any]]] = [((1,), {}), ((2.5, "b"), {}), ((3,), {"c": 4})]
    for size, is_typed in ((None, False), (8, False), (8, True)):
        sample = functools.lru_cache(size, is_typed)(lambda *arguments, **keywords: [arguments, keywords])
        expected = [(arguments, keywords, sample(*arguments, **keywords)) for arguments, keywords in calls]
        if cache_entries(sample) != expected:
            return False
    return True


def queued_items(simple_queue: Any) -> list[Any]:
    """The items of a `SimpleQueue`. Before Python 3.13 they are in a list, after those that were taken."""
    referents = [part for part in gc.get_referents(simple_queue) if part is not type(simple_queue)]
    items: list[Any] = referents[-1] if sys.version_info < (3, 13) else referents
    return items[len(items) - simple_queue.qsize() :]


@self_test("the items of a SimpleQueue", otherwise="one that has items stops a switch")
def QUEUES() -> bool:
    sample = queue.SimpleQueue[list[int]]()
    for number in range(11):  # so that a ring of eight has come round
        sample.put([number])
        if number > 4:
            sample.get()
    return queued_items(sample) == [[number] for number in range(6, 11)]


def arguments_of_local(local: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The arguments with which a subclass of `threading.local` sets up each thread."""
    referents = gc.get_referents(local)
    arguments = next((part for part in referents if type(part) is tuple), ())
    tables = [part for part in referents if type(part) is dict and part is not vars(local)]
    return arguments, next((table for table in tables if set(map(type, table)) == {str}), {})


@self_test("the arguments of a threading.local", otherwise="one with an __init__ stops a switch")
def LOCALS() -> bool:
    class Sample(threading.local):
        def __init__(self, *arguments: object, **keywords: object) -> None:
            self.value = arguments

    return [arguments_of_local(Sample(1, b=2)), arguments_of_local(Sample())] == [((1,), {"b": 2}), ((), {})]


def csv_stream(reader_or_writer: Any) -> Any:
    """The iterator that a csv reader reads from, or the method that a writer writes with."""
    return gc.get_referents(reader_or_writer)[1]


@self_test("the file of a csv reader or writer", otherwise="those become placeholders")
def CSV_STREAMS() -> bool:
    import csv

    file = io.StringIO()
    return csv_stream(csv.reader(file)) is file and csv_stream(csv.writer(file)) == file.write
