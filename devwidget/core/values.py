"""The kinds of value that settings take: which are valid, and which mean the same."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from .text import QUOTES

_TRUE = ("1", "true", "t", "yes", "y", "on")
_FALSE = ("0", "false", "f", "no", "n", "off")


@dataclass(frozen=True)
class Values:
    expected: str = ""
    pattern: str = r"(?s).*"
    meaning: Callable[[str | None], object] = lambda value: (value or "").strip()
    """A function whose results are equal for values with the same effect. None stands for unset."""
    dash: str = "-"
    """What a typographic dash stands for."""
    in_capitals: bool = False

    def fault(self, value: str) -> str | None:
        """Why `value` cannot mean what was meant."""
        text = value.strip()
        if text and text[0] in QUOTES and text[-1] in QUOTES:
            return "the quotes are part of the value"
        if re.search(r"(^|\s)#", text):
            return "the comment is part of the value"
        if re.search("(^|[\\s,=])-?[\u2010-\u2015\u2212]", text):
            return "it has a typographic dash where a hyphen belongs"
        if text and not re.fullmatch(self.pattern, text):
            return f"it takes {self.expected}"
        return None


def _flag(default: bool) -> Values:
    def meaning(value: str | None) -> bool:
        return value.strip().lower() in _TRUE if value else default

    return Values("1 or 0", "(?i)" + "|".join(_TRUE + _FALSE), meaning)


def _mask(value: str | None) -> object:
    if value is None:
        return None
    return "" if value.strip() in ("-1", "NoDevFiles") else value.replace(" ", "").rstrip(",")


_CARD = r"(-?\d+|(GPU|MIG)-[\w/-]+)"

TEXT = Values()
FLAG, FLAG_ON = _flag(False), _flag(True)
COUNT = Values("a whole number", r"-?\d+")
DEVICE_COUNT = Values("a whole number", r"\d+", lambda value: (value or "1").strip())
THREADS = Values("a whole number", r"\d+(,\d+)*")
FRACTION = Values("a fraction such as 0.5", r"\d*\.?\d+|\d+\.")
NAMES = Values("names separated by commas, without spaces", r"[\w-]+(,[\w-]+)*")
MASK = Values(
    "indices or UUIDs separated by commas, such as 0,1", rf"NoDevFiles|{_CARD}(\s*,\s*{_CARD})*,?", _mask
)
