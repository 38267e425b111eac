"""Environment variables that look like secrets, which no save holds."""

import re

from .environment import Changes

_NAME = re.compile(
    r"(TOKEN|SECRET|KEY|PASSW(OR)?D|PASSPHRASE|CREDENTIAL)S?(_|\d|$)|(^|_)(PASS|PW|PAT|AUTH|COOKIE|DSN)(_|$)|_PWD$"
)
_COUNT = re.compile(r"(^|_)(MAX|MIN|NUM)_")
_VALUE = re.compile(
    r"://[^/\s]*:[^/\s]+@|(?i:password=|pwd=)|^(hf_|sk-|gh[opsu]_|glpat-|xox[abp]-|AKIA)\S{16}"
)
_SHORTEST = 6  # a shorter one would be found in any text


def among(env: Changes) -> dict[str, str]:
    return {name: value for name, value in env.items() if value and _looks_secret(name.upper(), value)}


def _looks_secret(name: str, value: str) -> bool:
    is_count = value.isdigit() and _COUNT.search(name)  # MAX_TOKENS=512
    return bool((_NAME.search(name) and not is_count) or _VALUE.search(value))


def recognisable(env: Changes) -> dict[str, str]:
    """Those that can be told in a text. A path only says where a secret is."""
    return {name: one for name, one in among(env).items() if len(one) >= _SHORTEST and one[0] not in "/~"}


def masked(text: str, secrets: dict[str, str]) -> str:
    for name, value in secrets.items():
        text = text.replace(value, f"<{name}>")
    return text
