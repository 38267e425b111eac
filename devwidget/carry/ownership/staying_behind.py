"""Telling whether a handle stays behind. An object that wraps such a handle becomes a placeholder too."""

from ... import carriers
from ..api import Alive, Packing
from . import handles

CAN_GIVE_WAY = False  # see worker/giving_way.py


def require(part: object, packing: Packing) -> None:
    """Raise `Alive` if a part that an object is built around stays behind."""
    if reduce := carriers.named("io").reducer(type(part)):
        reduce(part, Packing(packing.purpose, is_call=packing.is_call))
    elif (noun := handles.kind_of(part)) in ("file", "socket"):
        raise Alive(noun)


def stays_behind(value: object) -> bool:
    """Whether a value is a handle that no carrier takes."""
    if not handles.kind_of(value):
        return False
    reducers = (carrier.reducer(type(value)) for carrier in carriers.present().values())
    try:
        return all(reduce(value, Packing()) is NotImplemented for reduce in reducers if reduce)
    except Alive:
        return True
