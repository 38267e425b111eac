"""The carriers of the libraries that this process has imported."""

import sys
from collections.abc import Iterator

from .. import frameworks
from ..core.walk import reachable
from ..frameworks.cargo import ArrayFacts, Carrier


def present() -> list[Carrier]:
    found = _on_top_of_torch() if frameworks.ADAPTERS["torch"].module else []
    found += [carrier for adapter in frameworks.imported() if (carrier := adapter.carrier())]
    if "numpy" in sys.modules:
        from ..frameworks.numpy_carrier import NumpyCarrier

        found.append(NumpyCarrier())
    if hasattr(sys.modules.get("pandas"), "DataFrame"):
        from ..frameworks.pandas_carrier import PandasCarrier

        found.append(PandasCarrier())
    return found


def _on_top_of_torch() -> list[Carrier]:
    """They know their libraries' classes by name, and import none of them."""
    from ..frameworks.accelerate_carrier import AccelerateCarrier
    from ..frameworks.lightning_carrier import LightningCarrier
    from ..frameworks.transformers_carrier import TransformersCarrier

    return [TransformersCarrier(), LightningCarrier(), AccelerateCarrier()]


def arrays_in(value: object, carriers: list[Carrier]) -> Iterator[tuple[object, Carrier, ArrayFacts]]:
    for found in reachable(value):
        for carrier in carriers:
            if facts := carrier.facts(found):
                yield found, carrier, facts
