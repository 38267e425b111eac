"""Secrets: which environment variables look like them, and which values are known to be one."""

import re
from collections.abc import Iterable, Iterator, Mapping

from .environment import Changes

TYPED: set[str] = set()
"""In a host, what the user has typed at a password prompt."""
_NAME = re.compile(
    r"(TOKEN|SECRET|PASSW(OR)?D|PASSPHRASE|CREDENTIAL)S?(_|\d|$)|(^|_)(PASS|PW|PAT|AUTH|COOKIE|DSN)(_|$)|_PWD$"
    r"|(API|ACCESS|APP|CRYPTION|LICENSE|MASTER|PRIVATE|SIGNING|SSH|SUBSCRIPTION)_?KEY"
)
_KEY = re.compile(r"KEYS?(_|\d|$)")
_KEYS_FORM = re.compile(r"[\w+=-]{12,}")
_SURE_NAME = re.compile(
    r"(TOKEN|SECRET|PASSW(OR)?D|PASSPHRASE|_PWD?|_PASS|(API|ACCESS|SECRET)_?KEY)$", re.IGNORECASE
)
_PASSWORDS_NAME = re.compile(r"PASSW|PASSPHRASE|SECRET", re.IGNORECASE)
_RANDOM = re.compile(r"(?=[A-Za-z]*\d)[A-Za-z\d]{16}")
_COUNT = re.compile(r"(^|_)(MAX|MIN|NUM)_")
_WORDS = re.compile(r"[^\W\d_]+\d{0,3}(_[^\W\d_]*\d{0,3})*")
_WELL_KNOWN = (
    r"\b(?:(?:hf_|gh[opsu]_|AKIA)[A-Za-z0-9]{16}|(?:github_pat_|glpat-|xox[abp]-)[\w-]{16}"
    r"|sk-[\w-]{0,200}?[A-Za-z0-9]{16})[\w-]*"  # not sk-learn-baseline-run-2
)
_IN_TEXT = re.compile(rf"{_WELL_KNOWN}|(?<=://)[^/\s:@{{]*:[^/\s@{{}}]+(?=@)", re.ASCII)
_VALUE = re.compile(rf"://[^/\s]*:[^/\s]+@|(?i:password=|pwd=)|^{_WELL_KNOWN}")
_WRITES = [
    re.compile(pattern.replace("Q", """['"]"""))
    for pattern in (
        r"\b(\w+)(?:Q\]? *[=:]| *=)(?: *\w+ *=)* *Q(.+?)Q",
        r"(?:environ\.setdefault|putenv)\(Q(\w+)Q, *Q(.+?)Q",
        r"\(Q(?:set_)?envQ, Q(\w+) *[= ] *(.+?)Q\)",
    )
]
_SHORTEST = 6  # a shorter one would be found in any text
_LONGEST_WORD = 11


def among(env: Changes) -> dict[str, str]:
    """The environment variables that no save holds."""
    return {
        name: value for name, value in env.items() if value and (value in TYPED or _looks_secret(name, value))
    }


def _looks_secret(name: str, value: str) -> bool:
    name = name.upper()
    is_count = value.isdigit() and _COUNT.search(name)  # MAX_TOKENS=512
    is_key = _KEY.search(name) and _KEYS_FORM.fullmatch(value) and not is_plain(value)  # not LABEL_KEY=target
    is_marker = value[0] + value[-1] in ("<>", "[]")  # PAD_TOKEN=<pad>
    return bool((_NAME.search(name) and not (is_count or is_marker)) or is_key or _VALUE.search(value))


def is_plain(value: str) -> bool:
    """Whether a value may well occur in a longer text by chance, as a word, a name or a number."""
    return (
        len(value) < _SHORTEST
        or value.isdigit()
        or bool(_WORDS.fullmatch(value) and not _VALUE.search(value))
    )


def known(env: Changes, typed: Iterable[str], texts: Iterable[str]) -> dict[str, str]:
    """A label for each value that was typed at a password prompt, or has the form of a credential.

    `texts` are searched for the well-known forms of tokens, and for passwords in URLs.
    """
    in_env = {value: name for name, value in _values(env.items()) if _is_sure(name, value)}
    tokens = {token: _label(token) for text in texts for token in _IN_TEXT.findall(text)}
    return {**tokens, **dict.fromkeys(filter(None, typed), "a typed password"), **in_env}


def _is_sure(name: str, value: str) -> bool:
    """Whether an environment variable's value is so unlike data that it is a secret wherever it stands."""
    is_word = value.isdigit() or (value.isalpha() and len(value) <= _LONGEST_WORD)
    # EOS_TOKEN=end_of_text is data, while a password may well be made of words.
    is_word = is_word or (is_plain(value) and not _PASSWORDS_NAME.search(name))
    return bool((_SURE_NAME.search(name) and not is_word) or _VALUE.search(value) or _RANDOM.search(value))


def suspected(env: Changes, cells: Iterable[str]) -> dict[str, str]:
    """A label for each value that only has a secret's name, in the environment or in a cell."""
    written = (pair for cell in cells for write in _WRITES for pair in write.findall(cell))
    return {value: name for name, value in _values([*written, *env.items()])}


def _values(pairs: Iterable[tuple[str, str | None]]) -> Iterator[tuple[str, str]]:
    for name, value in pairs:
        # A path only says where a secret is, and <pad> or [MASK] is a tokenizer's.
        if value and len(value) >= _SHORTEST and value[0] not in "/~<[" and _looks_secret(name, value):
            yield name, value


def _label(secret: str) -> str:
    return "a password in a URL" if ":" in secret else f"a token ({secret[:3]}\u2026)"


def masked(text: str, secrets: Mapping[str, str]) -> str:
    """The text with stars for each secret. All else stays in its column."""
    for value in secrets:
        stars = "*" * len(value.encode(errors="replace"))
        if not is_plain(value):
            text = text.replace(value, stars)
        for quote in "'\"":
            text = text.replace(f"{quote}{value}{quote}", f"{quote}{stars}{quote}")
    return text
