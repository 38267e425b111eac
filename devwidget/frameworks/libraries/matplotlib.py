"""matplotlib's settings."""

import importlib
import os
import sys
from collections.abc import Mapping
from typing import Any

from ..carrier import Carrier

_COLOURS, _FONTS = "matplotlib's named colours", "matplotlib's fonts"


class MatplotlibCarrier(Carrier):
    def capture(self, shell: Any, variables: Mapping[str, object]) -> dict[str, object]:
        settings = dict.items(sys.modules["matplotlib"].rcParams)  # asking for the backend would choose one
        fonts = getattr(sys.modules.get("matplotlib.font_manager"), "fontManager", None)
        return {
            "matplotlib's rcParams": {name: value for name, value in settings if name != "backend"},
            _COLOURS: dict(sys.modules["matplotlib.colors"].get_named_colors_mapping()),
            _FONTS: sorted({font.fname for font in fonts.ttflist}) if fonts else [],
        }

    def restore(self, label: str, state: Any, shell: Any) -> None:
        if label == _COLOURS:  # seaborn changes what "b" means
            colours = sys.modules["matplotlib.colors"].get_named_colors_mapping()
            for name in [name for name in state if colours.get(name) != state[name]]:
                colours[name] = state[name]
            return
        if label == _FONTS:
            _add_fonts(state)
            return
        settings = sys.modules["matplotlib"].rcParams
        changed = [name for name, value in dict.items(settings) if state.get(name, value) != value]
        settings.update({name: state[name] for name in changed})

    def release(self) -> list[str]:
        if pyplot := sys.modules.get("matplotlib.pyplot"):
            pyplot.close("all")
        return []


CARRIER = MatplotlibCarrier()


def _add_fonts(files: list[str]) -> None:
    if files:
        fonts = importlib.import_module("matplotlib.font_manager").fontManager
        for file in filter(os.path.exists, sorted(set(files) - {font.fname for font in fonts.ttflist})):
            fonts.addfont(file)
