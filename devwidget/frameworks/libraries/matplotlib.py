"""matplotlib's settings."""

import sys
from collections.abc import Mapping
from typing import Any

from ..carrier import Carrier


class MatplotlibCarrier(Carrier):
    def capture(self, shell: Any, variables: Mapping[str, object]) -> dict[str, object]:
        settings = dict.items(sys.modules["matplotlib"].rcParams)  # asking for the backend would choose one
        return {"matplotlib's rcParams": {name: value for name, value in settings if name != "backend"}}

    def restore(self, label: str, state: Any, shell: Any) -> None:
        settings = sys.modules["matplotlib"].rcParams
        changed = [name for name, value in dict.items(settings) if state.get(name, value) != value]
        settings.update({name: state[name] for name in changed})

    def release(self) -> list[str]:
        if pyplot := sys.modules.get("matplotlib.pyplot"):
            pyplot.close("all")
        return []


CARRIER = MatplotlibCarrier()
