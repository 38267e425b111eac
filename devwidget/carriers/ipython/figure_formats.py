"""The formats in which the shell shows matplotlib's figures."""

import contextlib
import importlib
import sys
from typing import Any


def in_use(shell: Any) -> set[str] | None:
    """Return the formats of the shell's figure printers, or else those in the inline backend's settings.

    `set_matplotlib_formats` changes the printers without telling the backend's configuration.
    """
    if formats := set(filter(None, map(_format_of, _printers(shell)))):
        return formats
    inline = getattr(sys.modules.get("matplotlib_inline.config"), "InlineBackend", None)
    return set(inline.instance().figure_formats) if inline and inline.initialized() else None


def options(shell: Any) -> dict[str, Any] | None:
    """Return the options that the figure printers pass to `savefig`, such as a JPEG's quality."""
    for printer in _printers(shell):
        return {name: value for name, value in printer.keywords.items() if name not in ("fmt", "base64")}
    return None


def choose(shell: Any, formats: set[str], options: dict[str, Any] | None) -> None:
    with contextlib.suppress(ImportError):
        inline = importlib.import_module("matplotlib_inline.config").InlineBackend.instance(parent=shell)
        inline.figure_formats = formats
        if options is not None:
            inline.print_figure_kwargs = options
        inline._update_figure_formatters()


def _printers(shell: Any) -> list[Any]:
    figure = getattr(sys.modules.get("matplotlib.figure"), "Figure", None)
    printers = (table.type_printers.get(figure) for table in shell.display_formatter.formatters.values())
    return list(filter(_format_of, printers))


def _format_of(printer: Any) -> str | None:
    tools, function = sys.modules.get("IPython.core.pylabtools"), getattr(printer, "func", None)
    if tools and function is tools.print_figure:
        return str(printer.keywords.get("fmt", "png"))
    return "retina" if tools and function is tools.retina_figure else None
