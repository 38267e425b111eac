"""The state of itertools' iterators, which Python 3.12 warns against pickling and 3.14 no longer can.

A recipe describes each by a call that makes an iterator of its class, and by the steps that bring it to the
same place. Those steps take nothing from an iterator that it wraps.
"""

import collections
import copy
import ctypes
import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from . import fields
from .fields import EMPTY
from .tricks import self_test

_Words = Sequence[int]


@dataclass
class Recipe:
    arguments: Sequence[Any]
    keywords: dict[str, Any] = field(default_factory=dict)
    steps: int = 0
    earlier: Sequence[Any] = ()
    """Items to put before those of the first argument."""
    last_indices: tuple[int, ...] | None = None
    """For a combinatoric iterator, the places in its pools of the items that it has given last."""


def follow(name: str, recipe: Recipe) -> Iterator[Any]:
    """Make an iterator of the named class from a recipe."""
    make, arguments, steps = getattr(itertools, name), list(recipe.arguments), recipe.steps
    if recipe.earlier:
        arguments[0] = itertools.chain(recipe.earlier, arguments[0])
    if recipe.last_indices is not None:
        places = [range(len(pool)) for pool in arguments]
        steps = 1 + operator.indexOf(make(*places, **recipe.keywords), recipe.last_indices)
    iterator: Iterator[Any] = (make.from_iterable if make is itertools.chain else make)(
        *arguments, **recipe.keywords
    )
    collections.deque(itertools.islice(iterator, steps), maxlen=0)
    return iterator


def recipe_of(iterator: Iterator[Any]) -> Recipe | None:
    """Return an iterator's recipe, or None if its state cannot be told exactly."""
    return _DESCRIBERS[type(iterator).__name__](iterator, fields.words(iterator))


def knows(kind: type) -> bool:
    return kind.__name__ in _DESCRIBERS and kind is getattr(itertools, kind.__name__, None)


def _objects(iterator: object, words: _Words) -> list[Any]:
    return [fields.object_in(iterator, word) for word in words]


def _count(iterator: object, words: _Words) -> Recipe:
    large, step = _objects(iterator, words[1:3])
    return Recipe((words[0] if large is EMPTY else large, step))


def _repeat(iterator: object, words: _Words) -> Recipe:
    return Recipe(_objects(iterator, words[:1]), {} if words[1] < 0 else {"times": words[1]})


def _cycle(iterator: object, words: _Words) -> Recipe | None:
    source, saved = _objects(iterator, words[:2])
    if source is EMPTY:
        return Recipe((saved[words[2] :] + saved[: words[2]],))
    # In an unpickled cycle, `saved` has items that are yet to come.
    was_unpickled = words[3:] and fields.leading(ctypes.c_int, words[3])
    return None if was_unpickled else Recipe((source,), steps=len(saved), earlier=list(saved))


def _chain(iterator: object, words: _Words) -> Recipe:
    source, active = _objects(iterator, words[:2])
    begun = () if active is EMPTY else (active,)
    if source is EMPTY or type(source) is type(iter(())):  # or each switch would wrap it once more
        return Recipe(((*begun, *(() if source is EMPTY else copy.copy(source))),))
    return Recipe((source,), earlier=begun)


def _islice(iterator: object, words: _Words) -> Recipe:
    (source,) = _objects(iterator, words[:1])
    following, stop, step, taken = words[1:5]
    if source is EMPTY:
        return Recipe(((), 0))
    return Recipe((source, following - taken, None if stop < 0 else max(stop - taken, 0), step))


def _accumulate(iterator: object, words: _Words) -> Recipe:
    total, source, function, initial = _objects(iterator, words[:4])
    arguments = (source, None if function is EMPTY else function)
    if total is EMPTY:
        return Recipe(arguments, {"initial": initial})
    if total is None:
        return Recipe(arguments, steps=1, earlier=[None])
    return Recipe(arguments, {"initial": total}, steps=1)


def _zip_longest(iterator: object, words: _Words) -> Recipe:
    sources, _, filler = _objects(iterator, words[2:5])
    # The tuple has a null pointer for each source that has ended.
    remaining = _objects(sources, fields.words(sources)[-words[0] :]) if words[1] else []
    return Recipe([() if source is EMPTY else source for source in remaining], {"fillvalue": filler})


def _of_two_objects(iterator: object, words: _Words) -> Recipe:
    return Recipe(_objects(iterator, words[:2]))


