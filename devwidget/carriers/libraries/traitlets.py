"""The carrier of objects with traits, whose own pickling would drop their observers and links."""

import sys
from typing import Any

from traitlets import BaseDescriptor, HasTraits

from ...carry.api import Carrier, Packing, Reducer, blank, rebuilder
from ...carry.reducer_helpers import built
from ...core.modules import is_library


class TraitletsCarrier(Carrier):
    is_pure = True

    def reducer(self, kind: type) -> Reducer | None:
        if issubclass(kind, HasTraits) and kind.__getstate__ is HasTraits.__getstate__:
            return with_traits
        return _reduce_descriptor if issubclass(kind, BaseDescriptor) else None


CARRIER = TraitletsCarrier()


def with_traits(value: object, packing: Packing) -> Any:
    return built(blank, (type(value),), dict(vars(value)), _set_state)


@rebuilder("traitlets.set_state")
def _set_state(value: HasTraits, state: dict[str, Any]) -> None:
    # A trait that names its class in a string looks it up only when an instance is set up.
    HasTraits.setup_instance(value)
    vars(value).update(state)


def _reduce_descriptor(descriptor: Any, packing: Packing) -> Any:
    owner, name = descriptor.this_class, descriptor.name
    # `add_traits` makes a class of the same name for one object.
    is_listed = owner and getattr(sys.modules.get(owner.__module__), owner.__name__, None) is owner
    if is_listed and is_library(owner.__module__) and vars(owner).get(name) is descriptor:
        return getattr, (owner, name)
    return NotImplemented
