"""The carrier of scikit-learn's settings."""

import sys
from collections.abc import Mapping
from typing import Any

from ...carry.api import Carrier, StateKey


class SklearnCarrier(Carrier):
    def capture(self, shell: Any, variables: Mapping[str, object]) -> dict[StateKey, object]:
        return {StateKey("settings", "scikit-learn's settings"): sys.modules["sklearn"].get_config()}

    def restore(self, key: StateKey, state: Any, shell: Any) -> None:
        sklearn = sys.modules["sklearn"]
        sklearn.set_config(**{name: state[name] for name in state.keys() & sklearn.get_config().keys()})


CARRIER = SklearnCarrier()