def _takewhile(iterator: object, words: _Words) -> Recipe:
    return Recipe((bool, ())) if words[2] else _of_two_objects(iterator, words)


def _dropwhile(iterator: object, words: _Words) -> Recipe:
    predicate, source = _objects(iterator, words[:2])
    return Recipe((_NEVER if words[2] else predicate, source))


def _pairwise(iterator: object, words: _Words) -> Recipe:
    source, last = _objects(iterator, words[:2])
    return Recipe(((),)) if source is EMPTY else Recipe((source,), earlier=() if last is EMPTY else [last])


def _batched(iterator: object, words: _Words) -> Recipe:
    (source,) = _objects(iterator, words[:1])
    if source is EMPTY or words[1] < 0:
        return Recipe(((), 1))
    is_strict = words[2:] and fields.leading(ctypes.c_bool, words[2])
    return Recipe((source, words[1]), {"strict": True} if is_strict else {})


def _product(iterator: object, words: _Words) -> Recipe | None:
    pools, last = _objects(iterator, [words[0], words[2]])
    return Recipe(((),)) if fields.leading(ctypes.c_int, words[3]) else _combinatoric(pools, pools, last, {})


def _selections(iterator: object, words: _Words) -> Recipe | None:
    """Describe permutations or combinations, whose last fields are the same."""
    pool, last = _objects(iterator, [words[0], words[-3]])
    size = words[-2]
    if fields.leading(ctypes.c_int, words[-1]):
        return Recipe(((), 1))
    return _combinatoric((pool,), [pool] * size, last, {"r": size})


def _combinatoric(
    arguments: Sequence[Any], pools: Sequence[Any], last: Any, keywords: dict[str, Any]
) -> Recipe | None:
    """Describe a combinatoric iterator by its last result, unless a pool has an object twice.

    The indices themselves lie behind a pointer.
    """
    if last is EMPTY:
        return Recipe(arguments, keywords)
    matches = [
        [place for place, item in enumerate(pool) if item is given]
        for pool, given in zip(pools, last, strict=True)
    ]
    if any(len(places) != 1 for places in matches):
        return None
    return Recipe(arguments, keywords, last_indices=tuple(places[0] for places in matches))


_NEVER = ().__contains__
_DESCRIBERS: dict[str, Callable[[Any, _Words], Recipe | None]] = {
    "count": _count,
    "repeat": _repeat,
    "cycle": _cycle,
    "chain": _chain,
    "islice": _islice,
    "accumulate": _accumulate,
    "zip_longest": _zip_longest,
    "takewhile": _takewhile,
    "dropwhile": _dropwhile,
    "pairwise": _pairwise,
    "batched": _batched,
    "product": _product,
    **dict.fromkeys(("starmap", "filterfalse", "compress"), _of_two_objects),
    **dict.fromkeys(("permutations", "combinations", "combinations_with_replacement"), _selections),
}
_SAMPLES: dict[str, tuple[Any, ...]] = {
    "count": (7,),
    "repeat": ("a", 3),
    "cycle": ("abc",),
    "chain": ("ab", "cd"),
    "islice": ("abcdefghij", 1, 8, 3),
    "accumulate": ((1, 2, 3), operator.mul),
    "zip_longest": ("a", "bcd"),
    "takewhile": (bool, (1, 2, 0, 3)),
    "dropwhile": (bool, (1, 0, 2, 3)),
    "pairwise": ("abcd",),
    "batched": ("abcde", 2),
    "product": ("ab", "cd"),
    "starmap": (pow, ((2, 3), (3, 2))),
    "filterfalse": (None, (0, 1, "")),
    "compress": ("abc", (1, 0, 1)),
    **dict.fromkeys(("permutations", "combinations", "combinations_with_replacement"), ("abc", 2)),
}


@self_test("the state of itertools' iterators", otherwise="from Python 3.14 on, they become placeholders")
def ITERATORS() -> bool:
    for name in _SAMPLES.keys() & vars(itertools).keys():
        for taken in (0, 1, 2, 4, 5):
            sample, twin = (_sample(name, taken) for _ in range(2))
            recipe = recipe_of(sample)
            if not recipe or [*itertools.islice(follow(name, recipe), 8)] != [*itertools.islice(twin, 8)]:
                return False
    return True


def _sample(name: str, taken: int) -> Iterator[Any]:
    sample: Iterator[Any] = getattr(itertools, name)(*_SAMPLES[name])
    collections.deque(itertools.islice(sample, taken), maxlen=0)
    return sample
