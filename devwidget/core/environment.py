"""The environment that this kernel was launched with, and the user's changes to it."""

import os
import secrets
from collections.abc import Mapping

from .errors import DeviceError
from .platform import machine

Changes = Mapping[str, str | None]


LAUNCH = machine.launch_environment()
"""The environment at launch, whose device masks are a ceiling. A local worker takes over its host's."""
HASH_SETTING = "PYTHONHASHSEED"
HASH_SEED = (
    given if (given := LAUNCH.get(HASH_SETTING, "")).isdigit() else str(secrets.randbelow(2**32 - 1) + 1)
)
"""The hash seed of this process's workers, so that a string has the same hash in all of them."""


def inherit(launch: Mapping[str, str]) -> None:
    LAUNCH.clear()
    LAUNCH.update(launch)


def working_folder() -> str | None:
    try:
        return os.getcwd()
    except OSError:
        return None


def changed(base: Mapping[str, str], *changes: Changes) -> dict[str, str]:
    merged: dict[str, str | None] = dict(base)
    for change in changes:
        merged.update(change)
    return {name: value for name, value in merged.items() if value is not None}


def difference(before: Mapping[str, str], after: Mapping[str, str]) -> dict[str, str | None]:
    return {name: after.get(name) for name in {*before, *after} if before.get(name) != after.get(name)}


def apply(changes: Changes) -> None:
    for name, value in changes.items():
        if value is None:
            os.environ.pop(name, None)
        elif os.environ.get(name) != value:
            os.environ[name] = value


def seconds(env: Mapping[str, str], name: str, default: float) -> float:
    text = env.get(name, "").strip()
    try:
        value = float(text or default)
    except ValueError:
        value = 0
    if not 0 < value < 1e7:
        raise DeviceError(f"{name}={text} is not a number of seconds. For the default, run: %env {name}=")
    return value


def spares_are_off(env: Mapping[str, str]) -> bool:
    return env.get("DEVWIDGET_SPARE", "").strip().lower() in ("0", "off", "false", "no")


def start_timeout(env: Mapping[str, str]) -> float:
    return seconds(env, "DEVWIDGET_TIMEOUT", 180)


TIMEOUT_ADVICE = "To wait longer, run: %env DEVWIDGET_TIMEOUT=600"
