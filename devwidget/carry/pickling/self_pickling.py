"""Classes that pickle themselves, and which of their attributes they may rightly leave out."""

import functools
import re
import sys

from ... import carriers
from ...core.modules import is_users
from ...core.walk import for_each_class
from . import instances

CAN_GIVE_WAY = True  # see worker/giving_way.py

_CACHE = re.compile(r"(?i)\.(\w*(cache|memo(?!ry)|timestamp)|_*pid\b)")


def is_suspect(kind: type) -> bool:
    """Whether a class pickles itself with code that no carrier knows."""
    packages = {str(cls.__module__).partition(".")[0] for cls in instances.owners_of_hooks(kind)}
    return any(name not in sys.stdlib_module_names and not carriers.knows(name) for name in packages)


def is_private(kind: type, attribute: str) -> bool:
    """Whether an attribute is a library's private one, or a `cached_property`, which is computed again."""
    if attribute.startswith("_") and not _is_wholly_users(kind):
        return True
    return isinstance(getattr(kind, attribute, None), functools.cached_property)


@for_each_class
def _is_wholly_users(kind: type) -> bool:
    bases = (cls for cls in kind.__mro__ if cls.__module__ not in ("builtins", "collections"))
    return all(is_users(cls.__module__) for cls in bases)


def is_like_cache(way: str) -> bool:
    """Whether a way such as `.model._cache[0]` leads through an attribute that is named like a cache.

    This is a guess, so it hides nothing. It only decides whether a difference is named or stops the switch.
    """
    return bool(_CACHE.search(re.sub(r"\['.*?'\]", "", way)))
