"""Remembered answers of probe processes, keyed by everything that could change them."""

import contextlib
import hashlib
import json
import os
import site
import sys
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .platform import machine

_FORMAT = 1
_KEEP_SECONDS = 7 * 24 * 3600
# These differ between two kernels without a runtime ever reading them.
_IRRELEVANT = ("JPY_", "JUPYTER_", "IPYTHONDIR", "PYTEST_", "DEVWIDGET_", "OLDPWD", "SHLVL")
_remembered: dict[str, dict[str, Any]] = {}


def stamp(path: str) -> int:
    try:
        return os.stat(path).st_mtime_ns
    except OSError:
        return 0


def installation(env: Mapping[str, str]) -> list[tuple[str, int]]:
    """Return a value that changes whenever a package is installed, upgraded or removed."""
    folders = [
        *site.getsitepackages(),
        site.getusersitepackages(),
        *env.get("PYTHONPATH", "").split(os.pathsep),
    ]
    return [(folder, stamp(folder)) for folder in folders if folder]


def key(question: Mapping[str, Any], env: Mapping[str, str]) -> str:
    relevant = {name: value for name, value in env.items() if not name.startswith(_IRRELEVANT)}
    facts = [_FORMAT, sys.executable, sys.version, machine.identity(), installation(env), relevant, question]
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()


def recall(cache_key: str) -> dict[str, Any] | None:
    if cache_key not in _remembered:
        with contextlib.suppress(OSError, ValueError):
            stored = json.loads((_folder() / cache_key).read_text())
            if isinstance(stored, dict):
                _remembered[cache_key] = stored
    return _remembered.get(cache_key)


def remember(cache_key: str, answer: dict[str, Any], *, on_disk: bool) -> None:
    _remembered[cache_key] = answer
    if not on_disk:
        return
    with contextlib.suppress(OSError):  # a read-only home only costs time
        folder = _folder()
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=folder, delete=False) as file:
            json.dump(answer, file)
        os.replace(file.name, folder / cache_key)
        for entry in folder.iterdir():
            if entry.stat().st_mtime < time.time() - _KEEP_SECONDS:
                entry.unlink()


def _folder() -> Path:
    return machine.cache_folder() / "probes"
