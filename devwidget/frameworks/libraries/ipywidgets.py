"""Widgets, whose callbacks must not go on running in a process that the notebook has left."""

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

from ..carrier import Carrier

_STAYS = "_devwidget_stays"


def _open_widgets() -> list[Any]:
    return list(sys.modules["ipywidgets.widgets.widget"]._instances.values())


@contextlib.contextmanager
def staying_in_host() -> Iterator[None]:
    """The widgets that are made meanwhile are devwidget's own."""
    before = set(_open_widgets())
    yield
    for widget in set(_open_widgets()) - before:
        vars(widget)[_STAYS] = True


class WidgetsCarrier(Carrier):
    def release(self) -> list[str]:
        closing = [widget for widget in _open_widgets() if _STAYS not in vars(widget)]
        # A finished progress bar is missed by nobody.
        has_controls = any(hasattr(widget, "disabled") for widget in closing)
        for widget in closing:
            widget.close()
        return ["the widgets on screen"] if has_controls else []


CARRIER = WidgetsCarrier()
