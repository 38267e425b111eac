"""The carriers of the libraries that this process has imported."""

import sys
from collections.abc import Iterator

from .. import frameworks
from ..core.walk import reachable
from ..frameworks.cargo import ArrayFacts, Carrier


def present() -> list[Carrier]:
    found = [carrier for adapter in frameworks.imported() if (carrier := adapter.carrier())]
    if "numpy" in sys.modules:
        from ..frameworks.numpy_carrier import NumpyCarrier

        found.append(NumpyCarrier())
    if hasattr(sys.modules.get("pandas"), "DataFrame"):
        from ..frameworks.pandas_carrier import PandasCarrier

        found.append(PandasCarrier())
    return found


def arrays_in(value: object, carriers: list[Carrier]) -> Iterator[tuple[object, Carrier, ArrayFacts]]:
    for found in reachable(value):
        for carrier in carriers:
            if facts := carrier.facts(found):
                yield found, carrier, facts
