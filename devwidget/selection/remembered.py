"""Which settings a notebook's metadata may keep. It may come from anyone, and is shared with everyone."""

import re
from collections.abc import Mapping

from .settings import CHOOSERS, ENVIRONMENT_SETTINGS

_PLAIN = re.compile(r"[\w.,:=+ -]{1,500}", re.ASCII)
# The name of a file or a server may be private, and what comes from there may be code.
_NAMES_A_FILE_OR_SERVER = re.compile(r"path|file|_dir|dump|cache|_home|endpoint", re.IGNORECASE)


def may_remember(name: str, value: object) -> bool:
    return (
        name in ENVIRONMENT_SETTINGS
        and name not in CHOOSERS
        and isinstance(value, str)
        and bool(_PLAIN.fullmatch(value))
        and not _NAMES_A_FILE_OR_SERVER.search(f"{name}={value}")
    )


def to_remember(env: Mapping[str, str | None]) -> dict[str, str | None]:
    return {name: env[name] for name in sorted(env) if may_remember(name, env[name])}
