"""Wording helpers for messages."""

import html
import time
from collections.abc import Iterable, Sequence

MimeBundle = dict[str, object]
QUOTES = "\"'\u2018\u2019\u201c\u201d"
_BAR_WIDTH = 10


def size(count: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if count < 1024:
            return f"{count:.0f} B" if unit == "B" else f"{count:.1f} {unit}"
        count /= 1024
    return f"{count:.1f} TiB"


def duration(seconds: float) -> str:
    for unit, length in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= length * (2 if unit == "days" else 1):
            return f"{round(seconds / length, 1 if seconds < 10 * length else 0):g} {unit}"
    return f"{round(max(seconds, 0), 1 if seconds < 1 else 0):g} s"


def progress_bar(fraction: float) -> str:
    return ("\u2588" * int(_BAR_WIDTH * fraction)).ljust(_BAR_WIDTH, "\u2591")


def time_left(seconds: float) -> str:
    return f"about {duration(max(seconds, 1))} left"


def moment(timestamp: float) -> str:
    """Format a time for a text that stays on screen, where an age would go out of date."""
    try:
        return time.strftime("%H:%M:%S %Z on %d %b %Y", time.localtime(timestamp))
    except (OverflowError, OSError, ValueError):
        return "an unknown time"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def some(names: Iterable[str], limit: int = 6) -> str:
    """List the first few names, and count the rest."""
    names = list(names)
    if len(names) <= limit:
        return ", ".join(names)
    return f"{', '.join(names[:limit])} and {len(names) - limit:,} more"


def shortened(source: str) -> str:
    return source if len(source) <= 70 else source[:67] + "..."


def table(
    header: Sequence[str],
    rows: Iterable[Sequence[str]],
    above: str = "",
    below: str = "",
    *,
    wraps: bool = True,
) -> MimeBundle:
    """A table as plain text and as HTML. Every value is escaped."""
    body = [list(row) for row in rows]
    widths = [max(map(len, column)) for column in zip(header, *body, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in (header, *body)]

    style = "text-align:left" if wraps else "text-align:left;white-space:nowrap"

    def cells(tag: str, row: Sequence[str]) -> str:
        inner = "".join(f'<{tag} style="{style}">{escape(cell)}</{tag}>' for cell in row)
        return f"<tr>{inner}</tr>"

    grid = (
        f'<table style="margin:4px 0;table-layout:auto"><thead>{cells("th", header)}</thead>'
        f"<tbody>{''.join(cells('td', row) for row in body)}</tbody></table>"
    )
    return {
        "text/plain": "\n".join(filter(None, [above, *(lines if body else []), below])),
        "text/html": paragraph(above) + (grid if body else "") + paragraph(below),
    }


def paragraph(text: str) -> str:
    return f'<div style="white-space:pre-wrap">{escape(text)}</div>' if text else ""


def escape(text: str) -> str:
    # Front ends typeset what stands between two dollar signs, unless a tag comes between.
    return html.escape(text).replace("$", "<span>$</span>")


def and_then(clause: str, sentence: str) -> str:
    """Join a clause and a sentence. No full stop may follow a command, which the reader will copy."""
    ends_in_command = "\n" in clause or ": %" in clause or "--" in clause[-20:]
    return clause + ("\n" if ends_in_command else " " if clause.endswith(("?", ".")) else ". ") + sentence
