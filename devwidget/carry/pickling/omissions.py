"""What a library's own pickling leaves out of an object, and whether its attributes should go instead.

It may hand over its arrays as bytes, or only the arguments that the object was made with. Its way is kept
unless that loses work and a copy looks safe. Either way, the check after loading has the last word.
"""

import collections
import functools
import gc
import itertools
import os
import sys
import types
import weakref
from collections.abc import Callable, Collection, Mapping
from typing import Any

from ...core.modules import is_users
from ...core.platform.maps import named_maps
from ...core.walk import ATOMS, attributes, is_plumbing, own_dict, reachable
from ..api import Packing
from ..checks import arrays
from . import instances
from .self_pickling import is_like_cache, is_private, is_suspect

CAN_GIVE_WAY = True  # see worker/giving_way.py

CanMove = Callable[[object, Collection[int]], bool]
"""A function that tells whether a value can move, short of the objects with some ids."""

_CONTAINERS = frozenset({dict, list, tuple, set})
_CODE = (type, types.ModuleType, types.FunctionType, types.BuiltinFunctionType)
_STATE_LEVELS, _MAX_ENTRIES, _MAX_SEARCHED_FOR_FILES, _ENOUGH_TO_TRUST = 5, 50, 1000, 200
_LONGEST_ARGUMENT = 260
_ADDRESSES = range(1 << 32, 1 << 48)
_MADE_ANEW = "Made anew by its own class's pickling, without what its native part held"


class _Pickled:
    """An object beside the reduce value that its own pickling has given."""

    def __init__(self, value: object, reduced: Any) -> None:
        self.value, self.reduced, held = value, reduced, attributes(value)
        self._held = set(map(id, held.values()))
        self.handed: dict[int, object] = {}
        """By their ids, the parts of the reduce value, down to the object's attributes."""
        level = list(reduced[1:3])
        for _ in range(_STATE_LEVELS):
            self.handed.update(zip(map(id, level), level, strict=True))
            containers = [part for part in level if type(part) in _CONTAINERS and id(part) not in self._held]
            level = gc.get_referents(*containers)
        self.left_out = {name: part for name, part in held.items() if id(part) not in self.handed}

    def is_public(self, attribute: str) -> bool:
        return not is_private(type(self.value), str(attribute))

    @functools.cached_property
    def converts(self) -> bool:
        """Whether the pickling has put something in another form, rather than merely left out attributes."""
        new = (part for key, part in self.handed.items() if key not in self._held and part is not None)
        return not all(type(part) in _CONTAINERS or issubclass(type(part), _CODE) for part in new)


