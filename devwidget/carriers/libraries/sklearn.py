"""scikit-learn's settings."""

import sys
from collections.abc import Mapping
from typing import Any

from ...carry.api import Carrier


class SklearnCarrier(Carrier):
    def capture(self, shell: Any, variables: Mapping[str, object]) -> dict[str, object]:
        return {"scikit-learn's settings": sys.modules["sklearn"].get_config()}

    def restore(self, label: str, state: Any, shell: Any) -> None:
        sklearn = sys.modules["sklearn"]
        sklearn.set_config(**{name: state[name] for name in state.keys() & sklearn.get_config().keys()})


CARRIER = SklearnCarrier()
