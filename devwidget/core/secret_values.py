"""Environment variables that look like secrets, which no save holds."""

import re
from collections.abc import Iterable

from .environment import Changes

_NAME = re.compile(
    r"(TOKEN|SECRET|KEY|PASSW(OR)?D|PASSPHRASE|CREDENTIAL)S?(_|\d|$)|(^|_)(PASS|PW|PAT|AUTH|COOKIE|DSN)(_|$)|_PWD$"
)
_COUNT = re.compile(r"(^|_)(MAX|MIN|NUM)_")
_VALUE = re.compile(
    r"://[^/\s]*:[^/\s]+@|(?i:password=|pwd=)|^(hf_|sk-|gh[opsu]_|glpat-|xox[abp]-|AKIA)\S{16}"
)
_WRITES = [
    re.compile(pattern.replace("Q", """['"]"""))
    for pattern in (
        r"environ\[Q(\w+)Q\] *=(?: *\w+ *=)* *Q(.+?)Q",
        r"(?:environ\.setdefault|putenv)\(Q(\w+)Q, *Q(.+?)Q",
        r"\(Q(?:set_)?envQ, Q(\w+) *[= ] *(.+?)Q\)",
    )
]
_SHORTEST = 6  # a shorter one would be found in any text


def among(env: Changes) -> dict[str, str]:
    return {name: value for name, value in env.items() if value and _looks_secret(name.upper(), value)}


def _looks_secret(name: str, value: str) -> bool:
    is_count = value.isdigit() and _COUNT.search(name)  # MAX_TOKENS=512
    return bool((_NAME.search(name) and not is_count) or _VALUE.search(value))


def recognisable(env: Changes, cells: Iterable[str]) -> dict[str, str]:
    """The name of each value that can be told in a text, also of those that cells had set earlier."""
    earlier = (pair for cell in cells for write in _WRITES for pair in write.findall(cell))
    return {
        value: name
        for name, value in (*earlier, *env.items())
        # A path only says where a secret is.
        if value and len(value) >= _SHORTEST and value[0] not in "/~" and _looks_secret(name.upper(), value)
    }


def masked(text: str, secrets: dict[str, str]) -> str:
    for value, name in secrets.items():
        text = text.replace(value, f"<{name}>")
    return text