class Omissions:
    """The choices for one snapshot, which must be the same each time that an object is pickled."""

    def __init__(self) -> None:
        self.scopes: list[Mapping[str, object]] = []
        """The globals of the notebook and of the user's modules."""
        self._copied: dict[int, object] = {}
        self._own_way: dict[int, tuple[object, list[object]]] = {}
        """By id, each object that keeps its own pickling, with the attributes that this leaves out."""
        self._complete = collections.Counter[type]()
        """For each class, how many instances have left out nothing."""
        self._incomplete: set[type] = set()
        # Many objects may leave out the same, which is then looked into only once.
        self._carried_parts: dict[int, object] = {}
        self._without_work: set[int] = set()
        self._globals, self._describer = functools.cache(_mutable_globals), arrays.describers()

    def reducer(self, kind: type, can_move: CanMove) -> Callable[[Any, Packing], Any] | None:
        """Return a reducer that may copy an instance, or None if the class must be pickled in its own way."""
        if not is_suspect(kind) or any(is_users(cls.__module__) for cls in instances.owners_of_hooks(kind)):
            return None
        if self._is_made_for_variable(kind):
            return instances.reduce
        # Such classes hand out shared instances, own something outside Python, or may have stored their hash.
        has_maker = any("__new__" in vars(cls) for cls in kind.__mro__ if not instances.is_native(cls))
        if has_maker or hasattr(kind, "__del__") or not _is_mutable(kind):
            return None
        return functools.partial(self._reduce, can_move)

    @functools.cached_property
    def _shared(self) -> set[int]:
        """The ids of the variables' objects, and of the first entries of those that are containers."""
        values: list[Any] = [
            value for scope in self.scopes for name, value in list(scope.items()) if name != "__builtins__"
        ]
        containers = (
            value.values() if type(value) is dict else value for value in values if type(value) in _CONTAINERS
        )
        entries = [entry for container in containers for entry in itertools.islice(container, _MAX_ENTRIES)]
        return {id(value) for value in (*values, *entries) if _is_mutable(type(value))}

    def _is_made_for_variable(self, kind: type) -> bool:
        """Whether a class is bound to a variable, as that of quantities is to the registry of their units."""
        is_listed = getattr(sys.modules.get(kind.__module__), "__dict__", {}).get(kind.__name__) is kind
        parts = () if is_listed or is_users(kind.__module__) else vars(kind).values()
        return any(id(part) in self._shared for part in parts)

    def _reduce(self, can_move: CanMove, value: Any, packing: Packing) -> Any:
        kind = type(value)
        if id(value) in self._copied:
            return instances.reduce(value, packing)
        try:
            reduced = value.__reduce_ex__(5)
        except Exception:
            # A refusal is respected, but a model's inner pickle may merely not know the notebook's code.
            learns = any(map(self._learns, reachable(value, skip=is_plumbing)))
            if learns and self._choose_copy(_Pickled(value, ()), can_move):
                return instances.reduce(value, packing)
            raise
        is_trusted = self._complete[kind] >= _ENOUGH_TO_TRUST and kind not in self._incomplete
        if is_trusted or id(value) in self._own_way or isinstance(reduced, str):
            return reduced
        pickled = _Pickled(value, reduced)
        if ATOMS.issuperset(map(type, pickled.left_out.values())):
            self._complete[kind] += 1
            return reduced
        self._incomplete.add(kind)
        if any(self._has_work(pickled, name) for name in pickled.left_out) and self._choose_copy(
            pickled, can_move
        ):
            return instances.reduce(value, packing)
        self._own_way[id(value)] = value, list(pickled.left_out.values())
        if self._loses_native_part(pickled):
            packing.remark(_MADE_ANEW)
        return reduced

    def _learns(self, part: object) -> bool:
        describe = self._describer(type(part))
        return bool(describe and describe(part)[2])

    def _has_work(self, pickled: _Pickled, name: str) -> bool:
        """Whether a left-out attribute has an array, public data, or an object that goes along anyway."""
        attribute, seen, is_public = pickled.left_out[name], {id(pickled.value)}, pickled.is_public(name)
        # An owner that is copied no longer links its parts to itself, so they must bring that link.
        if id(attribute() if type(attribute) is weakref.ref else attribute) in self._copied:
            return True
        if is_like_cache(f".{name}"):
            return False

        def is_settled(part: object) -> bool:
            return id(part) in pickled.handed or id(part) in self._without_work or is_plumbing(part)

        for part in reachable(attribute, seen, is_settled):
            if id(part) in self._shared or id(part) in self._copied or self._learns(part):
                return True
            if self._describer(type(part)) and (is_public or pickled.converts):
                return True
            if is_public and not callable(attribute) and _has_data(part, pickled.handed):
                return True
        self._without_work |= seen - {id(pickled.value)}
        return False

    def _choose_copy(self, pickled: _Pickled, can_move: CanMove) -> bool:
        """Decide whether to copy an object.

        It counts as copied meanwhile, for the parts that lead back to it.
        """
        lengths = [(table, len(table)) for table in (self._copied, self._carried_parts)]
        new_parts = [part for part in pickled.left_out.values() if id(part) not in self._carried_parts]
        self._copied[id(pickled.value)] = pickled.value
        self._carried_parts.update((id(part), part) for part in new_parts if type(part) not in ATOMS)
        is_safe = not (self._is_tied_here(type(pickled.value), new_parts) or self._names_mapped_file(pickled))
        if is_safe and can_move(new_parts, self._copied) and not self._is_disowned(pickled):
            return True
        for table, length in lengths:
            while len(table) > length:
                table.popitem()
        return False

    def _is_tied_here(self, kind: type, parts: list[object]) -> bool:
        """Whether a part is a global that the library finds anew, or holds what may be an address."""
        packages = {str(cls.__module__).partition(".")[0] for cls in instances.owners_of_hooks(kind)}
        if any(id(part) in self._globals(package) for package in packages for part in parts):
            return True
        within = reachable(parts, skip=lambda part: id(part) in self._copied or is_plumbing(part))
        return any(type(part) is int and part in _ADDRESSES for part in gc.get_referents(*within))

    def _is_disowned(self, pickled: _Pickled) -> bool:
        """Whether a copy would link to an owner that arrives with another object in its place."""
        owners = (self._own_way[id(part)] for part in pickled.left_out.values() if id(part) in self._own_way)
        replaced = (part for _, left_out in owners for part in reachable(left_out, skip=is_plumbing))
        return any(part is pickled.value for part in replaced)

    def _names_mapped_file(self, pickled: _Pickled) -> bool:
        """Whether the reduce value names a mapped file.

        It maps that again, while a copy would read it all.
        """
        within = itertools.islice(reachable(pickled.reduced[1:3], skip=is_plumbing), _MAX_SEARCHED_FOR_FILES)
        texts = [part for part in gc.get_referents(*within) if type(part) is str]
        if self._mapped_names is None:
            return any(map(os.path.isfile, texts))
        return not self._mapped_names.isdisjoint(map(os.path.basename, texts))

    @functools.cached_property
    def _mapped_names(self) -> set[str] | None:
        maps = named_maps()
        return None if maps is None else {os.path.basename(path) for *_, path in maps} - {""}

    def _loses_native_part(self, pickled: _Pickled) -> bool:
        """Whether the pickling leaves out an opaque part, and hands over nothing that could be its state."""
        public = (part for name, part in pickled.left_out.items() if pickled.is_public(name))
        return any(map(_is_opaque, public)) and not any(map(self._is_bulk, pickled.handed.values()))

    def _is_bulk(self, part: object) -> bool:
        is_long_text = type(part) is str and len(part) > _LONGEST_ARGUMENT
        return is_long_text or type(part) in (bytes, bytearray) or bool(self._describer(type(part)))


def _is_opaque(part: object) -> bool:
    """Whether a part is a library's native object that does not pickle."""
    kind = type(part)
    is_standard = str(kind.__module__).partition(".")[0] in sys.stdlib_module_names
    return not (is_standard or callable(part) or instances.can_copy(kind) or instances.owners_of_hooks(kind))


def _is_mutable(kind: Any) -> bool:
    """Whether instances can change. Code and bare sentinels do not count, since they keep their identity."""
    is_fixed = kind in ATOMS or kind is object or issubclass(kind, _CODE)
    return kind.__hash__ in (None, object.__hash__) and not is_fixed


def _has_data(part: object, handed: Collection[int]) -> bool:
    kind = type(part)
    if kind in _CONTAINERS:
        return any(type(element) in ATOMS and id(element) not in handed for element in gc.get_referents(part))
    return is_suspect(kind) and not instances.can_copy(kind)


def _mutable_globals(package: str) -> set[int]:
    modules = [module for name, module in list(sys.modules.items()) if name.partition(".")[0] == package]
    values = [value for module in modules for value in list((own_dict(module) or {}).values())]
    return {id(value) for value in values if _is_mutable(type(value))}
