"""The carrier of equinox's modules, which their `__new__` would leave mutable, as if still initialising."""

import copyreg
import sys
from typing import Any

from ...carry.api import Carrier, Packing, Reducer, blank


class EquinoxCarrier(Carrier):
    is_pure = True
    is_vouched_for = False

    def reducer(self, kind: type) -> Reducer | None:
        return _reduce_module if issubclass(kind, sys.modules["equinox"].Module) else None


CARRIER = EquinoxCarrier()


def _reduce_module(module: Any, packing: Packing) -> Any:
    reduced = module.__reduce_ex__(5)
    is_usual = reduced[:2] == (copyreg.__newobj__, (type(module),))  # type: ignore[attr-defined]
    return (blank, *reduced[1:]) if is_usual else reduced
