"""The iterators of itertools, which are saved in the same way under every Python."""

import warnings
from typing import Any

from ...compat import iterators
from ..api import Packing, rebuilder


def reduce(iterator: Any, packing: Packing) -> Any:
    is_known = iterators.knows(type(iterator)) and iterators.ITERATORS.works()
    if is_known and (recipe := iterators.recipe_of(iterator)):
        return _iterator, (type(iterator).__name__, vars(recipe))
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        return iterator.__reduce_ex__(5)


@rebuilder("python.iterator")
def _iterator(name: str, recipe: dict[str, Any]) -> Any:
    return iterators.follow(name, iterators.Recipe(**recipe))
