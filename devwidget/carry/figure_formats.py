"""The formats in which the shell shows matplotlib's figures."""

import sys
from typing import Any


def in_use(shell: Any) -> set[str] | None:
    """The formats of the shell's printers for figures, or else those that the inline backend would set up.

    `set_matplotlib_formats` changes the printers without telling the backend's configuration.
    """
    figure = getattr(sys.modules.get("matplotlib.figure"), "Figure", None)
    printers = (table.type_printers.get(figure) for table in shell.display_formatter.formatters.values())
    if formats := set(filter(None, map(_format_of, printers))):
        return formats
    inline = getattr(sys.modules.get("matplotlib_inline.config"), "InlineBackend", None)
    return set(inline.instance().figure_formats) if inline and inline.initialized() else None


def _format_of(printer: Any) -> str | None:
    tools, function = sys.modules.get("IPython.core.pylabtools"), getattr(printer, "func", None)
    if tools and function is tools.print_figure:
        return str(printer.keywords.get("fmt", "png"))
    return "retina" if tools and function is tools.retina_figure else None
