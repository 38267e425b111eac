"""The carrier of matplotlib's settings, its backend, and the figures that pyplot or a widget has open."""

import contextlib
import functools
import importlib
import os
import sys
from collections.abc import Mapping
from typing import Any

from ...carry.api import Carrier, Packing, Reducer, StateKey
from ...carry.reducer_helpers import by_attributes, on_take_over
from ...core.modules import library_names

_COLOURS, _FONTS = StateKey("colours", "matplotlib's named colours"), StateKey("fonts", "matplotlib's fonts")
_BACKEND, _FIGURE = StateKey("backend", "matplotlib's backend"), "figure"
_WIDGETS = "ipympl.backend_nbagg"
_IPYTHONS_NAMES = {"matplotlib_inline.backend_inline": "inline", _WIDGETS: "widget", "ipympl": "widget"}


class MatplotlibCarrier(Carrier):
    is_pure, is_vouched_for = True, False

    def reducer(self, kind: type) -> Reducer | None:
        names = library_names(kind)
        if "matplotlib.Figure" in names:
            return _reduce_figure
        if _WIDGETS not in sys.modules:
            return None
        # A figure on screen needs the callbacks that matplotlib's pickling drops.
        if "matplotlib.CallbackRegistry" in names:
            return _reduce_callbacks
        return _reduce_artist if "matplotlib.Artist" in names else None

    def capture(self, shell: Any, variables: Mapping[str, object]) -> dict[StateKey, object]:
        settings = dict.items(sys.modules["matplotlib"].rcParams)  # asking for the backend would choose one
        fonts = getattr(sys.modules.get("matplotlib.font_manager"), "fontManager", None)
        pieces: dict[StateKey, object] = {
            StateKey("settings", "matplotlib's rcParams"): {
                name: value for name, value in settings if name != "backend"
            },
            _COLOURS: dict(sys.modules["matplotlib.colors"].get_named_colors_mapping()),
            _FONTS: sorted({font.fname for font in fonts.ttflist}) if fonts else [],
        }
        if not variables:  # a call, which has no use for the notebook's figures
            return pieces
        figures = {
            StateKey(_FIGURE, f"pyplot's figure {number}", str(number)): (number, manager.canvas.figure)
            for number, manager in _managers().items()
        }
        return {_BACKEND: _backend(), **pieces, **figures}  # choosing a backend changes some settings

    def restore(self, key: StateKey, state: Any, shell: Any) -> None:
        if key == _BACKEND:
            _use_backend(state, shell)
        elif key.kind == _FIGURE:
            on_take_over(key.label, functools.partial(_give_to_pyplot, *state))
        elif key == _COLOURS:  # seaborn changes what "b" means
            colours = sys.modules["matplotlib.colors"].get_named_colors_mapping()
            for name in [name for name in state if colours.get(name) != state[name]]:
                colours[name] = state[name]
        elif key == _FONTS:
            _add_fonts(state)
        else:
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


def _backend() -> str | None:
    """Return the backend's name, or None if none is chosen yet."""
    name = dict.get(sys.modules["matplotlib"].rcParams, "backend")
    return _IPYTHONS_NAMES.get(name.removeprefix("module://"), name) if isinstance(name, str) else None


def _use_backend(name: str | None, shell: Any) -> None:
    if name is None or name == _backend():
        return
    if shell and name in _IPYTHONS_NAMES.values():
        with contextlib.redirect_stdout(None):  # IPython remarks on the change
            shell.enable_matplotlib(name)
    else:
        sys.modules["matplotlib"].use(name)


def _managers() -> dict[Any, Any]:
    """Return the managers of pyplot's figures by their numbers, with the current figure's last."""
    helpers = sys.modules.get("matplotlib._pylab_helpers")
    return helpers.Gcf.figs if helpers else {}


def _give_to_pyplot(number: Any, figure: Any) -> None:
    pyplot, manager = importlib.import_module("matplotlib.pyplot"), figure.canvas.manager
    if number in _managers():  # a save was loaded beside open figures
        number = max(pyplot.get_fignums()) + 1
    if manager is None:
        with pyplot.rc_context({"interactive": False}):  # or it would be shown again
            manager = pyplot._get_backend_mod().new_figure_manager_given_figure(number, figure)
    manager.num = number
    sys.modules["matplotlib._pylab_helpers"].Gcf._set_new_active_manager(manager)


def _reduce_figure(figure: Any, packing: Packing) -> Any:
    if "ipywidgets.Widget" in library_names(type(figure.canvas)):
        return by_attributes(figure)  # with its canvas, which stays on screen
    reduced = figure.__reduce_ex__(5)
    # Loading would give it to pyplot at once, under another number, and also in a switch that then fails.
    if len(reduced) > 2 and type(reduced[2]) is dict:
        reduced[2].pop("_restore_to_pylab", None)
    return reduced


def _reduce_artist(artist: Any, packing: Packing) -> Any:
    reduced = artist.__reduce_ex__(5)
    if len(reduced) > 2 and type(reduced[2]) is dict:
        reduced[2]["stale_callback"] = vars(artist).get("stale_callback")
    return reduced


def _reduce_callbacks(registry: Any, packing: Packing) -> Any:
    make, arguments, state, *_ = registry.__reduce_ex__(5)
    state["callbacks"] = {
        signal: {number: callback for number, reference in table.items() if (callback := reference())}
        for signal, table in registry.callbacks.items()
    }
    return make, arguments, state
